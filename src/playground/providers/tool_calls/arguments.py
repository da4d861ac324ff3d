"""Reading a call's arguments as they are written, and giving them as JSON."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from warnings import catch_warnings

from playground.core.call_format import ArgumentTags
from playground.providers.tool_calls.patterns import undecided_from

_LONGEST_KEY = 256
_JSON_TYPES = {
    bool: {"boolean"}, int: {"integer", "number"}, float: {"integer", "number"}, list: {"array"},
    dict: {"object"}, type(None): {"null"},
}  # fmt: skip


class Piece(NamedTuple):
    written: str
    text: str = ""
    """What it adds to the arguments' JSON."""


class JsonArguments:
    """Passes on one JSON value. If that is malformed, it ends at one of the frame's tags."""

    def __init__(self, end_tags: Sequence[str]) -> None:
        self.done = False
        self._end_tags = end_tags
        self._depth = 0
        self._begun = self._in_string = self._escaped = False

    def read(self, text: str, ended: bool) -> list[Piece]:
        """Return the pieces at the start of `text` that are decided. `ended` says none follows."""
        if not self._begun and (space := text[: len(text) - len(text.lstrip())]):
            return [Piece(space)]
        self._begun, length = True, 0
        while length < len(text) and not self.done:
            character = text[length]
            if not self._in_string:
                if text.startswith(tuple(self._end_tags), length) or (
                    character in "}]" and not self._depth
                ):
                    self.done = True
                    break
                if not ended and any(
                    tag[0] == character and tag.startswith(text[length:]) for tag in self._end_tags
                ):
                    break
            self._take(character)
            length += 1
        return [Piece(text[:length], text[:length])] if length else []

    def _take(self, character: str) -> None:
        if self._escaped:
            self._escaped = False
        elif character == '"':
            self._in_string = not self._in_string
        elif self._in_string:
            self._escaped = character == "\\"
        elif character in "{[":
            self._depth += 1
        elif character in "}]":
            self._depth -= 1
            self.done = not self._depth


class TaggedArguments:
    """Turns arguments that each have their own tags into a JSON object.

    Such a value has no quotes, so the tool's schema decides whether 7 is a number or a string.
    """

    def __init__(self, tags: ArgumentTags, parameters: Mapping[str, Any]) -> None:
        self.done = False
        self._tags = tags
        self._parameters = parameters
        self._count = 0
        self._types: set[str] | None = None
        """The types that the value being read may have. None between arguments."""
        self._padding = ""

    def read(self, text: str, ended: bool) -> list[Piece]:
        if self._types is None:
            return self._read_key(text, ended)
        if padding := self._padding:
            self._padding = ""
            if text.startswith(padding):
                return [Piece(padding)]
        return self._read_value(text, ended, self._types)

    def _read_key(self, text: str, ended: bool) -> list[Piece]:
        tags, opener, start = self._tags, self._tags.before_key.strip(), text.lstrip()
        if not start.startswith(opener):
            if opener.startswith(start):
                return [Piece(text, start)] if ended else []
            self.done = True
            return [Piece("", "}" if self._count else "{}")]
        head = text[: len(text) - len(start) + len(opener)]
        rest = text[len(head) :]
        string, other = (_loosely(each) for each in (tags.before_string, tags.before_other))
        match = re.match(rf"([^\n]{{1,{_LONGEST_KEY}}}?)(?:({string})|{other})", rest)
        if not match:
            if ended:  # cut off or malformed: what is left stays in sight
                return [Piece(text, start)]
            return []
        self._types = types_of(property_of(self._parameters, match[1]), self._parameters)
        if string != other:  # the template says which values are strings
            self._types = {"string"} if match[2] else set()
        self._padding = tags.before_string[len(tags.before_string.rstrip()) :]
        self._count += 1
        return [
            Piece(head, '{"' if self._count == 1 else ', "'),
            *_escaped(match[1]),
            Piece(match[0][len(match[1]) :], '": "' if self._types == {"string"} else '": '),
        ]

    def _read_value(self, text: str, ended: bool, types: set[str]) -> list[Piece]:
        marks = (self._tags.after_value.rstrip(), self._tags.after_value.strip())
        end = re.search("|".join(map(re.escape, marks)), text)
        if end:
            self._types = None
        if types == {"string"}:
            length = end.start() if end else len(text) if ended else undecided_from(text, marks)
            return _escaped(text[:length]) + ([Piece(end[0], '"')] if end else [])
        if not end:
            return [Piece(text, text)] if ended else []
        return [*_typed(text[: end.start()], types), Piece(end[0])]


def property_of(parameters: Mapping[str, Any], key: str) -> Any:
    properties = parameters.get("properties")
    return properties.get(key) if isinstance(properties, dict) else None


def types_of(schema: Any, root: Mapping[str, Any], depth: int = 0) -> set[str]:
    """Return the JSON types that a schema names, or none if it does not say."""
    if not isinstance(schema, dict) or depth > 8:
        return set()
    if named := schema.get("type"):
        return set(map(str, named)) if isinstance(named, list) else {str(named)}
    if isinstance(values := [schema["const"]] if "const" in schema else schema.get("enum"), list):
        return {name for value in values for name in _JSON_TYPES.get(type(value), {"string"})}
    if "$ref" in schema:
        return types_of(referred(schema, root), root, depth + 1)
    options = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
    if not isinstance(options, list):
        return set()
    return {name for option in options for name in types_of(option, root, depth + 1)}


def referred(schema: Mapping[str, Any], root: Mapping[str, Any]) -> Any:
    """Return what a schema's `$ref` points to within `root`, or None."""
    target: Any = root
    for key in str(schema["$ref"]).split("/")[1:]:
        target = target.get(key) if isinstance(target, dict) else None
    return target


def _typed(value: str, types: set[str]) -> list[Piece]:
    """Return a value as the JSON that it spells, unless it spells none or should be a string."""
    text = _as_json(value)
    spelt = _JSON_TYPES.get(type(json.loads(text, parse_constant=str))) if text else None
    if spelt and ("string" not in types or spelt & types):
        return [Piece(value, text)]
    return [Piece("", '"'), *_escaped(value), Piece("", '"')]


def _as_json(value: str) -> str:
    """Return a value that is JSON or, as many templates print it, Python, as JSON. Else nothing."""
    with suppress(ValueError, RecursionError):
        json.loads(value)
        return value
    with (
        suppress(ValueError, RecursionError, SyntaxError, TypeError, MemoryError),
        catch_warnings(action="ignore"),
    ):
        return json.dumps(ast.literal_eval(value.strip()), ensure_ascii=False)
    return ""


def _escaped(text: str) -> list[Piece]:
    runs = re.findall(r'[^"\\\x00-\x1f]+|.', text, re.DOTALL)
    return [Piece(run, json.dumps(run, ensure_ascii=False)[1:-1]) for run in runs]


def _loosely(frame: str) -> str:
    return r"\s*".join(map(re.escape, frame.split()))
