"""Enforces `uniqueItems`, which no grammar can express, by tracking the JSON as it is written."""

import json
import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llguidance import LLMatcher, LLTokenizer

from playground.analysis.json_identity import identity
from playground.core.call_format import ID
from playground.providers.local.constraints.narrowing import (
    Schema,
    applying,
    definitions_of,
    narrowed,
    subschemas,
    with_definitions,
)
from playground.providers.local.constraints.vocabulary import Vocabulary
from playground.sampling.sampler import Mask

_QUOTE, _BACKSLASH, _COMMA, _COLON = b'"\\,:'
_SPACE = b" \t\r\n"
_LONGEST_FRAME = 512
_LONGEST_TOKEN = 64


class _Level(NamedTuple):
    """An array or an object that has not ended. An array's members are items, an object's keys."""

    is_array: bool
    schemas: list[Schema]
    is_unique: bool
    start: int
    """Where its current member begins in the text, or -1 in an object's value."""
    place: int | str = 0
    earlier: tuple[bytes, ...] = ()
    values: frozenset[Hashable] = frozenset()


class _State(NamedTuple):
    before: bytes = b""
    """The end of the reply, without its blank space."""
    text: bytes = b""
    """The JSON so far, without blank space outside its strings."""
    root: Schema = {}  # noqa: RUF012
    levels: tuple[_Level, ...] = ()
    in_string: bool = False
    escaped: bool = False


def needs_uniqueness(schema: Schema) -> bool:
    return any(_is_unique(node, True) or _is_unique(node, False) for _, node in subschemas(schema))


class UniqueItems:
    """Rules out each token after which an item or a key could only repeat an earlier one."""

    def __init__(self, vocabulary: Vocabulary, values: Sequence[tuple[str, Schema]]) -> None:
        """`values` has each schema with the text that its JSON follows, or "" for the start."""
        self._vocabulary = vocabulary
        self._starts = [(_ending_in(frame), with_definitions(schema)) for frame, schema in values]
        self._state = _State()
        self._matchers: dict[Hashable, LLMatcher] = {}
        self._fresh: dict[Hashable, bool] = {}

    def restrict(self, allowed: Mask) -> None:
        """Clear the tokens that would repeat a member."""
        if any(level.is_unique for level in self._state.levels):
            self._fresh.clear()
            for token in self._tokens_to_check(allowed):
                if self._after(self._state, token) is None:
                    allowed[token] = False

    def count_allowed(self, tokens: Sequence[int]) -> int:
        state: _State | None = self._state
        for count, token in enumerate(tokens):
            if state is None or (state := self._after(state, token)) is None:
                return count
        return len(tokens)

    def accept(self, token: int) -> None:
        self._state = self._after(self._state, token) or self._state

    def _tokens_to_check(self, allowed: Mask) -> Iterator[int]:
        """Yield the tokens to check. In a string, those are any that end or may repeat it."""
        state = self._state
        if not state.in_string:
            yield from map(int, np.flatnonzero(allowed))
            return
        tokens = set(self._vocabulary.with_quote)
        for level in state.levels:
            begun = state.text[level.start :]
            rests = (text[len(begun) :] for text in level.earlier if text.startswith(begun))
            starts = {
                rest[:n] for rest in rests for n in range(1, min(len(rest), _LONGEST_TOKEN) + 1)
            }
            tokens.update(token for start in starts for token in self._vocabulary.spelling(start))
        yield from (token for token in tokens if token < len(allowed) and allowed[token])

    def _after(self, state: _State, token: int) -> _State | None:
        """Return the state after a token, or None if it is ruled out."""
        for byte in self._vocabulary.piece(token):
            if (following := self._step(state, byte)) is None:
                return None
            state = following
        return state if all(self._can_differ(state, level) for level in state.levels) else None

    def _step(self, state: _State, byte: int) -> _State | None:
        before, text, root, levels, in_string, escaped = state
        if byte in b"[{" and (roots := [s for start, s in self._starts if start.search(before)]):
            root, text, in_string, levels = roots[0], b"", False, ()
        elif not levels:
            return _State(_tail(before, byte))
        before = _tail(before, byte)
        if in_string:
            ends, escapes = byte == _QUOTE and not escaped, byte == _BACKSLASH and not escaped
            state = _State(before, text + bytes([byte]), root, levels, not ends, escapes)
            return None if ends and _repeats(state.text, levels[-1]) else state
        if byte in _SPACE:  # which ends a number
            return None if _repeats(text, levels[-1]) else state
        if byte in b"[{":
            schemas = applying(_inside(levels[-1]) if levels else [root], root)
            is_array = byte == ord("[")
            is_unique = any(_is_unique(each, is_array) for each in schemas)
            levels += (_Level(is_array, schemas, is_unique, len(text) + 1),)
        elif byte in b",:]}":
            if _repeats(text, levels[-1]):
                return None
            levels = levels[:-1] + (() if byte in b"]}" else (_next(levels[-1], text, byte),))
        text += bytes([byte])
        if byte in b"]}" and levels and _repeats(text, levels[-1]):
            return None
        return _State(before, text, root, levels, byte == _QUOTE)

    def _can_differ(self, state: _State, level: _Level) -> bool:
        """Return whether the current member can still end up different from all earlier ones."""
        if not level.earlier or level.start < 0:
            return True
        begun = state.text[level.start :]
        key = (level.start, level.earlier, begun)
        if key not in self._fresh:
            alike = [text for text in level.earlier if text.startswith(begun)]
            self._fresh[key] = not alike or _leaves(self._matcher(state, level), begun, alike)
        return self._fresh[key]

    def _matcher(self, state: _State, level: _Level) -> LLMatcher:
        """Return a matcher for one member, a byte at a time."""
        choices = list(_inside(level)) if level.is_array else []
        if (key := (level.is_array, *map(id, choices))) not in self._matchers:
            member = {"anyOf": choices} if choices else {} if level.is_array else {"type": "string"}
            schema = narrowed(definitions_of(state.root) | member)
            grammar = LLMatcher.grammar_from_json_schema(
                schema, overrides={"whitespace_flexible": False}
            )
            self._matchers[key] = LLMatcher(_byte_tokenizer(), grammar, log_level=0)
        return self._matchers[key].deep_copy()


