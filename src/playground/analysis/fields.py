"""Finds the values in a JSON reply, each with the probability of the tokens that spell it."""

import json
import math
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple

from playground.core.events import Token
from playground.core.text import well_formed

_HEAD = 64
"""How many characters, apart from whitespace, show whether a text begins as JSON."""
_POINTER_ALLOWANCE, _POINTERS_PER_CHARACTER = 10_000_000, 32

_OPENING = re.compile(r"\s*+(?:(`{3,}+|~{3,}+)[ \t]*+(?:json[5c]?)?\s*+)?(?=[\[{])", re.IGNORECASE)
_LEXEME = re.compile(
    r"""[ \t\r\n]*+(
        [\[\]{}:,] | "(?:[^"\\]++|\\.)*+" | true | false | null | NaN | -?Infinity
        | -?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?(?=[\s,\]}])
    )""",
    re.VERBOSE | re.DOTALL,
)
_UNFINISHED = re.compile(r'\s*+(?:".*|-?[0-9][-+.eE0-9]*+|-?[A-Za-z]{0,7})', re.DOTALL)


class Field(NamedTuple):
    path: str
    """The leaf's JSON pointer (RFC 6901)."""
    value: Any
    logprob: float | None
    first: int
    last: int
    """The indices of the first and the last token that spell the value."""


class _Leaf(NamedTuple):
    path: str
    value: Any
    start: int
    end: int


def fields_of(tokens: Iterable[Token], prefix: str = "") -> list[Field]:
    """Return the leaves of the JSON that `prefix` and the tokens' texts spell, in their order.

    The text must be one object or array, bare or in a Markdown fence that opens it. Anything else
    has no fields, so neither has a lone word or number. If the text was cut off, its finished
    leaves count. A number at the very end is not finished. A repeated key is listed each time.

    A leaf's `logprob` sums the tokens from the one that holds the value's first character to the
    one that holds its last, and is None if any of them has none. A token counts in full even if it
    also holds a quote, a colon, a comma or part of another value, since a probability cannot be
    split. A string's characters are those between its quotes, with escapes as they were written.
    An empty string, array or object is spelt by the character that closes it, which is where the
    model chose to leave it empty. A leaf that lies wholly in `prefix` is left out, and one that
    begins there has no logprob.

    NaN, Infinity and a number too large to hold are given as their text. The list stops early where
    nesting is so extreme that the pointers would be dozens of times longer than the text.
    """
    if not _begins_as_json(chain([prefix], (token.text for token in tokens))):
        return []
    texts, logprobs = [prefix], []
    for token in tokens:
        texts.append(token.text)
        logprobs.append(token.logprob)
    try:
        leaves = list(_leaves("".join(texts)))
    except ValueError:
        return []
    starts = list(accumulate(map(len, texts)))
    fields = []
    for path, value, start, end in leaves:
        if end > len(prefix):
            first = bisect_right(starts, max(start, len(prefix))) - 1
            last = bisect_right(starts, end - 1) - 1
            logprob = None if start < len(prefix) else _total(logprobs[first : last + 1])
            fields.append(Field(path, value, logprob, first, last))
    return fields


def _begins_as_json(texts: Iterable[str]) -> bool:
    head = ""
    for text in texts:
        head += "".join(text.split(maxsplit=_HEAD))
        if len(head) >= _HEAD:
            break
    return _OPENING.match(head) is not None


def _total(logprobs: Sequence[float | None]) -> float | None:
    known = [logprob for logprob in logprobs if logprob is not None]
    total = sum(known)
    return total if len(known) == len(logprobs) and math.isfinite(total) else None


def _leaves(text: str) -> Iterator[_Leaf]:
    """Yield the finished leaves, without recursion. Raise ValueError where the text is not JSON."""
    if (opening := _OPENING.match(text)) is None:
        raise ValueError
    allowance = _POINTER_ALLOWANCE + _POINTERS_PER_CHARACTER * len(text)
    nesting, at = _Nesting(), opening.end()
    while match := _LEXEME.match(text, at):
        lexeme, (start, at) = match[1], match.span(1)
        if nesting.ends_leaf(lexeme):
            path = "/".join(["", *nesting.steps])
            if (allowance := allowance - len(path)) < 0:
                return
            if lexeme[0] == '"':
                yield _Leaf(path, _string(lexeme), start + 1, max(at - 1, start + 2))
            else:
                yield _Leaf(path, _bare_value(lexeme), start, at)
        if not nesting.steps:
            break
    cut_off = bool(nesting.steps)
    if not (_UNFINISHED.fullmatch(text, at) if cut_off else _ends_well(text[at:], opening[1])):
        raise ValueError


class _Nesting:
    """Follows JSON's grammar, one lexeme at a time."""

    def __init__(self) -> None:
        self.steps: list[str] = []
        """The key or the index within each open container."""
        self._closers: list[str] = []
        self._expected = "value"
        self._just_opened = False

    def ends_leaf(self, lexeme: str) -> bool:
        """Return whether a lexeme completes a leaf. Raise `ValueError` if it is misplaced."""
        expected, empty = self._expected, self._just_opened
        self._just_opened = lexeme in ("[", "{")
        if lexeme in ("]", "}"):
            if lexeme != self._closers.pop() or not (empty or expected == ","):
                raise ValueError
            self.steps.pop()
            self._expected = ","
            return empty
        if lexeme == expected == ":":
            self._expected = "value"
        elif lexeme == expected == "," and self._closers[-1] == "]":
            self.steps[-1], self._expected = str(int(self.steps[-1]) + 1), "value"
        elif lexeme == expected == ",":
            self._expected = "key"
        elif expected == "key" and lexeme[0] == '"':
            self.steps[-1] = _string(lexeme).replace("~", "~0").replace("/", "~1")
            self._expected = ":"
        elif expected != "value" or lexeme in (",", ":"):
            raise ValueError
        elif self._just_opened:
            self._closers.append("]" if lexeme == "[" else "}")
            self.steps.append("0")
            self._expected = "value" if lexeme == "[" else "key"
        else:
            self._expected = ","
            return True
        return False


def _ends_well(rest: str, fence: str | None) -> bool:
    """Say whether `rest` may follow the JSON: nothing, or its fence and whatever comes after."""
    rest = rest.strip()
    return fence.startswith(rest[: len(fence)]) if fence else not rest


def _string(lexeme: str) -> str:
    return well_formed(json.loads(lexeme, strict=False) if "\\" in lexeme else lexeme[1:-1])


def _bare_value(lexeme: str) -> Any:
    if lexeme in ("]", "}"):
        return [] if lexeme == "]" else {}
    try:
        value = json.loads(lexeme)
        return value if value is None or math.isfinite(value) else lexeme
    except (ValueError, OverflowError):
        return lexeme
