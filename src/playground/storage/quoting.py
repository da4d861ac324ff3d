"""Storing a text that repeats a conversation's messages as quotes of them.

A request's HTTP body, or the prompt that a local model read, holds the whole conversation again.
Stored as they are, twenty turns after a long prompt would keep that prompt twenty times.
"""

import json
from bisect import bisect_left
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

# Anything shorter takes less room than its quote would.
_SHORTEST_QUOTED = 32


class Source(NamedTuple):
    """A part of a saved message."""

    message: int
    position: int
    content: str


Quote: TypeAlias = tuple[int, int, int, int]
"""A source's message and position, then the start and the end of what is quoted from it."""
QuotedText: TypeAlias = list[str | Quote]


def quote(text: str, sources: Iterable[Source], in_json: bool) -> QuotedText:
    """Return `text` with a quote for each source in it. `in_json` says that they are escaped."""
    found: list[tuple[int, int, Quote]] = []
    cursor = 0
    for message, position, content in sources:
        # Templates trim messages, so the space around one is left in the text.
        whole, core = _spelt(content, in_json), _spelt(content.strip(), in_json)
        if len(core) >= _SHORTEST_QUOTED and (match := _locate(core, text, cursor)):
            start, cursor = match
            end = whole.find(core) + len(core)
            found.append((start, cursor, (message, position, end - (cursor - start), end)))
    quoted: QuotedText = []
    done = 0
    for start, end, reference in sorted(found):
        if start >= done:
            quoted += (text[done:start], reference)
            done = end
    return [*quoted, text[done:]]


def unquote(quoted: QuotedText, content_of: Callable[[int, int], str], in_json: bool) -> str:
    """Return the text that was quoted. `content_of` takes a message and a position."""
    return "".join(
        piece
        if isinstance(piece, str)
        else _spelt(content_of(piece[0], piece[1]), in_json)[piece[2] : piece[3]]
        for piece in quoted
    )


def _spelt(content: str, in_json: bool) -> str:
    return json.dumps(content, ensure_ascii=False)[1:-1] if in_json else content


def _locate(sought: str, text: str, cursor: int) -> tuple[int, int] | None:
    """Return where `text` has `sought`, or else its end, as of a prompt that was cut to fit."""
    for start in (cursor, 0):  # messages mostly come in their order
        if (at := text.find(sought, start)) >= 0:
            return at, at + len(sought)
    if (at := text.rfind(sought[-_SHORTEST_QUOTED:])) < 0:
        return None
    end = at + _SHORTEST_QUOTED
    lengths = range(1, min(end, len(sought)) + 1)
    length = bisect_left(lengths, True, key=lambda n: not text.endswith(sought[-n:], 0, end))
    return end - length, end