def _leaves(matcher: LLMatcher, begun: bytes, texts: list[bytes]) -> bool:
    """Return whether the grammar has a text that starts with `begun` and is none of `texts`."""
    if not matcher.consume_tokens(list(begun)):
        return True
    waiting = [(matcher, len(begun), texts)]
    while waiting:
        matcher, at, texts = waiting.pop()
        if matcher.is_accepting() and all(len(text) != at for text in texts):
            return True
        bits = np.frombuffer(matcher.compute_bitmask(), np.uint8)
        for byte in map(int, np.flatnonzero(np.unpackbits(bits, count=255, bitorder="little"))):
            if not (going_on := [text for text in texts if text[at : at + 1] == bytes([byte])]):
                return True
            (further := matcher.deep_copy()).consume_token(byte)
            waiting.append((further, at + 1, going_on))
    return False


def _is_unique(schema: Schema, is_array: bool) -> bool:
    # A key that came twice would count twice towards minProperties.
    return bool(schema.get("uniqueItems") if is_array else schema.get("minProperties", 0) > 1)


def _next(level: _Level, text: bytes, byte: int) -> _Level:
    """Return a level after a comma or a colon."""
    if level.start >= 0 and (level.is_unique or byte == _COLON):
        member = text[level.start :]
        value = _value(member)
        if level.is_unique:
            level = level._replace(earlier=(*level.earlier, member), values=level.values | {value})
        if byte == _COLON:
            return level._replace(start=-1, place=str(value))
    place = level.place + 1 if isinstance(level.place, int) else level.place
    return level._replace(start=len(text) + 1, place=place)


def _repeats(text: bytes, level: _Level) -> bool:
    return bool(level.values) and level.start >= 0 and _value(text[level.start :]) in level.values


def _value(member: bytes) -> Hashable:
    with suppress(ValueError, RecursionError):
        return identity(json.loads(member))
    return member


def _inside(level: _Level) -> Iterator[Any]:
    """Yield the schemas that may apply to the value that is being written."""
    for schema in level.schemas:
        if level.is_array:
            first, rest = schema.get("prefixItems", ()), schema.get("items")
            if isinstance(rest, list):
                first, rest = rest, schema.get("additionalItems")
            found = [dict(enumerate(first)).get(int(level.place), rest)]
        elif level.place in schema.get("properties", ()):
            found = [schema["properties"][level.place]]
        else:
            found = [
                schema.get("additionalProperties"),
                *schema.get("patternProperties", {}).values(),
            ]
        yield from (each for each in found if each is not None)


def _tail(before: bytes, byte: int) -> bytes:
    return before if byte in _SPACE else before[-_LONGEST_FRAME:] + bytes([byte])


def _ending_in(frame: str) -> re.Pattern[bytes]:
    pieces = (re.escape(piece.encode()) for piece in "".join(frame.split()).split(ID))
    return re.compile((rb"\w+".join(pieces) or rb"\A") + rb"\Z")


@cache
def _byte_tokenizer() -> LLTokenizer:
    return LLTokenizer("byte")
