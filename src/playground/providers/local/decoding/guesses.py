"""Guesses how a reply goes on, from texts that it may be repeating."""

from collections.abc import Sequence
from itertools import cycle, islice, takewhile
from typing import NamedTuple

import numpy as np

from playground.providers.local.decoding.earlier_replies import Recalled

_END = -1
_SAME_REQUEST, _LIKELIEST_REPLY = 24, 6
"""What a reply that begins like an earlier one counts as, in right guesses."""
_BACK, _AHEAD = 2, 24
"""Where a reply may rejoin a text, in tokens from the place at which it left that."""
_MOST_CARRIED = 16
_LONGEST_SOURCE = 16_384


class Guess(NamedTuple):
    token: int
    chance: float
    """How likely it is to be right, if the guesses before it are."""


class Guesser:
    """Aligns a growing reply with earlier replies, with its prompt, and with its own start.

    Each place in those texts has a score: the number of tokens before it that match the reply's
    end. Where the reply leaves a text, a third of the score is carried to the places nearby, so
    that one matching token there is enough to find the way back.
    """

    def __init__(
        self, prompt: Sequence[int], earlier: Sequence[Recalled], begun: Sequence[int] = ()
    ) -> None:
        text, starts = list[int](), {}
        for rank, (ids, is_same_request) in enumerate(earlier):
            starts[len(text)] = (
                _SAME_REQUEST if is_same_request else 0 if rank else _LIKELIEST_REPLY
            )
            text += [*ids[:_LONGEST_SOURCE], _END]
        text += [*prompt[-_LONGEST_SOURCE:], _END]
        self._length = len(text)
        self._text = np.array([*text, _END], np.int32)
        self._scores, self._carried = np.zeros((2, len(self._text)), np.float32)
        self._scores[[*starts]] = [*starts.values()]
        self._best = 0
        for token in begun:
            self.accept(token)

    def accept(self, token: int) -> None:
        """Move past the reply's next token."""
        if self._length + 2 > len(self._text):
            self._text = np.pad(self._text, (0, 256), constant_values=_END)
            self._scores, self._carried = (
                np.pad(x, (0, 256)) for x in (self._scores, self._carried)
            )
        best, score = self._best, self._scores[self._best]
        if self._text[best] != token and score >= 2:
            self._carried /= 2
            self._carried[max(0, best - _BACK) : best + _AHEAD] = min(score / 3, _MOST_CARRIED)
        found = np.flatnonzero(self._text == token)
        scores = np.maximum(self._scores[found], self._carried[found]) + 1
        self._text[self._length], self._length = token, self._length + 1
        scores[self._text[found + 1] == _END] = 0
        self._scores.fill(0)
        self._scores[found + 1] = scores
        self._best = int(found[scores.argmax()]) + 1 if len(found) else 0

    def guesses(self, most: int) -> list[Guess]:
        score, ahead = float(self._scores[self._best]), self._text[self._best : self._length]
        # A reply that is repeating its own end will reach the guesses themselves.
        tokens = takewhile(_END.__ne__, islice(cycle(ahead[:most].tolist()), most if score else 0))
        return [Guess(token, _chance(score + at)) for at, token in enumerate(tokens)]


def _chance(score: float) -> float:
    """Return the chance of one more match: 9% after one, 53% after four and 93% after sixteen."""
    odds: float = score**1.75 / 10
    return odds / (odds + 1)
