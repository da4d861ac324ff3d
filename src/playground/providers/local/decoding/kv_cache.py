"""Keeping what a model has read, so that a branch or a follow-up need not read it again."""

from bisect import bisect_left
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol, runtime_checkable

from playground.analysis.sampling import Logits
from playground.core.events import Event
from playground.core.text import shared_length
from playground.providers.local.decoding.backend import Backend, Prompt, SequenceState
from playground.providers.local.decoding.prefix_tree import PrefixTree, ReadsTrees

# Reading in other portions rounds differently, which a quantised model shows. So a short prompt
# is read the same way whatever ran before it, and a seed repeats its reply.
_LEAST_WORTH_REUSING = 128
# Reading so many tokens again costs less than a pass of its own.
_MOST_REREAD = 16
MOST_ROWS = 256
"""The most rows of logits to hold at once. Each is a whole vocabulary of floats."""


@runtime_checkable
class WholeReader(Protocol):
    """A `SequenceState` whose logits can depend on how its text is cut into chunks."""

    @property
    def sees_ahead(self) -> bool:
        """Whether one pass would show each position the tokens after it."""

    def can_read_in_chunks(self, length: int) -> bool:
        """Return whether chunks give the logits of one pass, for a text of `length` in all."""

    def read_whole(
        self, ids: Sequence[int], after: Sequence[int], abandoned: Callable[[], bool], rows: int
    ) -> Iterator[Logits]:
        """Read `ids`, and give their logits, at most `rows` at a time. `after` ends the text."""


@runtime_checkable
class Rests(Protocol):
    """A `SequenceState` that takes up room which others could use."""

    def rest(self) -> None:
        """Note that it is not needed until it is next rewound."""


class KVCache:
    """A backend's state for one sequence, with the token ids that it holds."""

    def __init__(self, sequence: SequenceState, chunk_size: int) -> None:
        self.sequence = sequence
        self.ids: list[int] = []
        self.whole = True
        """Whether every layer holds the same tokens, which is not so after a pass broke off."""
        self.batched = False
        """Whether any of what it holds was read beside other texts."""
        self.fed = 0
        """Where the last chunk that it read ends. Less of that chunk would round differently."""
        self.abandoned: Callable[[], bool] = lambda: False
        self._chunk_size = chunk_size

    @property
    def sees_ahead(self) -> bool:
        return isinstance(self.sequence, WholeReader) and self.sequence.sees_ahead

    def catch_up(self, ids: Sequence[int]) -> Generator[list[Event], object, None]:
        """Read the rest of `ids`, giving other replies their turn between chunks."""
        while len(self.ids) < len(ids):
            self.read_chunk(ids)
            yield []

    def read_chunk(self, ids: Sequence[int]) -> None:
        self.feed(ids[len(self.ids) : len(self.ids) + self._chunk_size], every=False)

    def rows(self, ids: Sequence[int], after: Sequence[int] = ()) -> Iterator[Logits]:
        """Read `ids`, and give the logits after each, a bounded number at a time.

        `after` is the end of a finished text. It is not kept, but a model can depend on its length.
        """
        size, sequence = min(self._chunk_size, MOST_ROWS), self.sequence
        length = len(self.ids) + len(ids) + len(after)
        if ids and isinstance(sequence, WholeReader) and not sequence.can_read_in_chunks(length):
            self.whole = False
            yield from sequence.read_whole(ids, after, self.abandoned, size)
            self.ids += ids
            self.whole = True
            return
        for start in range(0, len(ids), size):
            yield self.feed(ids[start : start + size], every=True)

    def feed(self, ids: Sequence[int], every: bool) -> Logits:
        self.whole = False
        logits = self.sequence.feed(ids, self.abandoned, every)
        self.ids += ids
        self.whole, self.fed = True, len(self.ids)
        return logits


class Step(NamedTuple):
    """A request for the logits after one more token. Those of one round run as a batch."""

    cache: KVCache
    token: int
    events: list[Event]


