"""Matching a request with a recorded one, and showing how the two differ if there is no match."""

import json
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice, zip_longest
from typing import Any, NamedTuple

import regex

from playground.analysis.patterns import compile_pattern, replaced
from playground.core.errors import UsageError
from playground.core.text import excerpt, one_line
from playground.runs.trace.bodies import Body, Field, Item
from playground.runs.trace.changes import around_difference
from playground.wire.anthropic import without_cache_marks
from playground.wire.source import is_set

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)(?:[a-z]{0,6}|\.)"
_WEEKDAY = r"(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_CLOCK = r"(?:[01]\d|2[0-3]|\d(?=:\d\d(?::| ?[AaPp][Mm]))):[0-5]\d(?::[0-6]\d(?:[.,]\d+)?)?"
_TIME = rf"{_CLOCK}(?: ?[AaPp][Mm])?(?: ?(?:Z|UTC|GMT|[+-]\d\d:?\d\d))?"
_YEAR, _SMALL = r"(?:19|2[01])\d\d", r"(?:3[01]|[12]\d|0?[1-9])"
_DATE = (
    rf"{_YEAR}[-/.]{_SMALL}[-/.]{_SMALL}|{_SMALL}[-/.]{_SMALL}[-/.]{_YEAR}|{_SMALL}/{_SMALL}/\d\d"
    rf"|{_MONTH} +{_DAY}(?: {_TIME})?,? {_YEAR}|{_DAY} {_MONTH},? {_YEAR}"
)
_MOMENT = rf"(?:{_WEEKDAY},? )?(?:{_DATE})(?:(?:T|,? (?:at )?){_TIME})?|{_TIME}"
NAMED_PATTERNS = {
    "dates": rf"(?<!\d)(?:{_MOMENT})(?!\d)",
    "uuids": r"(?i)\b[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}\b",
}
_NOT_COMPARED = frozenset({
    "stream", "stream_options", "store", "metadata", "client_metadata", "user",
    "safety_identifier", "prompt_cache_key", "prompt_cache_retention", "cache_control",
})  # fmt: skip
"""Fields that change no reply."""
_INSTRUCTIONS = ("system", "instructions", "tools")
_CALL_IDS = ("call_id", "tool_call_id", "tool_use_id")
_REASONING = ("reasoning", "thinking", "redacted_thinking")
_REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks")
_OF_THE_RESPONSE = (
    "id",
    "status",
    "index",
    "annotations",
    "logprobs",
    "parsed",
    "parsed_arguments",
)
_IGNORED = "[ignored]"
_MOST_DIFFERENCES, _SHOWN = 8, 160
_ABSENT = object()


class _Compared(NamedTuple):
    """An item as it is compared."""

    number: int
    """The same for any two items that match."""
    value: Any
    call_ids: tuple[str, ...]


class Matcher:
    """Gives two requests the same key if they ask the same, but for what is to be ignored."""

    def __init__(self, ignored: Sequence[str]) -> None:
        self._patterns = [*map(checked_pattern, ignored)]
        self._compared: dict[tuple[Item, bool], _Compared] = {}
        self._numbers: dict[str, int] = {}

    def key(self, body: Body) -> Hashable:
        """Return a body's key. A call's id counts only as what pairs it with its result."""
        fields, order = self._fields(body), dict[str, int]()
        numbers = ((name, *[each.number for each in own]) for name, own in fields.items())
        ids = [call_id for own in fields.values() for each in own for call_id in each.call_ids]
        pairing = tuple([order.setdefault(call_id, len(order)) for call_id in ids])
        return body.route, frozenset(numbers), pairing

    def has_same_conversation(self, old: Body, new: Body) -> bool:
        """Return whether two bodies differ in nothing but their system prompts and their tools."""

        def rest(body: Body) -> dict[str, list[int]]:
            fields = self._fields(body).items()
            return {
                name: [each.number for each in own if not _instructs(each.value)]
                for name, own in fields
                if name not in _INSTRUCTIONS
            }

        return old.route == new.route and rest(old) == rest(new)

    def distance(self, old: Body, new: Body) -> int:
        """Return how many fields and messages only one of two bodies has."""
        one, other = (
            {(name, each.number) for name, own in self._fields(body).items() for each in own}
            for body in (old, new)
        )
        return len(one ^ other) + 1000 * (old.route != new.route)

    def differences(self, old: Body, new: Body) -> list[tuple[str, str, str]]:
        """Return the first places where two bodies differ, each with what either has there."""
        if old.route != new.route:
            return [("the route", f"/v1/{old.route}", f"/v1/{new.route}")]
        one, other = self._values(old), self._values(new)
        found = [*islice(_differences("", one, other), _MOST_DIFFERENCES)]
        if not found and self.key(old) != self.key(new):
            return [("the tool results", "each with its own call's id", "with other calls' ids")]
        return found

    def _values(self, body: Body) -> dict[str, Any]:
        return {
            name: [each.value for each in own]
            if isinstance(body.fields[name], tuple)
            else own[0].value
            for name, own in self._fields(body).items()
        }

    def _fields(self, body: Body) -> dict[str, list[_Compared]]:
        fields = {n: self._items(n, f) for n, f in body.fields.items() if n not in _NOT_COMPARED}
        return {name: own for name, own in fields.items() if own and own[0].value is not None}

    def _items(self, name: str, field: Field) -> list[_Compared]:
        if name == "model" and isinstance(field, Item):  # whose date names another model
            return [_Compared(self._number_of(field.value), field.value, ())]
        is_message, known = isinstance(field, tuple), self._compared
        items = field if isinstance(field, tuple) else (field,)
        return [known.get((item, is_message)) or self._compare(item, is_message) for item in items]

    def _compare(self, item: Item, is_message: bool) -> _Compared:
        ids: list[str] = []
        value = without_cache_marks(item.value)
        value = self._without_ignored(_bare(value, ids) if is_message else value)
        value = _canonical(value)
        compared = _Compared(self._number_of(value), value, tuple(ids))
        return self._compared.setdefault((item, is_message), compared)

    def _number_of(self, value: Any) -> int:
        return self._numbers.setdefault(json.dumps(value, sort_keys=True), len(self._numbers))

    def _without_ignored(self, value: Any) -> Any:
        if not self._patterns:
            return value
        if isinstance(value, dict):
            return {key: self._without_ignored(each) for key, each in value.items()}
        if isinstance(value, list):
            return [*map(self._without_ignored, value)]
        for pattern in self._patterns if isinstance(value, str) else ():
            try:
                value = replaced(pattern, value, _IGNORED)
            except TimeoutError:
                problem = f'The ignored pattern "{excerpt(pattern, 60)}" takes too long.'
                raise UsageError(f"{problem} Simplify it.") from None
        return value


