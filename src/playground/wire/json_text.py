"""Reading JSON as people save and paste it, and small helpers for JSON objects."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from playground.core.limits import DEEPEST_NESTING
from playground.core.text import well_formed
from playground.wire.source import UnreadableError, is_set

_TOO_DEEP = f"it is nested more than {DEEPEST_NESTING} levels deep. Flatten it"
_FENCE = re.compile(r"\s*(`{3,}|~{3,})[^\n`]*")
# What a web page makes of spaces, and a word processor of quotes. Tried only on invalid JSON.
_QUOTES = str.maketrans("\u201c\u201d", '""')
_OUTSIDE_STRINGS = re.compile(r'("(?:[^"\\]|\\.)*+"?)|[\u00a0\u200b\ufeff]')
_HINTS = {
    r"'": "Put text in double quotes",
    r"(True|False|None)\b": "Write true, false and null",
    r",\s*[\]}]|(?<=,)\s*[\]}]": "Remove the last comma",
    r"//|/\*|#": "Remove the comment",
    r"\s*\Z": "Its end is missing",
}

Json: TypeAlias = dict[str, Any]


def unwrapped(text: str) -> str:
    """Return a text without a byte order mark or a Markdown fence. Its lines keep their numbers."""
    text = text.removeprefix("\ufeff")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if fence := _FENCE.match(text):
        inside = text[fence.end() :].rstrip().removesuffix(fence[1])
        return "\n" * fence[0].count("\n") + inside
    return text


def loads(text: str) -> Any:
    """Return the value, or raise a `JSONDecodeError` or, for a limit, an `UnreadableError`."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        if re.match("[\u00a0\u200b\ufeff\u201c\u201d]", text[error.pos : error.pos + 1]):
            for quoted in (text, text.translate(_QUOTES)):
                with suppress(ValueError, RecursionError):
                    return json.loads(_OUTSIDE_STRINGS.sub(lambda found: found[1] or " ", quoted))
        raise
    except RecursionError:
        raise UnreadableError(_TOO_DEEP) from None
    except ValueError:
        raise UnreadableError("it has a number with too many digits") from None


def dumps(value: object) -> str:
    """Return a value's JSON, having checked that it is within the limits and can be sent."""
    level = [value]
    for _ in range(DEEPEST_NESTING + 1):
        level = [
            item
            for each in level
            if isinstance(each, dict | list)
            for item in (each.values() if isinstance(each, dict) else each)
        ]
        if not level:
            break
    else:
        raise UnreadableError(_TOO_DEEP)
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except ValueError:
        raise UnreadableError("it has NaN or an infinite number, which JSON lacks") from None


def sendable(value: object) -> Any:
    """Return a checked copy of a value, with U+FFFD for any half of a surrogate pair."""
    return json.loads(well_formed(dumps(value)))


def position(text: str, offset: int, first_line: int = 1) -> str:
    line, column = first_line + text.count("\n", 0, offset), offset - text.rfind("\n", 0, offset)
    return f"line {line}, column {column}"


def explain(error: json.JSONDecodeError, where: str = "", first_line: int = 1) -> str:
    """Return a clause on where and why JSON is broken. It quotes none, since that may be a key."""
    where = where or position(error.doc, error.pos, first_line)
    problem = error.msg.removesuffix(" starting at").removesuffix(" at")
    start = len(error.doc[: error.pos].rstrip())
    hints = (
        hint
        for pattern, hint in _HINTS.items()
        if any(re.compile(pattern).match(error.doc, at) for at in (error.pos, start))
    )
    hint = next(hints, "")
    return f"the JSON breaks at {where}: {problem[0].lower()}{problem[1:]}{hint and '. '}{hint}"


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def decoded(value: Any) -> Any:
    """Return the object or list that a text holds as JSON, or else the value itself."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def objects(value: object) -> list[Json]:
    """Return a list of objects. One object alone, or nothing, is such a list too."""
    items: list[Any] = value if isinstance(value, list) else [value] if is_set(value) else []
    if not all(isinstance(each, dict) for each in items):
        raise UnreadableError("it has something else where a list of JSON objects belongs")
    return items


def object_at(holder: Mapping[str, Any], key: str) -> Json:
    value = decoded(holder.get(key))
    return value if isinstance(value, dict) else {}


def snake_case(name: str) -> str:
    return re.sub("(?<=[a-z])[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


def snake_keys(holder: Mapping[str, Any]) -> Json:
    """Return the fields that are set, with snake_case for names in camelCase."""
    return {snake_case(key): value for key, value in holder.items() if value is not None}


def without(holder: Mapping[str, Any], *keys: str) -> Json:
    return {key: value for key, value in holder.items() if key not in keys}


def merge(base: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in extra.items():
        nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if nested else value
    return merged


def nested(path: Sequence[str], value: Any) -> dict[str, Any]:
    return {path[0]: nested(path[1:], value) if path[1:] else value}
