"""Shares, intervals and counts, in a few words."""

from collections.abc import Sequence

EMPTY_ANSWER = "(empty)"


def percent(share: float, decimals: int = 1) -> str:
    """Return a share as a percentage, which is 0 or 100 only if the share is."""
    step = 10**-decimals
    if 0 < share * 100 < step / 2 or 0 < (1 - share) * 100 <= step / 2:
        return f"<{step:g}%" if share < 0.5 else f">{100 - step:g}%"
    return f"{share:.{decimals}%}"


def format_interval(interval: Sequence[float], decimals: int = 1) -> str:
    return "–".join(f"{end * 100:.{decimals}f}" for end in interval)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