def checked_pattern(given: str) -> str:
    """Return the regular expression that a text is or names, or raise `UsageError`."""
    pattern = NAMED_PATTERNS.get(given.strip().lower().removesuffix("s") + "s", given)
    try:
        is_empty = compile_pattern(pattern).fullmatch("")
    except (regex.error, RecursionError) as error:
        problem = f"is not a regular expression: {error}"
    else:
        if not is_empty:
            return pattern
        problem = "matches an empty text, and so anywhere"
    names = " or ".join(NAMED_PATTERNS)
    raise UsageError(
        f'The pattern to ignore, "{excerpt(given, 60)}", {problem}. Mend it, or give {names}.'
    )


def _instructs(message: object) -> bool:
    return isinstance(message, dict) and message.get("role") in ("system", "developer")


def _canonical(value: Any) -> Any:
    """Spell whole numbers alike, and name the order of a schema's properties, which models heed."""
    if isinstance(value, dict):
        properties = value.get("properties")
        order = {"order of properties": [*properties]} if isinstance(properties, dict) else {}
        return {key: _canonical(each) for key, each in value.items()} | order
    if isinstance(value, list):
        return [*map(_canonical, value)]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _bare(message: Any, ids: list[str]) -> Any:
    """Return a message without what the provider made up for it, and add its call ids to `ids`.

    Those differ between two runs that go the same way, and so does the wording of any reasoning.
    """
    if not isinstance(message, dict):
        return message
    if message.get("type") in _REASONING:
        return {"type": message["type"]}
    is_call = "function" in message or "custom" in message or message.get("type") == "tool_use"
    id_fields = ("id",) if is_call else _CALL_IDS
    ids += (str(message[name]) for name in id_fields if name in message)
    bare = {}
    for name, value in message.items():
        if name in ("content", "tool_calls") and isinstance(value, list):
            value = [_bare(each, ids) for each in value]
        if is_set(value) and name not in (*_CALL_IDS, *_OF_THE_RESPONSE, "extra_content"):
            bare[name] = "…" if name in _REASONING_FIELDS else value
    return bare


def _differences(path: str, old: Any, new: Any) -> Iterator[tuple[str, str, str]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in {**old, **new}:
            own = f"{path}.{name}" if path else name
            yield from _differences(own, old.get(name, _ABSENT), new.get(name, _ABSENT))
    elif isinstance(old, list) and isinstance(new, list):
        one, other = ([json.dumps(each, sort_keys=True) for each in items] for items in (old, new))
        for kind, start, end, new_start, new_end in SequenceMatcher(None, one, other).get_opcodes():
            pairs = zip_longest(old[start:end], new[new_start:new_end], fillvalue=_ABSENT)
            for at, pair in enumerate(() if kind == "equal" else pairs, new_start):
                yield from _differences(f"{path}[{at}]", *pair)
    elif (before := _spelt(old)) != (after := _spelt(new)):
        before, after = around_difference(before, after, _SHOWN)
        yield one_line(path), one_line(before), one_line(after)


def _spelt(value: object) -> str:
    return "(nothing)" if value is _ABSENT else json.dumps(value, ensure_ascii=False)