class KVCachePool:
    """Keeps idle caches for reuse: no more than were once in use together, so no extra memory."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._idle: list[KVCache] = []
        self._lent: set[KVCache] = set()
        self._reading: dict[KVCache, Sequence[int]] = {}
        """The caches that have a prompt to read, each with that prompt."""

    @contextmanager
    def lend(
        self,
        prompt: Prompt,
        ids: Sequence[int],
        abandoned: Callable[[], bool],
        reuses_any: bool = False,
    ) -> Iterator[KVCache]:
        """Lend a cache that holds a prefix of `ids`, which may be empty, and nothing else."""
        reused = self._reuse(ids, 0 if reuses_any else _LEAST_WORTH_REUSING)
        cache = reused or KVCache(self.backend.open(prompt), self.backend.chunk_size)
        cache.abandoned = abandoned
        self._lent.add(cache)
        for each in self._lent:  # even in turn, their places in llama.cpp's context interleave
            each.batched |= len(self._lent) > 1 and isinstance(each.sequence, Rests)
        try:
            yield cache
        finally:
            self._lent.remove(cache)
            if cache.whole:
                self._idle.append(cache)
                if isinstance(cache.sequence, Rests):
                    cache.sequence.rest()
            else:
                cache.sequence.close()

    def most_held(self, ids: Sequence[int]) -> int:
        """Return the length of the longest start of `ids` that an idle cache holds."""
        return max((shared_length(cache.ids, ids) for cache in self._idle), default=0)

    def read(self, cache: KVCache, ids: Sequence[int]) -> Generator[list[Event], object, None]:
        """Catch up with a prompt. Prompts that wait at the same time share their passes."""
        self._reading[cache] = ids
        try:
            yield []  # so that the others of this round can join
            while len(cache.ids) < len(ids):
                if not self._read_with_others(cache):
                    cache.read_chunk(ids)
                yield []
        finally:
            del self._reading[cache]

    def step(self, steps: Sequence[Step]) -> list[Logits]:
        for step in steps:
            step.cache.whole = False
        logits = self.backend.step([s.cache.sequence for s in steps], [s.token for s in steps])
        for step in steps:
            step.cache.ids.append(step.token)
            step.cache.whole = True
            step.cache.batched |= len(steps) > 1
        return logits

    def _read_with_others(self, own: KVCache) -> bool:
        """Read on in the prompts that begin with what `own` holds, if there are several."""
        backend = self.backend
        shared = {
            cache: length
            for cache, ids in self._reading.items()
            if (length := shared_length(own.ids, ids)) < len(ids) > len(cache.ids)
            and length >= max(len(own.ids), len(cache.ids)) - _MOST_REREAD
        }
        if len(shared) < 2 or not isinstance(backend, ReadsTrees):
            return False
        if not backend.can_branch(max(len(self._reading[cache]) for cache in shared)):
            return False
        tree, size = PrefixTree(own.ids[: min(shared.values())]), backend.pass_size
        reached: dict[KVCache, list[int]] = {}
        for cache in sorted(shared, key=lambda cache: list(self._reading[cache])):
            path = tree.add(self._reading[cache])
            if (length := bisect_left(path, size)) > len(cache.ids):
                reached[cache] = path[:length]
        ends = {cache.sequence: path[-1] for cache, path in reached.items()}
        backend.read_tree(own.sequence, tree.nodes[:size], (), ends, own.abandoned)
        for cache, path in reached.items():
            cache.ids, cache.batched = list(self._reading[cache][: len(path)]), True
        return True

    def _reuse(self, ids: Sequence[int], least: int) -> KVCache | None:
        if not self._idle:
            return None
        shared = [shared_length(cache.ids, ids) for cache in self._idle]
        length = max(shared)
        best = self._idle[shared.index(length)]
        rounded = self.backend.rounds_by_batch and (best.batched or length < best.fed)
        if length < (least if rounded else min(len(ids), least)):
            length = 0
        cache = self._idle.pop(shared.index(length) if length else 0)
        if not cache.sequence.rewind(length):
            cache.sequence.close()
            return None
        del cache.ids[length:]
        cache.batched &= length > 0
        cache.fed = min(cache.fed, length)
        return cache
