"""A JSON value as a tree of pieces, any selection of which can be written as a value again.

Each piece has a `new` value, from the request that fails, and an `old` one that stands in its place
while it is left out. That is nothing, unless a request that works is given too. Shrinking one
request and narrowing down the difference between two are therefore the same search.
"""

import json
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from functools import cached_property
from itertools import pairwise
from typing import Any, Final, Self, TypeAlias

from playground.analysis.segmenting import segments
from playground.core.attribution import Unit
from playground.wire.json_text import Json, decoded, dumps
from playground.wire.source import UnreadableError

ABSENT: Final[Any] = object()
PLACEHOLDER = "."
"""Stands for a text that has been cut to nothing, where a request must have one."""
TEXT, PARAGRAPH, SENTENCE, WORD = "text", "paragraph", "sentence", "word"
_FINER = {TEXT: Unit.PARAGRAPH, PARAGRAPH: Unit.SENTENCE, SENTENCE: Unit.WORD}
_FENCED = re.compile(r"(\s*(?:```\w*\s*\n)?)([\[{].*[\]}])(\s*(?:```)?\s*)", re.S)
_ALIKE = 0.5
NO_THINKING = re.compile(r"(?<!\S)/no_?think[.,;:!]?(?:\s+|\Z)")
"""The switch that turns off the reasoning of Qwen3, SmolLM3, GLM and others."""

Make: TypeAlias = Callable[[Any, Any], "Piece"]
"""Makes a piece of its new and its old value."""


class Piece:
    """A value that is kept or left out as a whole. Subclasses have smaller pieces in `slots`."""

    is_group = False
    """Whether it only holds its pieces together, so that the search goes straight to those."""
    is_required = False
    """Whether its parent is invalid without it, so that it stays, with nothing in it."""
    is_wrapping = False
    """Whether it is the protocol's own JSON, which a model does not read as JSON."""
    parent: "Piece | None" = None
    key = ""
    """Its name in its parent object."""
    label = ""
    """What to call the place where it is, if it begins a line of the request as that is shown."""
    needs: Sequence["Piece"] = ()
    """The pieces without which it is invalid, as a call is without its result."""

    def __init__(self, new: Any, old: Any = ABSENT, noun: str = "field") -> None:
        self.new, self.old, self.noun = new, old, noun

    def but(self, **attributes: object) -> Self:
        vars(self).update(attributes)
        return self

    @cached_property
    def is_fixed(self) -> bool:
        return type(self.new) is type(self.old) and bool(self.new == self.old)

    @cached_property
    def slots(self) -> list["Piece"]:
        is_alike = self.old is ABSENT or type(self.new) is type(self.old)
        can_split = is_alike and self.new is not ABSENT and not self.is_fixed
        return [each.but(parent=self) for each in self._split()] if can_split else []

    @cached_property
    def pieces(self) -> list["Piece"]:
        """The next smaller pieces that can be left out."""
        return [
            inner
            for each in self.slots
            if not each.is_fixed
            for inner in (each.pieces if each._is_transparent else [each])
        ]

    @cached_property
    def shell(self) -> "Piece":
        """A piece that keeps this one in the request, with none of its own pieces."""
        return Piece(None, noun=self.noun).but(parent=self)

    @property
    def is_shell(self) -> bool:
        return self.parent is not None and vars(self.parent).get("shell") is self

    @cached_property
    def lineage(self) -> tuple["Piece", ...]:
        """The pieces from the root down to this one."""
        return (*self.parent.lineage, self) if self.parent else (self,)

    @property
    def _is_transparent(self) -> bool:
        stays = self.is_required and self.old is ABSENT
        return stays or (self.is_group and bool(self.pieces))

    def value(self, selection: "Selection") -> Any:
        if self.is_fixed or self in selection.whole:
            return self.new
        if self not in selection.opened and not (self.is_required and self.old is ABSENT):
            return self.old
        if not self.slots:
            return self.new
        values = [each.value(selection) for each in self.slots]
        is_whole = all(value is each.new for value, each in zip(values, self.slots, strict=True))
        return self.new if is_whole else self._join(values)

    def _split(self) -> Iterable["Piece"]:
        return ()

    def _join(self, values: list[Any]) -> Any:
        raise NotImplementedError


class Selection:
    """Some pieces, with all that holds them and all that they need."""

    def __init__(self, kept: Iterable[Piece]) -> None:
        self.whole, self.opened = set(kept), set[Piece]()
        waiting = [*self.whole]
        for piece in waiting:
            for other in (*piece.needs, *filter(None, [piece.parent])):
                if other not in self.opened:
                    self.opened.add(other)
                    waiting.append(other)


def fixed(value: Any, old: Any = ABSENT) -> Piece:
    """Return a piece that is never cut. It can still differ between two requests."""
    return Piece(value, value if old is ABSENT else old)


class Object(Piece):
    def __init__(
        self,
        new: Any,
        old: Any,
        noun: str,
        field: Callable[[str, Any, Any], Piece],
        finish: Callable[[Json], Json] = lambda fields: fields,
    ) -> None:
        """`field` makes the piece for a key, and `finish` mends the object once some are cut."""
        super().__init__(new, old, noun)
        self._field, self._finish = field, finish

    def _split(self) -> Iterator[Piece]:
        old = {} if self.old is ABSENT else self.old
        for key in {**self.new, **old} if isinstance(self.new, dict) else ():
            piece = self._field(key, self.new.get(key, ABSENT), old.get(key, ABSENT))
            if old and key not in old:  # the other request shows that it is not required
                piece.old, piece.is_required = ABSENT, False
            yield piece.but(key=key)

    def _join(self, values: list[Any]) -> Json:
        pairs = zip(self.slots, values, strict=True)
        return self._finish({each.key: value for each, value in pairs if value is not ABSENT})


