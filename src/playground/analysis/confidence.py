"""From logprobs to what is shown: steps of the colour ramp, and the mass left over."""

import math
from bisect import bisect_right
from collections.abc import Iterable

from playground.core.events import Token

RAMP_FLOORS = (0.9, 0.6, 0.3, 0.1, 0.02)
"""A token is on the first step whose floor its probability reaches, else on the last."""
RAMP_STEPS = len(RAMP_FLOORS) + 1

_ASCENDING_LOG_FLOORS = [math.log(floor) for floor in reversed(RAMP_FLOORS)]


def ramp_step(logprob: float) -> int:
    """0 for the surest tokens, up to RAMP_STEPS - 1."""
    return len(RAMP_FLOORS) - bisect_right(_ASCENDING_LOG_FLOORS, logprob)


def chosen_row(token: Token) -> int | None:
    """Where the chosen token stands among its alternatives, if it is one of them."""
    if token.rank is not None:
        return token.rank - 1 if token.rank <= len(token.top) else None
    return next((row for row, other in enumerate(token.top) if other.text == token.text), None)


def remaining_mass(logprobs: Iterable[float]) -> float:
    return max(0.0, 1 - math.fsum(map(math.exp, logprobs)))


def format_percent(probability: float) -> str:
    """Never rounds to a certainty that was not reported."""
    if 0 < probability < 0.0001:
        return "<0.01%"
    if 0.9995 <= probability < 1:
        return ">99.9%"
    return f"{probability:.2%}" if 0 < probability < 0.01 else f"{probability:.1%}"
