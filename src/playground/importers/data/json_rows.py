"""JSONL, and a JSON list of rows."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from playground.importers.data.columns import (
    PROMPT_COLUMNS,
    DataError,
    Row,
    Wanted,
    first_line,
    lacking,
)
from playground.wire.json_text import explain, loads, sendable
from playground.wire.source import UnreadableError

Values: TypeAlias = Iterator[tuple[int, object]]
"""JSON values with their line numbers. They can be counted quickly, before `as_row` checks them."""

_GAP = re.compile(r"\s*")
_DECODER = json.JSONDecoder()


def read_json(lines: Iterator[str], wanted: Wanted, _: list[str]) -> Values:
    """Yield each line's value if the first line is a whole row. Otherwise parse the whole file."""
    line, whole = first_line(lines)
    try:
        is_a_row = not _rows_in(first := loads(line), wanted) or _is_conversation(first)
    except ValueError:
        is_a_row = False
    for number, value in _each_line(whole) if is_a_row else _each_value("".join(whole), wanted):
        if value not in (None, {}, [], ""):
            yield number, value


def as_row(line: int, value: object) -> Row:
    """Return an object's fields. A text is a prompt, and a list is a conversation."""
    if not isinstance(value, dict | str | list):
        raise DataError('a row must be an object, such as {"prompt": "Hi"}', line)
    if not isinstance(value, dict):
        value = {"prompt" if isinstance(value, str) else "messages": value}
    try:
        return Row(line, sendable(_without_nan(value)))
    except (UnreadableError, TypeError) as error:
        raise DataError(str(error), line) from None


def _each_line(lines: Iterable[str]) -> Values:
    for number, line in enumerate(lines, 1):
        try:
            yield number, loads(line) if line.strip() else None
        except json.JSONDecodeError as error:
            where = f"column {min(error.pos, len(line.rstrip())) + 1}"
            raise DataError(explain(error, where), number) from None
        except UnreadableError as error:
            raise DataError(str(error), number) from None


def _each_value(text: str, wanted: Wanted) -> Values:
    """Yield the items of a list, or values that follow each other, each with its first line."""
    at, line, counted = _skip(text, 0), 1, 0
    in_list = text.startswith("[", at)
    at = start = _skip(text, at + in_list)
    try:
        while not (text.startswith("]", at) if in_list else at == len(text)):
            line, counted = line + text.count("\n", counted, at), at
            value, at = _DECODER.raw_decode(text, at)
            is_all = counted == start and _skip(text, at) == len(text)
            inside = _rows_in(value, wanted) if is_all and not in_list else []
            yield from ((line, each) for each in inside or [value])
            if in_list and not text.startswith((",", "]"), at := _skip(text, at)):
                raise json.JSONDecodeError("Expecting ',' delimiter", text, at)
            at = _skip(text, at + text.startswith(",", at))
        if in_list and (at := _skip(text, at + 1)) < len(text):
            raise json.JSONDecodeError("Extra data", text, at)
    except json.JSONDecodeError as error:
        raise DataError(explain(error)) from None
    except (ValueError, RecursionError):
        raise DataError("this row is nested too deeply, or has too long a number", line) from None


def _rows_in(value: object, wanted: Wanted) -> list[object]:
    """Return the rows of a list, or of an object that only wraps one, as {"data": [...]} does."""
    if isinstance(value, dict):
        if rows := _transposed(value):
            return rows
        wanted = wanted or [PROMPT_COLUMNS]
        lists = {
            key: items
            for key, items in value.items()
            if items and isinstance(items, list) and all(isinstance(v, dict) for v in items)
        }
        if not (key := next((key for key in ("data", "rows", "examples") if key in lists), "")):
            fitting = [items for items in lists.values() if not lacking(wanted, items[0])]
            return fitting[0] if len(fitting) == 1 and lacking(wanted, value) else []
        inside = lists[key]
        is_a_row = not lacking(wanted, value) and (key == "examples" or lacking(wanted, inside[0]))
        return [] if is_a_row else inside
    return value if isinstance(value, list) else []


def _transposed(columns: dict[str, Any]) -> list[object]:
    """Return the rows of an object that has each column by row number, as pandas writes it."""
    first = next(iter(columns.values()), None)
    if not (isinstance(first, dict) and all(map(str.isdecimal, first))):
        return []
    if not all(isinstance(own, dict) and own.keys() == first.keys() for own in columns.values()):
        return []
    return [{name: cells[number] for name, cells in columns.items()} for number in first]


def _is_conversation(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(v, dict) and "role" in v for v in value)


def _without_nan(cells: Mapping[str, object]) -> dict[str, object]:
    """Return cells with None for NaN, which is how pandas writes an empty one."""
    return {name: None if value != value else value for name, value in cells.items()}


def _skip(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    return gap.end() if gap else at
