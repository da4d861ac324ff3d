"""Finds the tool calls in a reply's text as it streams, and converts their arguments to JSON."""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote
from warnings import catch_warnings

from playground.core.call_format import ArgumentTags, CallFormat
from playground.providers.tool_calls.patterns import (
    TAG,
    Pattern,
    closings,
    openings,
    pattern,
    undecided_from,
    whole_calls,
)

_LONGEST_KEY = 256
_JSON_TYPES = {
    bool: {"boolean"}, int: {"integer", "number"}, float: {"integer", "number"}, list: {"array"},
    dict: {"object"}, type(None): {"null"},
}  # fmt: skip
_BRACKETS = ("}", "]")


class Piece(NamedTuple):
    written: str
    text: str = ""
    """What it adds to the arguments' JSON."""


class JsonArguments:
    """Reads arguments that are one JSON value. If it is malformed, it ends at a closing tag."""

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
        string, other = (
            _flexible_whitespace(each) for each in (tags.before_string, tags.before_other)
        )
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
        return types_of(target_of(schema["$ref"], root), root, depth + 1)
    options = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
    if not isinstance(options, list):
        return set()
    return {name for option in options for name in types_of(option, root, depth + 1)}


def target_of(reference: object, root: Mapping[str, Any]) -> Any:
    """Return what a reference points to within `root`, or None."""
    if not isinstance(reference, str) or (steps := unquote(reference).split("/"))[0] != "#":
        return None
    target: Any = root
    for step in steps[1:]:
        if isinstance(target, list):
            target = {str(index): each for index, each in enumerate(target)}
        key = step.replace("~1", "/").replace("~0", "~")
        target = target.get(key) if isinstance(target, dict) else None
    return target


def _typed(value: str, types: set[str]) -> list[Piece]:
    """Return a value as JSON, or as a string if it is not JSON or the schema wants a string."""
    text = _as_json(value)
    spelt = _JSON_TYPES.get(type(json.loads(text, parse_constant=str))) if text else None
    if spelt and ("string" not in types or spelt & types):
        return [Piece(value, text)]
    return [Piece("", '"'), *_escaped(value), Piece("", '"')]


def _as_json(value: str) -> str:
    """Convert JSON, or a Python literal as many templates print, to JSON. Otherwise return ""."""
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


def _flexible_whitespace(frame: str) -> str:
    return r"\s*".join(map(re.escape, frame.split()))


class Span(NamedTuple):
    written: str
    text: str
    """What it adds to the answer, or to the call's arguments."""
    call: int | None = None
    """The call that it belongs to, counted from 0, or None for the answer."""