class Array(Piece):
    def __init__(
        self,
        new: Any,
        old: Any,
        noun: str,
        item: Make,
        identity: Callable[[Any], Hashable] | None = None,
    ) -> None:
        """Two items are versions of one only if they have the same `identity`."""
        super().__init__(new, old, noun)
        self._item, self._identity = item, identity or _any

    def _split(self) -> Iterator[Piece]:
        if isinstance(self.new, list):
            old = [] if self.old is ABSENT else self.old
            for pair in aligned(self.new, old, json.dumps, self._identity):
                yield self._item(*pair)

    def _join(self, values: list[Any]) -> list[Any]:
        return [value for value in values if value is not ABSENT]


class Text(Piece):
    """A text, one of its paragraphs, or one of their sentences."""

    def _split(self) -> Iterator[Piece]:
        if not (isinstance(self.new, str) and self.new.strip()):
            return
        unit, old = _FINER[self.noun], "" if self.old is ABSENT else self.old
        own, others = _partition(self.new, unit), _partition(old, unit)
        if unit is Unit.WORD and old and SequenceMatcher(None, own, others).ratio() < _ALIKE:
            return  # a mixture of the two would say nothing
        for new, before in aligned(own, others, str, _any):
            if unit is Unit.WORD:
                yield Piece(new, before, WORD)
            else:
                yield text(new, before, unit.value)

    def _join(self, values: list[Any]) -> str:
        if self.old is not ABSENT:
            kept = [(v, s) for v, s in zip(values, self.slots, strict=True) if v is not ABSENT]
            last = kept[-1][1] if kept else None
            joined = "".join(v + " " * (s is not last and _runs_on(v)) for v, s in kept)
        elif joined := "".join(value for value in values if value is not ABSENT).rstrip():
            joined += self.new[len(self.new.rstrip()) :]
        return joined or (PLACEHOLDER if self.noun == TEXT else "")


class Encoded(Piece):
    """A text that is JSON, perhaps in a code fence, and that stays JSON."""

    def _split(self) -> Iterator[Piece]:
        old = ABSENT if self.old is ABSENT else _json_in(self.old)
        yield data(_json_in(self.new), old).but(is_group=True, is_required=True)

    def _join(self, values: list[Any]) -> str:
        found = _FENCED.fullmatch(self.new)
        assert found
        before, given, after = found.groups()
        separators = None if '": ' in given or ", " in given else (",", ":")
        indent = 2 if "\n" in given else None
        written = json.dumps(values[0], ensure_ascii=False, indent=indent, separators=separators)
        return before + written + after


def text(new: Any, old: Any, noun: str = TEXT) -> Piece:
    """Return the piece for a text, which is cut as JSON if it is JSON."""
    if all(_json_in(each) is not None for each in (new, old) if each is not ABSENT):
        return Encoded(new, old, "value")
    return Text(new, old, noun).but(is_group=noun != SENTENCE)


def data(new: Any, old: Any, noun: str = "field") -> Piece:
    """Return the piece for any JSON, whose lists lose records and whose objects lose fields."""
    if isinstance(new, dict):
        return Object(new, old, noun, lambda _, value, before: data(value, before))
    if isinstance(new, list):
        return Array(new, old, noun, lambda value, before: data(value, before, "record"))
    if isinstance(new, str) and (len(new.split(maxsplit=1)) > 1 or _json_in(new) is not None):
        return text(new, old).but(is_group=False)
    return Piece(new, old, noun)


def aligned(
    new: Sequence[Any], old: Sequence[Any], *identities: Callable[[Any], Hashable]
) -> Iterator[tuple[Any, Any]]:
    """Yield each item with its counterpart or `ABSENT`, matched by one identity after another."""
    if not (new and old and identities):
        yield from (*((ABSENT, each) for each in old), *((each, ABSENT) for each in new))
        return
    identity, *weaker = identities
    keys = [*map(identity, new)], [*map(identity, old)]
    for kind, start, end, old_start, old_end in SequenceMatcher(None, *keys).get_opcodes():
        own, others = new[start:end], old[old_start:old_end]
        yield from (
            zip(own, others, strict=True) if kind == "equal" else aligned(own, others, *weaker)
        )


def _any(_: object) -> None:
    """The identity by which items are paired in their order."""


def _partition(whole: str, unit: Unit) -> list[str]:
    """Split a text so that each part has the white space that follows it."""
    starts = [start for start, _ in segments(whole, unit)][1:]
    if unit is Unit.SENTENCE:
        edges = (at for switch in NO_THINKING.finditer(whole) for at in switch.span())
        starts = sorted({*starts, *(at for at in edges if whole[:at].strip())} - {len(whole)})
    return [whole[start:end] for start, end in pairwise([0, *starts, len(whole)])] if whole else []


def _runs_on(part: str) -> bool:
    return part[-1:].isascii() and bool(part[-1:].strip())


def _json_in(given: object) -> Any:
    found = _FENCED.fullmatch(given) if isinstance(given, str) else None
    with suppress(UnreadableError):
        if found and isinstance(value := decoded(found[2]), dict | list):
            dumps(value)  # which refuses what is nested too deeply
            return value
    return None
