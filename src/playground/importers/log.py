"""Splitting a text into records: one JSON value, a list of them, or one on each line."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeAlias

from playground.importers.formats.tracers import calls_in
from playground.importers.records import find_request, is_conversation, is_exchange
from playground.wire.json_text import explain, loads, sendable
from playground.wire.source import NoRequestError, UnreadableError

Record: TypeAlias = tuple[int, Any]
"""A line number, and the value that starts there or the `UnreadableError` that it gave."""

_LINE = re.compile(r"^[^\S\n]*+(?=.)([^\n]*)", re.MULTILINE)
# A value that is indented over many lines, as jq writes it.
_INDENTED = re.compile(r"[{\[][^\S\n]*\n(?:[^\S\n][^\n]*\n|\n)*+[}\]],?")
_BETWEEN = re.compile(r"[\s,]*")
_LIST_HOLDERS = ("data", "requests", "logs", "records", "entries", "results")


def split_records(text: str) -> Iterator[Record]:
    """Yield each record. A trace gives its calls of models, and none of its other steps."""
    for line, record in _values(text):
        yield from ((line, each) for each in _calls(record))


def _calls(record: Any) -> list[Any]:
    try:
        calls = calls_in(record)
    except UnreadableError as error:
        return [error]
    return [record] if calls is None else calls


def _values(text: str) -> Iterator[Record]:
    try:
        whole = loads(text)
    except json.JSONDecodeError as error:
        if not _is_log(text):
            raise UnreadableError(explain(error)) from None
        return _lines(text)
    except UnreadableError:
        if not _is_log(text):
            raise
        return _lines(text)
    line = 1 + text.count("\n", 0, len(text) - len(text.lstrip()))
    if isinstance(whole, list) and whole and not (is_conversation(whole) or is_exchange(whole)):
        return zip(_element_lines(text, len(whole)), whole, strict=True)
    if isinstance(whole, dict):
        holder = whole["log"] if isinstance(whole.get("log"), dict) else whole  # as in a HAR file
        for key in _LIST_HOLDERS:
            if isinstance(holder.get(key), list) and not find_request(whole):
                return ((line, record) for record in holder[key])
    return iter([(line, whole)])


def _is_log(text: str) -> bool:
    """Return whether a text that is not one JSON value has a request on a line of its own."""
    lines = enumerate(_lines(text))
    return any(
        (isinstance(record, dict) or is_exchange(record) or index == 0)
        and any(map(find_request, _calls(record)))
        for index, (_, record) in lines
    )


def _lines(text: str) -> Iterator[Record]:
    at, line = 0, 1
    while found := _LINE.search(text, at):
        line += text.count("\n", at, found.start())
        end = (_INDENTED.match(text, found.start()) or found).end()
        piece = text[found.start() : end]
        yield line, _read_line(piece, line)
        at, line = end, line + piece.count("\n")


def _read_line(piece: str, line: int) -> Any:
    try:
        return loads(piece.rstrip().removesuffix(","))
    except UnreadableError as error:
        return error
    except json.JSONDecodeError as error:
        prefix, brace, rest = piece.partition("{")
        if prefix.strip(" \t[") and not prefix.lstrip().startswith('"'):  # a time and a level, say
            with suppress(ValueError):
                return loads(brace + rest)
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return sendable(ast.literal_eval(brace + rest))  # as Python's logging prints it
        kind = UnreadableError if brace else NoRequestError
        return kind(explain(error, first_line=line))


def _element_lines(text: str, count: int) -> Iterator[int]:
    """Yield the line on which each element of a JSON list begins."""
    decoder, at, counted, line = json.JSONDecoder(), text.index("[") + 1, 0, 1
    for _ in range(count):
        at = next(_BETWEEN.finditer(text, at)).end()
        line, counted = line + text.count("\n", counted, at), at
        yield line
        with suppress(ValueError):  # as where only mending its quotes made it valid
            at = decoder.raw_decode(text, at)[1]
