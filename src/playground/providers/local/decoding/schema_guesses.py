"""Guesses the text that a schema forces, such as JSON's keys, and the punctuation before it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from playground.providers.local.constraints.constraint import Constraint
from playground.providers.local.decoding.guesses import Guess

_FORCED = 0.95
"""The chance of a token that spells forced text. The model can still split that text otherwise."""
_SAME_LAYOUT = 0.9
_MOST_SEPARATORS, _LONGEST_SEPARATOR = 6, 8


@dataclass
class _Record:
    right: int = 1
    tried: int = 2


class SchemaGuesser:
    """A key is forced only after its opening quote, since the model chooses the white space.

    So the runs of punctuation that this reply has used are tried as ways to the next forced text.
    """

    def __init__(self, constraint: Constraint, piece: Callable[[int], bytes]) -> None:
        self._constraint, self._piece = constraint, piece
        self._separators: dict[tuple[int, ...], _Record] = {}
        self._run: tuple[int, ...] = ()
        self._offered: list[tuple[int, ...]] = []

    def accept(self, token: int) -> None:
        for separator in self._offered:
            self._separators[separator].tried += 1
            self._separators[separator].right += separator[0] == token
        self._offered = []
        if not any(map(str.isalnum, self._piece(token).decode(errors="replace"))):
            self._run = (*self._run, token)[-_LONGEST_SEPARATOR:]
        elif self._run:
            self._separators[self._run] = self._separators.pop(self._run, _Record())
            self._run = ()
            if len(self._separators) > _MOST_SEPARATORS:
                del self._separators[next(iter(self._separators))]

    def drafts(self, copied: list[Guess]) -> Iterator[list[Guess]]:
        """Yield the likely ways to go on, among them `copied` as far as the schema allows it."""
        count, forced = self._constraint.look_ahead([guess.token for guess in copied])
        yield self._extended(copied[:count], forced)
        if count and (forced := self._constraint.look_ahead(())[1]):
            yield self._extended([], forced)
        begun = len(self._run)
        ways = [each for each in self._separators if each[:begun] == self._run and each[begun:]]
        for separator in ways:
            count, forced = self._constraint.look_ahead(rest := separator[begun:])
            if count == len(rest) and forced:
                draft = [Guess(token, _SAME_LAYOUT) for token in rest]
                if not begun:
                    record = self._separators[separator]
                    draft[0] = Guess(rest[0], record.right / record.tried)
                    self._offered.append(separator)
                yield self._extended(draft, forced)

    def _extended(self, draft: list[Guess], forced: list[int]) -> list[Guess]:
        """Add forced tokens. The last is often just the start of a separator, as " is of ":."""
        if not forced:
            return draft
        *whole, last = forced
        draft, ending = [*draft, *(Guess(token, _FORCED) for token in whole)], [last]
        before = [guess.token for guess in draft]
        for separator in self._separators:
            if self._piece(separator[0]).startswith(self._piece(last)):
                count = self._constraint.look_ahead([*before, *separator])[0] - len(before)
                ending = [*separator[:count]] if count >= len(ending) else ending
        return [*draft, *(Guess(token, _SAME_LAYOUT) for token in ending)]
