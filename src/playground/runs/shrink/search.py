"""Finding the pieces that a behaviour needs, from coarse to fine, by bisection."""

from collections.abc import Sequence
from typing import Protocol

from playground.core.text import shared_length
from playground.runs.shrink.evidence import side_by_side
from playground.runs.shrink.pieces import SENTENCE, Piece, Selection

_WORTH_A_GUESS = 8
# A cut may miss the middle by this share of the range, to fall between two turns or paragraphs.
_LEEWAY = 0.08


class Oracle(Protocol):
    async def shows(self, kept: Sequence[Piece], is_final: bool = False) -> bool:
        """Return whether the request that has these pieces shows the behaviour."""

    async def check_steady(self, kept: Sequence[Piece]) -> None: ...

    def keep(self, kept: Sequence[Piece]) -> None:
        """Take note of a smaller request that shows it."""


class Search:
    """It holds no outcomes itself, so it can simply be run again once the oracle knows more."""

    def __init__(self, oracle: Oracle, splits_sentences: bool) -> None:
        self._oracle, self._splits_sentences = oracle, splits_sentences

    async def run(self, pieces: Sequence[Piece], guesses: Sequence[int]) -> list[Piece]:
        """Return pieces of which none can go. `guesses` are starts of the list to try first."""
        kept, whole = await self._needed(pieces, [], guesses), set[Piece]()
        if len(kept) > 1:  # a real model may need less now than it did on the way here
            kept = await self._without_spare(kept, False)
        kept = await self._weakened(kept)
        while coarse := [each for each in kept if each not in whole and self._can_split(each)]:
            piece = min(coarse, key=lambda each: each.noun == SENTENCE)
            others = [each for each in kept if each is not piece]
            found = await self._needed(piece.pieces, [*others, piece.shell], sentence=piece)
            whole |= {piece}
            self._oracle.keep(kept := [*others, *(found or [piece.shell])])
        return await self._without_spare(kept, True)

    def _can_split(self, piece: Piece) -> bool:
        return bool(piece.pieces) and (self._splits_sentences or piece.noun != SENTENCE)

    async def _needed(
        self,
        pieces: Sequence[Piece],
        context: list[Piece],
        guesses: Sequence[int] = (),
        sentence: Piece | None = None,
    ) -> list[Piece]:
        """Return those of some pieces that are needed beside the context, which shows it with all.

        The shortest start of the list that shows the behaviour ends in a piece that is needed.
        """
        found: list[Piece] = []
        left, is_dense = [*pieces], False
        while left:
            last = len(left) - 1
            guesses = [last] if is_dense else [0, last > _WORTH_A_GUESS, last] if found else guesses
            length = await self._shortest(left, [*context, *found], guesses)
            if not length:
                break
            is_last = length == len(left)
            if sentence and is_last and not found and await self._is_phrase(sentence, context):
                return [sentence]
            if found and not is_last:
                await self._oracle.check_steady([*context, *found, *left[:length]])
            is_dense = is_last and bool(found)
            found.append(left[length - 1])
            del left[length - 1 :]
        return found[::-1]

    async def _shortest(
        self, pieces: list[Piece], context: list[Piece], guesses: Sequence[int]
    ) -> int:
        low, high = 0, len(pieces)
        while low < high:
            length = next((n for n in guesses if low <= n < high), _middle(pieces, low, high))
            if await self._try([*context, *pieces[:length]]):
                high = length
            else:
                low = length + 1
        return high

    async def _is_phrase(self, piece: Piece, context: list[Piece]) -> bool:
        """Return whether a sentence that needs its last word needs its first too."""
        is_sentence = piece.noun == SENTENCE and len(piece.pieces) == len(piece.slots) > 2
        return is_sentence and not await self._oracle.shows([*context, *piece.pieces[1:]])

    async def _without_spare(self, kept: list[Piece], is_final: bool) -> list[Piece]:
        """Take out each piece that can go alone, until none can."""
        while True:
            rests = [[each for each in kept if each is not piece] for piece in kept]
            is_firm = is_final and len(kept) > 1
            shown = await side_by_side(self._oracle.shows(rest, is_firm) for rest in rests)
            if not any(shown):
                return kept
            needed = [piece for piece, is_spare in zip(kept, shown, strict=True) if not is_spare]
            kept = needed if await self._oracle.shows(needed) else rests[shown.index(True)]
            self._oracle.keep(kept)

    async def _weakened(self, kept: list[Piece]) -> list[Piece]:
        """Put in a piece's place what it only brought along, if that is enough: a call's tool."""
        for piece in [*kept]:
            brought = Selection([piece]).opened - set(piece.lineage)
            for other in sorted(brought, key=lambda each: each.label):
                is_one_way = other.label and piece not in Selection([other]).opened
                rest = [each for each in kept if each is not piece]
                if is_one_way and not other.is_group and await self._try([*rest, other.shell]):
                    kept = [*rest, other.shell]
                    break
        return kept

    async def _try(self, kept: list[Piece]) -> bool:
        if is_shown := await self._oracle.shows(kept):
            self._oracle.keep(kept)
        return is_shown


def _middle(pieces: Sequence[Piece], low: int, high: int) -> int:
    """Return the length near the middle of a range that ends at the coarsest boundary."""
    middle, leeway = (low + high) // 2, int((high - low) * _LEEWAY)
    if not leeway:
        return middle

    def fineness(at: int) -> tuple[int, int]:
        return shared_length(pieces[at - 1].lineage, pieces[at].lineage), abs(at - middle)

    return min(range(middle - leeway, middle + leeway + 1), key=fineness)
