"""Divides a text that is longer than a model's context into windows that overlap by half."""

from collections.abc import Iterator

from playground.core.notices import Code, Notice
from playground.core.request import Mode, ScoreRequest

WIDEST_WINDOW = 8192
"""A longer window takes more memory than a small model's weights, and changes little."""


def has_prompt(request: ScoreRequest) -> bool:
    """Return whether a text is scored as a reply, and not by itself."""
    return request.mode is Mode.CHAT or any(message.text for message in request.messages)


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
        Code.SCORED_IN_WINDOWS,
        f"The text was read in windows of {width} {unit}. Past the first, each token had at least "
        f"the {width // 2} before it.",
    )
