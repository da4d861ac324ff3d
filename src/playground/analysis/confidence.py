"""Turns logprobs into what is displayed: colour steps, lists of alternatives, surprisal peaks."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from playground.core.events import Token
from playground.core.token_list import TokenList

RAMP_FLOORS = (0.9, 0.6, 0.3, 0.1, 0.02)
"""The lowest probability of each colour step. Anything under the last is on one further step."""
RAMP_STEPS = len(RAMP_FLOORS) + 1
RAMP_LABELS = (*(f"≥{floor:.0%}" for floor in RAMP_FLOORS), f"<{RAMP_FLOORS[-1]:.0%}")

_ENTROPY_CEILINGS = (0.5, 1, 2, 3, 4)
_RANK_CEILINGS = (1, 2, 3, 5, 10)
_UNSURE_STEP = 3
_ASCENDING_LOG_FLOORS = [math.log(floor) for floor in reversed(RAMP_FLOORS)]


def ramp_step(logprob: float) -> int:
    """Return a logprob's step of the colour ramp, from 0 for the surest to RAMP_STEPS - 1."""
    return len(RAMP_FLOORS) - bisect_right(_ASCENDING_LOG_FLOORS, logprob)


class Measure(StrEnum):
    """What a token's tint shows."""

    PROBABILITY = "probability"
    ENTROPY = "entropy"
    RANK = "rank"

    @property
    def labels(self) -> tuple[str, ...]:
        if self is Measure.PROBABILITY:
            return RAMP_LABELS
        tops = _ENTROPY_CEILINGS if self is Measure.ENTROPY else _RANK_CEILINGS
        return (*(f"≤{top:g}" for top in tops), f">{tops[-1]:g}")

    def step(self, tokens: TokenList, index: int) -> int | None:
        """Return a token's step of the colour ramp by this measure, or None if it is unknown."""
        if self is Measure.PROBABILITY:
            return None if (logprob := tokens.logprob(index)) is None else ramp_step(logprob)
        if self is Measure.ENTROPY:
            entropy = tokens.entropy(index)
            return None if entropy is None else bisect_left(_ENTROPY_CEILINGS, entropy)
        rank = tokens.least_rank(index)
        return None if rank is None else bisect_left(_RANK_CEILINGS, rank)

    def is_unsure(self, tokens: TokenList, index: int) -> bool:
        return (self.step(tokens, index) or 0) >= (1 if self is Measure.RANK else _UNSURE_STEP)


def chosen_row(token: Token) -> int | None:
    """Return the index of the chosen token among its alternatives, or None if it is not listed."""
    if token.rank is not None:
        return token.rank - 1 if token.rank <= len(token.top) else None
    return next(
        (row for row, other in enumerate(token.top) if other.text == token.as_written), None
    )


class Row(NamedTuple):
    text: str
    logprob: float
    chosen: bool
    ruled_out: bool = False


def listed_rows(token: Token, most: int | None = None) -> list[Row]:
    """Return a token's alternatives, then the token itself if it is not among them."""
    chosen = chosen_row(token)
    rows = [
        Row(*other, row == chosen, row in token.ruled_out)
        for row, other in enumerate(token.top[:most])
    ]
    if token.logprob is not None and (chosen is None or chosen >= len(rows)):
        rows.append(Row(token.as_written, token.logprob, True))
    return rows


def remaining_mass(logprobs: Iterable[float]) -> float:
    return max(0.0, 1 - math.fsum(map(math.exp, logprobs)))


def format_percent(probability: float) -> str:
    """Format a probability, never rounding to a certainty that was not reported."""
    if 0 < probability < 0.0001:
        return "<0.01%"
    if 0.9995 <= probability < 1:
        return ">99.9%"
    return f"{probability:.2%}" if 0 < probability < 0.01 else f"{probability:.1%}"


class Peak(NamedTuple):
    bits: float
    """The highest surprisal in the cell, or -1 if none of its tokens has a probability."""
    token: int


class Peaks:
    """A reply's surprisal in a fixed number of cells, for the sparkline of a pane.

    Each cell holds the most surprising of `span` tokens. When the cells run out, neighbours merge,
    so the cost of drawing does not grow with the reply.
    """

    def __init__(self, tokens: TokenList, most: int) -> None:
        self.tokens = tokens
        self.most = most
        self.span = 1
        self.cells: list[Peak] = []
        self._read = 0

    def catch_up(self) -> None:
        for index in range(self._read, len(self.tokens)):
            if index // self.span >= max(1, self.most):
                pairs = range(0, len(self.cells), 2)
                self.cells, self.span = (
                    [max(self.cells[at : at + 2]) for at in pairs],
                    2 * self.span,
                )
            logprob = self.tokens.logprob(index)
            peak = Peak(-1 if logprob is None else -logprob / math.log(2), index)
            if index % self.span:
                self.cells[-1] = max(self.cells[-1], peak)
            else:
                self.cells.append(peak)
        self._read = len(self.tokens)
