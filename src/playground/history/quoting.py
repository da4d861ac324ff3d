"""Storing a text that repeats saved messages with quotes, which are references to those.

A request's HTTP body, or the prompt that a local model read, holds the whole conversation again.
Stored as they are, twenty turns after a long prompt would keep that prompt twenty times.
"""

import json
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple, TypeAlias

# Anything shorter takes less room than its quote would.
_SHORTEST_QUOTED = 32


class Source(NamedTuple):
    """A part of a saved message."""

    message: int
    position: int
    content: str


class Form(IntEnum):
    """How a text spells a source."""

    PLAIN = 0
    JSON_STRING = 1
    JSON_VALUE = 2
    """A tool call's arguments, where a protocol sends them as an object."""

    def of(self, content: str) -> str:
        if self is Form.JSON_VALUE:
            return json.dumps(json.loads(content), ensure_ascii=False, separators=(",", ":"))
        return json.dumps(content, ensure_ascii=False)[1:-1] if self else content


Quote: TypeAlias = tuple[int, int, Form, int, int]
"""A source's message and position, its form, and the start and end of what is quoted of that."""
QuotedText: TypeAlias = list[str | Quote]


def quote(text: str, sources: Iterable[Source], in_json: bool) -> QuotedText:
    """Return `text` with a quote for each source in it. `in_json` says that it is JSON."""
    found: list[tuple[int, int, Quote]] = []
    cursor = 0
    for message, position, content in sources:
        for form, whole, core in _spellings(content, in_json):
            if len(core) >= _SHORTEST_QUOTED and (match := _locate(core, text, cursor)):
                start, cursor = match
                end = whole.find(core) + len(core)
                found.append((start, cursor, (message, position, form, end - cursor + start, end)))
                if cursor - start == len(core):
                    break
    quoted: QuotedText = []
    done = 0
    for start, end, reference in sorted(found):
        if start >= done:
            quoted += (text[done:start], reference)
            done = end
    return [*quoted, text[done:]]


def unquote(quoted: QuotedText, content_of: Callable[[int, int], str]) -> str:
    """Return the text that was quoted. `content_of` takes a message and a position."""

    def resolve(message: int, position: int, form: Form, start: int, end: int) -> str:
        return form.of(content_of(message, position))[start:end]

    return "".join(piece if isinstance(piece, str) else resolve(*piece) for piece in quoted)


def _spellings(content: str, in_json: bool) -> Iterator[tuple[Form, str, str]]:
    """Yield each form that a source may have, with its text and the part of that to look for."""
    form = Form.JSON_STRING if in_json else Form.PLAIN
    yield form, form.of(content), form.of(content.strip())  # templates trim a message
    if in_json and content.startswith("{"):
        with suppress(ValueError, RecursionError):
            yield Form.JSON_VALUE, (value := Form.JSON_VALUE.of(content)), value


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
