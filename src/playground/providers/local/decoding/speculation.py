"""Gets a reply's logits in fewer passes, by reading guessed tokens along with the known one.

A guess never chooses a token. The sampler draws each from the model's own logits, as it would
without guesses. Where it draws the guess, the logits after that are already there.
"""

from collections import deque
from collections.abc import Generator
from typing import Any

from playground.core.events import Event
from playground.providers.local.constraints.constraint import Constraint
from playground.providers.local.decoding.guesses import Guess, Guesser
from playground.providers.local.decoding.kv_cache import MOST_ROWS, KVCache, KVCachePool, Step
from playground.providers.local.decoding.schema_guesses import SchemaGuesser
from playground.providers.local.interface import ChecksGuesses
from playground.sampling.sampler import Logits

_MOST_GUESSES = 63
_LEAST_GAIN, _CAUTION = 1.1, 0.25
"""The expected gain that is worth a try, and how much each lost step adds to that."""
_FORGIVEN = 0.02
"""The share of each step that may be lost to wrong guesses."""


class Speculator:
    def __init__(
        self,
        pool: KVCachePool,
        cache: KVCache,
        guesser: Guesser | None,
        constraint: Constraint | None,
    ) -> None:
        self.guessed = 0
        """How many of the reply's tokens had been guessed, and so needed no pass of their own."""
        self._pool, self.cache = pool, cache
        self._guesser, self._schema = guesser, None
        if guesser and constraint:
            self._schema = SchemaGuesser(constraint, lambda token: pool.backend.piece(token, False))
        self._ahead: deque[tuple[int, Logits]] = deque()
        """The guesses that have been read, each with the logits after it."""
        self._has_begun = False
        self._debt = 0.0
        """The steps that guessing has lost, less those that it has saved."""

    def logits_after(
        self, token: int, room: int, events: list[Event]
    ) -> Generator[Step, Any, Logits]:
        """Return the logits after the next token, which at most `room` more will need.

        If that takes a pass, `events` are sent first, and the list is emptied.
        """
        for guesser in (self._guesser, self._schema):
            if guesser and self._has_begun:
                guesser.accept(token)
        if self._ahead and self._ahead[0][0] == token:
            self.guessed, self._debt = self.guessed + 1, self._debt - 1
            return self._ahead.popleft()[1]
        if self._ahead:
            self.cache.take_back(len(self._ahead))
        # The first token waits for no guesses.
        guesses, self._has_begun = self._worth_checking(room) if self._has_begun else [], True
        unsent, events[:] = [*events], []
        rows: Logits = yield Step(self.cache, [token, *guesses], unsent)
        self._ahead = deque(zip(guesses, rows[1:], strict=True))
        first: Logits = rows[0]
        return first

    def _worth_checking(self, room: int) -> list[int]:
        """Return the guesses that give the most tokens for their time, if any are a clear gain.

        Nothing is timed, so that the same request is always read in the same passes.
        """
        backend, replies = self._pool.backend, 1 if self.cache.isolated else self._pool.batch_size
        if not self._guesser:
            return []
        assert isinstance(backend, ChecksGuesses)
        self._debt -= _FORGIVEN
        terms = backend.guess_terms(self.cache.sequence, replies)
        most = max(0, min(room, terms.most, _MOST_GUESSES, MOST_ROWS // self._pool.in_use - 1))
        copied = self._guesser.guesses(most)
        best, best_gain = list[Guess](), _LEAST_GAIN + max(0, self._debt) * _CAUTION
        # Forced text is only a few tokens long, so it pays only where any guess is cheap.
        schema = self._schema if most and terms.for_any < 1 else None
        for draft in schema.drafts(copied) if schema else [copied]:
            chance = tokens = 1.0
            for count, guess in enumerate(draft[:most], 1):
                chance *= guess.chance
                tokens += chance
                if (gain := tokens / (1 + terms.cost(count))) > best_gain:
                    best, best_gain = draft[:count], gain
        self._debt += terms.cost(len(best))
        return [guess.token for guess in best]
