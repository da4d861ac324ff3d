"""Where a cause may still be hiding, if the smallest request fails for a reason of its own.

A model that is left with one tool calls it, and one that is left with no document guesses. The
whole request may need a cause to outweigh what was cut, though the smallest needs none.
"""

from collections.abc import Sequence
from enum import IntEnum, auto
from math import ceil

from playground.runs.shrink.causes import causes_among, question_of
from playground.runs.shrink.pieces import Piece, Selection
from playground.runs.shrink.structure import PARAMETER, TOOL, Structure

_PARTS, _MOST_ALONE = 4, 32


class Change(IntEnum):
    """What the whole request does without some pieces. The higher, the likelier they are a cause.

    A model also stops if it lacks what any call needs, such as the sentence that gives its role.
    """

    NONE = auto()
    STOPS = auto()
    CALLS_ANOTHER = auto()


def suspects_among(
    structure: Structure, pinned: Sequence[Piece], kept: Sequence[Piece], is_of_calls: bool
) -> list[list[Piece]]:
    """Return groups of cut pieces. If the whole request works without one, that holds a cause."""
    left, question = Selection([*pinned, *kept]), question_of(structure)
    there = left.whole | left.opened
    cut = [each for each in structure.pieces if each not in there and each not in question]
    text = [each for each in cut if each.noun not in (TOOL, PARAMETER)]
    tools = [each for each in structure.tools.values() if each not in left.whole]
    definitions = [each for tool in tools for each in tool.pieces if each not in there]
    # Each of the two may hold a cause that is enough by itself.
    groups, broad = [], [text, definitions, [*text, *definitions]]
    if not kept:
        size = ceil(len(text) / _PARTS) or 1
        groups = [*broad, *(text[at : at + size] for at in range(0, len(text), size))]
        groups += _separating([*text, *definitions])
    elif is_of_calls and any(each.noun == TOOL for each in cut):
        is_asked_for = all(any(p in question for p in each.lineage) for each in kept)
        groups = broad if is_asked_for else [text, [*text, *definitions] if definitions else []]
    return [*filter(None, groups)]


def named_so_far(structure: Structure, kept: Sequence[Piece]) -> list[Piece]:
    """Return the causes that the smallest request points to, apart from the question."""
    question = question_of(structure)
    return [each for each in causes_among(kept, structure) if each not in question]


def _separating(pieces: Sequence[Piece]) -> list[list[Piece]]:
    """Return groups so that each piece is cut at least once while any given other one stays."""
    if len(pieces) <= _MOST_ALONE:
        return [[each] for each in pieces]
    return [
        [each for at, each in enumerate(pieces) if at >> bit & 1 == value]
        for bit in range((len(pieces) - 1).bit_length())
        for value in (0, 1)
    ]