class CallScanner:
    """Divides text into spans of answer and of tool calls, whatever chunks it arrives in.

    A call begins once its whole opening has arrived, including the name. Anything less stays text.
    """

    def __init__(self, form: CallFormat, answer_length: int = 0) -> None:
        """`answer_length` is how much of the text is known to be the answer, whatever it says."""
        self.names: list[str] = []
        """The tool of each call so far."""
        self._form = form
        self._odd = "".join(sorted({*re.sub(r"[\w\s]", "", "".join(t.name for t in form.tools))}))
        self._wholes = self._patterns(whole_calls(form))
        self._first = self._patterns(openings(form.opening)) + self._wholes
        if form.after_reasoning:  # the header of a new message, where the call has its own
            self._first += self._patterns(form.after_reasoning + x for x in openings(form.opening))
        # Without a tag, an opening could be any JSON, so it counts only where no text came before.
        self._anywhere = [each for each in self._first if TAG.search(each.frame)]
        later = openings(form.next_opening) if form.next_opening else [f";{form.opening}"]
        self._later = self._patterns(later) + self._first
        self._end_tags = [piece for piece in closings(form) if TAG.fullmatch(piece)]
        self._closings: list[Pattern] = []
        self._arguments: JsonArguments | TaggedArguments | None = None
        self._answer_left = answer_length
        self._step = self._at_start
        self._pending = ""
        self._ended = False
        self._spans: list[Span] = []

    @property
    def in_arguments(self) -> bool:
        return self._arguments is not None

    def feed(self, text: str) -> list[Span]:
        """Take more text, and return the spans that are now decided."""
        self._pending += text
        while self._pending and self._step():
            pass
        spans, self._spans = self._spans, []
        return spans

    def finish(self) -> list[Span]:
        """Return the rest, now that no more text will come."""
        self._ended = True
        return self.feed("")

    # Each step returns False if it can decide nothing until more text comes.

    def _at_start(self) -> bool:
        if known := self._pending[: self._answer_left]:
            self._answer_left -= len(known)
            self._take(len(known), known, in_call=False)
            return True
        if self._open_call(self._first):
            return True
        if self._may_match(self._first):
            return False
        self._step = self._in_answer
        return True

    def _in_answer(self) -> bool:
        text = self._pending
        starts = (text.find(each.frame[0]) for each in self._anywhere)
        start = min((at for at in starts if at >= 0), default=len(text))
        length = len(text[:start].rstrip())  # the blank space before a call is part of its frame
        if not length:
            if self._open_call(self._anywhere):
                return True
            if self._may_match(self._anywhere):
                return False
        self._take(length or 1, text[: length or 1], in_call=False)
        return True

    def _in_arguments(self) -> bool:
        assert self._arguments
        pieces = self._arguments.read(self._pending, self._ended)
        for written, text in pieces:
            self._take(len(written), text)
        if self._arguments.done:
            self._arguments, self._step = None, self._after_call
            return True
        return bool(pieces)

    def _after_call(self) -> bool:
        if space := len(self._pending) - len(self._pending.lstrip()):
            self._take(space)
            return True
        if self._open_call(self._later):
            return True
        if self._may_match(self._later):
            return False
        for closing in self._closings:
            if match := closing.match(self._pending):
                self._take(match.end())
                if closing.frame not in _BRACKETS:  # small models write one too many
                    self._closings.remove(closing)
                return True
        if self._may_match(self._closings):
            return False
        if self._ended and any(each.may_match(self._pending) for each in self._closings):
            self._take(len(self._pending))
        self._step = self._in_answer
        return True

    def _open_call(self, candidates: Sequence[Pattern]) -> bool:
        matches = (each.match(self._pending) for each in candidates)
        opening, match = next(
            (pair for pair in zip(candidates, matches, strict=True) if pair[1]), (None, None)
        )
        if not match:
            return False
        self.names.append(match["name"])
        self._closings = self._patterns(closings(self._form))
        if opening in self._wholes:
            arguments = match.groupdict().get("arguments")
            start, end = match.span("arguments") if arguments else (match.end("name"),) * 2
            self._take(start)
            self._take(end - start, arguments or "{}")
            self._take(match.end() - end)
            self._step = self._after_call
            return True
        self._take(match.end())
        if self._form.tags:
            schemas = (tool.parameters for tool in self._form.tools if tool.name == match["name"])
            self._arguments = TaggedArguments(self._form.tags, next(schemas, {}))
        else:
            self._arguments = JsonArguments(self._end_tags)
        self._step = self._in_arguments
        return True

    def _may_match(self, candidates: Sequence[Pattern]) -> bool:
        return not self._ended and any(each.may_match(self._pending) for each in candidates)

    def _take(self, length: int, text: str = "", in_call: bool = True) -> None:
        written, self._pending = self._pending[:length], self._pending[length:]
        self._spans.append(Span(written, text, len(self.names) - 1 if in_call else None))

    def _patterns(self, frames: Iterable[str]) -> list[Pattern]:
        return [pattern(frame, self._odd) for frame in frames]


def read_calls(form: CallFormat, text: str) -> tuple[str, list[tuple[str, str]]]:
    """Return the answer in a whole text, and each call's name and arguments."""
    scanner = CallScanner(form)
    return divide(scanner.feed(text) + scanner.finish(), scanner.names)


def divide(spans: Iterable[Span], names: Sequence[str]) -> tuple[str, list[tuple[str, str]]]:
    """Return the answer that some spans spell, and each call's name and arguments."""
    texts: defaultdict[int | None, list[str]] = defaultdict(list)
    for span in spans:
        texts[span.call].append(span.text)
    return "".join(texts[None]), [(name, "".join(texts[call])) for call, name in enumerate(names)]
