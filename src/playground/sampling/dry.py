"""DRY ("don't repeat yourself"): a penalty on each token that would extend a repeated sequence."""

import math
from array import array
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from playground.core.params import NO_BREAKERS, Params

# llama.cpp's defaults.
BASE, ALLOWED_LENGTH, WHOLE_CONTEXT = 1.75, 2, -1
BREAKERS = ("\n", ":", '"', "*")
DEFAULTS = {
    "dry_multiplier": 0,
    "dry_base": BASE,
    "dry_allowed_length": ALLOWED_LENGTH,
    "dry_penalty_last_n": WHOLE_CONTEXT,
}

# More would overflow float32, and leave no token where a schema allows only a repeat.
_MOST_PENALTY = 1e30
_FLAT_BASE = 1.000001


class RepeatPenalty:
    """Follows a text's tokens, and says how much to take from the logit of each next one.

    A token that would extend a repeat of n tokens loses multiplier × base^(n − allowed length). No
    repeat reaches back across a breaker, and a token that holds a breaker loses nothing.
    """

    def __init__(self, params: Params, piece: Callable[[int], bytes]) -> None:
        """`piece` gives a token's bytes, in which breakers are found."""
        self._piece = piece
        self._multiplier = params["dry_multiplier"]
        self._base = params.get("dry_base", BASE)
        self._allowed = params.get("dry_allowed_length", ALLOWED_LENGTH)
        self._range = params.get("dry_penalty_last_n", WHOLE_CONTEXT)
        breakers = tuple(params.get("dry_sequence_breakers", BREAKERS))
        self._breakers = [] if breakers == NO_BREAKERS else [each.encode() for each in breakers]
        growth = _MOST_PENALTY / max(1, self._multiplier)
        steps = math.log(growth, self._base) if self._base > _FLAT_BASE else 0
        self._longest = self._allowed + int(steps)
        """A longer repeat is penalised no more than this, so none is traced further back."""
        self.history = array("i")
        self._traced = 0
        self._lengths = np.zeros(1, np.int32)
        """For each place, how many tokens before it are the same as the last ones traced."""
        self._exempt: dict[int, bool] = {}

    def extend(self, tokens: Iterable[int]) -> None:
        self.history.extend(tokens)

    def apply(self, logits: NDArray[np.float32]) -> None:
        """Subtract the penalties from `logits`, in place."""
        history = np.array(self.history, np.int32)
        self._trace(history)
        first = 0 if self._range < 0 else max(0, len(history) - self._range)
        places = first + 1 + np.flatnonzero(self._lengths[first + 1 : -1] >= self._allowed)
        lengths = np.minimum(self._lengths[places], np.minimum(places - first, self._longest))
        # A prompt can hold ids that the model never writes.
        counted = (lengths >= self._allowed) & (history[places] < len(logits))
        longest = np.full(len(logits), -1)
        np.maximum.at(longest, history[places[counted]], lengths[counted].astype(longest.dtype))
        tokens = [token for token in np.flatnonzero(longest >= 0).tolist() if self._counts(token)]
        logits[tokens] -= self._multiplier * float(self._base) ** (longest[tokens] - self._allowed)

    def _trace(self, history: NDArray[np.int32]) -> None:
        """Bring the lengths up to date, with one pass over the history for each new token."""
        if self._traced < (start := len(history) - self._longest):
            self._traced, self._lengths = start, np.zeros(start + 1, np.int32)
        for at in range(self._traced, len(history)):
            lengths = np.zeros(at + 2, np.int32)
            if not self._ends_a_breaker(at):
                earlier = np.flatnonzero(history[:at] == history[at])
                lengths[earlier + 1] = self._lengths[earlier] + 1
            self._lengths = lengths
        self._traced = len(history)

    def _ends_a_breaker(self, at: int) -> bool:
        reach = max(map(len, self._breakers), default=1) - 1
        before = b"".join(map(self._piece, self.history[max(0, at - reach) : at]))
        text = before + self._piece(self.history[at])
        return any(each in text[max(0, len(before) - len(each) + 1) :] for each in self._breakers)

    def _counts(self, token: int) -> bool:
        if token not in self._exempt:
            self._exempt[token] = any(each in self._piece(token) for each in self._breakers)
        return not self._exempt[token]
