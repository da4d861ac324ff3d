"""Choosing the pieces that are pinned, and taking those that are left out of the whole request."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate

from playground.core.errors import UsageError
from playground.core.text import excerpt
from playground.runs.shrink.layout import text_of
from playground.runs.shrink.pieces import SENTENCE, WORD, Piece, Selection, Text
from playground.runs.shrink.record import Cause
from playground.runs.shrink.structure import DEFINITIONS, Structure, place_of

_LONGEST_QUESTION = 3
"""In sentences."""


def pinned_by(structure: Structure, text: str) -> list[Piece]:
    """Return the tool or the parameter of that name, or else the pieces that spell the text."""
    pieces = structure.pieces
    if named := [each for each in pieces if each.label in (text, f"tool {text}")]:
        return named
    texts = ["".join(text_of(each).casefold().split()) for each in pieces]
    ends, sought = [*accumulate(map(len, texts))], "".join(text.casefold().split())
    spans = (
        [each.span() for each in re.finditer(re.escape(sought), "".join(texts))] if sought else []
    )
    if not spans:
        raise UsageError(
            f'The request has no "{excerpt(text, 60)}" to keep. Quote some of its text.'
        )
    return [
        piece
        for piece, own, end in zip(pieces, texts, ends, strict=True)
        if any(first < end and end - len(own) < last for first, last in spans)
    ]


def question_of(structure: Structure) -> list[Piece]:
    """Return the user's last message or, if that is long, its last line or its last sentence."""
    said = structure.question
    start = max((at for at, each in enumerate(said[:-1], 1) if "\n" in each.new[-2:]), default=0)
    return next((own for own in (said, said[start:]) if len(own) <= _LONGEST_QUESTION), said[-1:])


def causes_among(kept: Sequence[Piece], structure: Structure) -> list[Piece]:
    """Return what to take out of the whole request for each kept piece, in the request's order."""
    causes = {_cause_of(piece, structure.is_difference) for piece in kept}
    outermost = [each for each in causes if causes.isdisjoint(each.lineage[:-1])]
    ways = {each for each in outermost if _only_leads_to(each, outermost)}
    return sorted(set(outermost) - ways or ways, key=_position)


def described(cause: Piece, is_difference: bool) -> Cause:
    return Cause("change" if is_difference else cause.noun, place_of(cause), text_of(cause))


def all_but(structure: Structure, causes: Collection[Piece]) -> list[Piece]:
    """Return the pieces of the whole request without some, and without those that need them."""
    gone, around = set(causes), {outer for each in causes for outer in each.lineage[:-1]}

    def left(pieces: Sequence[Piece]) -> Iterator[Piece]:
        for piece in pieces:
            if not gone.isdisjoint([piece, *Selection([piece]).opened]):
                continue
            if piece in around:
                yield from [piece.shell] * (not isinstance(piece, Text))
                yield from left(piece.pieces)
            else:
                yield piece

    return [*left(structure.pieces)]


def _cause_of(piece: Piece, is_difference: bool) -> Piece:
    """A few words stand for their sentence. An emptied sentence stands for whatever holds it."""
    if piece.is_shell and piece.parent:
        if piece.parent.noun == SENTENCE:
            return next(
                each for each in reversed(piece.lineage[:-2]) if each.label or not each.is_group
            )
        return piece.parent
    return piece.parent if piece.noun == WORD and piece.parent and not is_difference else piece


def _only_leads_to(piece: Piece, causes: Sequence[Piece]) -> bool:
    """Return whether a property is just the way to a cause in one of its schema's definitions."""
    if piece.noun != "property" or '"$ref"' not in json.dumps(piece.new):
        return False
    holders = (
        p for each in causes if each is not piece for p in each.lineage if p.key in DEFINITIONS
    )
    return any(holder.parent in piece.lineage for holder in holders)


def _position(piece: Piece) -> list[int]:
    return [each.parent.slots.index(each) for each in piece.lineage if each.parent]
