"""Scoring a text that is longer than a model's context, in windows that overlap by half."""

from collections.abc import Iterator

from playground.core.events import Notice


def windows(first: int, length: int, width: int) -> Iterator[tuple[int, int, int]]:
    """Yield where each window starts to read, starts to score, and ends."""
    start, at = 0, first
    while at < length:
        if at > start + width:
            start = at - max(1, width // 2)
        end = min(length, start + width + 1)
        yield start, at, end
        at = end


def windows_notice(width: int, unit: str = "tokens") -> Notice:
    return Notice(
        f"The text was read in windows of {width} {unit}. Past the first, each token had at least "
        f"the {width // 2} before it."
    )
