"""A request as one text, marked with what is kept of it and what is cut."""

import json
from collections.abc import Collection, Iterator
from itertools import groupby
from typing import Any

from playground.core.text import excerpt
from playground.runs.shrink.pieces import ABSENT, TEXT, Encoded, Object, Piece, Selection, Text
from playground.runs.shrink.record import Mark, Shrink, Stretch
from playground.runs.shrink.structure import TOOL, Structure
from playground.wire.body import parse_body

_LONGEST_ATOM = 300
_NOT_SHOWN = ("type", "id", "call_id", "tool_call_id", "tool_use_id", "status", "role", "model")
_FIRST = ("system", "instructions")
_NOT_NAMED = ("", "content", "text", "output", "arguments", "input", "name", "description")


class _Layout:
    def __init__(self, kept: Collection[Piece], pinned: Collection[Piece]) -> None:
        self._selection = Selection([*kept, *pinned])
        self._marks = dict.fromkeys(kept, Mark.KEPT) | dict.fromkeys(pinned, Mark.PINNED)

    def walk(self, piece: Piece, given: Mark | None, as_json: bool) -> Iterator[Stretch]:
        """`given` is the mark of a piece that holds this one, and that is all kept or all cut."""
        given = given or self._marks.get(piece)
        is_open = piece in self._selection.opened
        is_there = is_open or piece.is_fixed or (piece.is_required and piece.old is ABSENT)
        is_there |= piece.old is not ABSENT and bool(piece.slots) and piece.is_group
        frame = given or self._marks.get(piece.shell) or (Mark.FRAME if is_there else Mark.CUT)
        given = given or (None if is_there else Mark.CUT)
        wrapped = [*self._wrapped(piece, given)] if piece.is_wrapping else []
        if piece.label and not (wrapped and wrapped[0].text == "\n"):  # as a message of only calls
            yield from (Stretch("\n", Mark.FRAME), Stretch(f"{piece.label}: ", frame))
        if piece.is_wrapping and piece.slots:
            yield from wrapped
        elif not (piece.slots and (is_open or (piece.is_group and piece.old is not ABSENT))):
            yield Stretch(_spelt(piece, as_json), frame)
        elif isinstance(piece, Text | Encoded):
            is_encoded = isinstance(piece, Encoded)
            yield from (s for each in piece.slots for s in self.walk(each, given, is_encoded))
        else:
            opening, closing = "{}" if isinstance(piece, Object) else "[]"
            yield Stretch(opening, frame)
            for at, each in enumerate(piece.slots):
                inner = [*self.walk(each, given, True)]
                yield Stretch(", " * bool(at) + f'"{each.key}": ' * bool(each.key), inner[0].mark)
                yield from inner
            yield Stretch(closing, frame)

    def _wrapped(self, piece: Piece, given: Mark | None) -> Iterator[Stretch]:
        """Yield what a model reads of a protocol's object, without its brackets and its ids."""
        shown = sorted(filter(_is_shown, piece.slots), key=lambda each: each.key not in _FIRST)
        for at, each in enumerate(shown):
            inner = [*self.walk(each, given, not isinstance(each.new, str))]
            if inner and inner[0].text != "\n":
                is_named = each.key not in _NOT_NAMED and not each.is_wrapping
                yield Stretch(" " * bool(at) + f"{each.key}: " * is_named, inner[0].mark)
            yield from inner


def lay_out(root: Piece, kept: Collection[Piece], pinned: Collection[Piece]) -> list[Stretch]:
    stretches = [each for each in _Layout(kept, pinned).walk(root, None, False) if each.text]
    return [
        Stretch("".join(each.text for each in run), mark)
        for mark, run in groupby(stretches[1:], lambda each: each.mark)
    ]


def what_is_left(shrink: Shrink) -> list[Stretch]:
    """Return the smallest request alone, as it is sent."""
    structure = Structure(parse_body(json.loads(shrink.request), shrink.api), None, ())
    return lay_out(structure.root, structure.pieces, ())


def text_of(piece: Piece) -> str:
    """Return a piece on one line, as it is shown."""
    shown = "".join(each.text for each in _Layout([], []).walk(piece, None, False))
    named = f"{piece.key}: " * bool(piece.key and not piece.label and piece.noun != TEXT)
    return named + shown.strip().removeprefix(f"{piece.label}:" * bool(piece.label)).strip()


def _is_shown(piece: Piece) -> bool:
    is_in_label = piece.key == "name" and any(each.noun == TOOL for each in piece.lineage)
    is_plumbing = piece.key in _NOT_SHOWN or is_in_label or piece.new in (None, "", [])
    is_of_request = len(piece.lineage) == 2
    return bool(piece.label) or not (piece.is_fixed and (is_plumbing or is_of_request))


def _spelt(piece: Piece, as_json: bool) -> str:
    def spell(value: Any) -> str:
        if value is ABSENT:
            return "nothing"
        is_plain = isinstance(value, str) and not as_json
        text = value if is_plain else json.dumps(value, ensure_ascii=False)
        is_opaque = not piece.slots and (not is_plain or piece.noun == "image")
        return excerpt(text, _LONGEST_ATOM) if is_opaque else text

    new = spell(piece.new)
    if piece.is_fixed or piece.old is ABSENT:
        return new
    return f"[{spell(piece.old).strip()} → {new.strip()}]" + new[len(new.rstrip()) :]
