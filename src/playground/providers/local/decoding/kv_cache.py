"""Reuses KV caches, so that a branch or a follow-up need not read its prompt again."""

from bisect import bisect_left
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from typing import NamedTuple, Protocol, runtime_checkable

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Event
from playground.core.text import shared_length
from playground.providers.local.decoding.earlier_replies import EarlierReplies
from playground.providers.local.interface import (
    Backend,
    PrefixTree,
    Prompt,
    ReadsTrees,
    SequenceState,
    never,
)
from playground.sampling.sampler import Logits

# Different chunks round differently, which shows in a quantised model. So a short prompt
# is read the same way whatever ran before it.
_LEAST_WORTH_REUSING = 128
# Reading this many tokens again costs less than a separate pass.
_MOST_REREAD = 16
# Each has a llama.cpp context of its own. They take turns, so more would be no quicker.
_MOST_ISOLATED = 4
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
class Parkable(Protocol):
    """A `SequenceState` that can give up its room in a shared cache while it is idle."""

    def rest(self) -> None:
        """Note that it is not needed until it is next rewound."""


class Sharing(Enum):
    """How far other requests, past and present, may affect the rounding of a request's logits."""

    BATCHED = auto()
    """It joins batches, and reuses what others have read."""
    ISOLATED = auto()
    """It joins no batch, but reuses all that an isolated request has read or written."""
    EXACT = auto()
    """It joins no batch, and reuses only chunks that it would have read in exactly the same way."""


class KVCache:
    """A backend's state for one sequence, with the token ids that it holds."""

    def __init__(self, sequence: SequenceState, chunk_size: int, isolated: bool) -> None:
        self.sequence = sequence
        self.isolated = isolated
        self.exact = 0
        """The length of the prompt that it read in whole chunks from the start, if it did."""
        self.common: Sequence[int] = ()
        """The start that its prompt shares with others. A chunk ends there, for them to reuse."""
        self.ids: list[int] = []
        self.variant: tuple[bytes, ...] = ()
        """The images that some of those ids stand for, and how it was steered."""
        self.whole = True
        """Whether every layer holds the same tokens. This is False after an interrupted pass."""
        self.batched = False
        """Whether any of what it holds was read beside other texts."""
        self.fed = 0
        """Where the last chunk ended. Reusing only part of that chunk would round differently."""
        self.abandoned: Callable[[], bool] = never
        self._chunk_size = chunk_size

    @property
    def sees_ahead(self) -> bool:
        return isinstance(self.sequence, WholeReader) and self.sequence.sees_ahead

    @property
    def cut(self) -> int:
        return len(self.common)

    def exactly_held(self, ids: Sequence[int], cut: int) -> int:
        """Return how much of a prompt it holds exactly as a new cache with that cut would."""
        length = min(shared_length(self.ids, ids), self.exact)
        if cut != self.cut:
            length = min(filter(None, [cut, self.cut, length])) if length else 0
            return length - length % self._chunk_size
        if length == self.exact == len(ids):
            return length
        return length - (length - cut if length >= cut else length) % self._chunk_size

    def catch_up(self, ids: Sequence[int]) -> Generator[list[Event], object, None]:
        """Read the rest of `ids`, giving other replies their turn between chunks."""
        while len(self.ids) < len(ids):
            self.read_chunk(ids)
            yield []

    def read_chunk(self, ids: Sequence[int]) -> None:
        start, end = len(self.ids), len(self.ids) + self._chunk_size
        self.feed(ids[start : self.cut if start < self.cut < end else end], every=False)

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

    def take_back(self, count: int) -> None:
        """Forget the last tokens, which were wrong guesses."""
        self.whole = False
        if not self.sequence.rewind(len(self.ids) - count):
            raise ModelError(
                ErrorKind.LOCAL_MODEL,
                "The model's cache could not take back a wrong guess.",
                "Set speculate = false for its provider.",
            )
        del self.ids[-count:]
        self.whole = True

    def feed(self, ids: Sequence[int], every: bool) -> Logits:
        self.whole = False
        logits = self.sequence.feed(ids, self.abandoned, every)
        self.ids += ids
        self.whole, self.fed = True, len(self.ids)
        return logits


class Step(NamedTuple):
    """A request for the logits after one more token, and after each guess at what follows it.

    Those of one round run as a batch.
    """

    cache: KVCache
    tokens: Sequence[int]
    events: list[Event]


class KVCachePool:
    """Keeps idle caches for reuse. It keeps no more than were in use at once, to bound memory."""

    def __init__(self, backend: Backend, speculates: bool = True) -> None:
        self.backend = backend
        self.earlier = EarlierReplies() if speculates else None
        """What the model has written, from which later replies are guessed."""
        self.batch_size = 1
        """How many replies shared the latest step."""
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
        sharing: Sharing = Sharing.BATCHED,
        common: Sequence[int] = (),
    ) -> Iterator[KVCache]:
        """Lend a cache that holds a prefix of `ids`, which may be empty, and nothing else.

        `common` is a start of them that many other prompts have too.
        """
        backend, isolated = self.backend, sharing is not Sharing.BATCHED
        least = 0 if reuses_any else min(len(common) or _LEAST_WORTH_REUSING, _LEAST_WORTH_REUSING)
        common = common if sharing is Sharing.EXACT else ()
        reused = self._reuse(ids, least, sharing, len(common), prompt.variant)
        cache = reused or KVCache(backend.open(prompt, isolated), backend.chunk_size, isolated)
        cache.abandoned, cache.common, cache.variant = abandoned, common, prompt.variant
        self._lent.add(cache)
        together = [each for each in self._lent if not (each.isolated or each.variant)]
        for each in together:  # even in turn, their places in llama.cpp's context interleave
            each.batched |= len(together) > 1 and isinstance(each.sequence, Parkable)
        try:
            yield cache
        finally:
            self._lent.remove(cache)
            if cache.exact and backend.window and len(cache.ids) >= backend.window:
                cache.exact = 0
            if cache.whole:
                self._idle.append(cache)
                if isinstance(cache.sequence, Parkable):
                    cache.sequence.rest()
            else:
                cache.sequence.close()

    @property
    def in_use(self) -> int:
        return len(self._lent)

    def has_room(self, sharing: Sharing, common: Sequence[int]) -> bool:
        """Return whether a cache can be lent now, or else the request has to wait its turn.

        It waits for any cache that has its `common` start, rather than read that again.
        """
        if sharing is Sharing.BATCHED:
            return True
        if common and any(cache.common == common for cache in self._lent):
            return False
        is_full = sum(cache.isolated for cache in self._lent) >= _MOST_ISOLATED
        return not (is_full and self.backend.rounds_by_batch)

    def most_held(self, ids: Sequence[int]) -> int:
        """Return the length of the longest start of `ids` that an idle cache holds."""
        plain = (each for each in self._idle if not (each.isolated or each.variant))
        return max((shared_length(each.ids, ids) for each in plain), default=0)

    def read(
        self, cache: KVCache, ids: Sequence[int], sharing: Sharing
    ) -> Generator[list[Event], object, None]:
        """Read the rest of a prompt. Batched prompts that wait together share their passes."""
        if cache.isolated or cache.variant:
            for nothing in cache.catch_up(ids):
                cache.exact = len(cache.ids) if sharing is Sharing.EXACT else cache.exact
                yield nothing
            return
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
        self.batch_size = max(1, sum(not step.cache.isolated for step in steps))
        for step in steps:
            step.cache.whole = False
        logits = self.backend.step([s.cache.sequence for s in steps], [s.tokens for s in steps])
        for step in steps:
            step.cache.ids += step.tokens
            step.cache.whole = True
            step.cache.batched |= len(steps) > 1 and not step.cache.isolated
        return logits

    def _read_with_others(self, own: KVCache) -> bool:
        """Read a chunk of the waiting prompts that share `own`'s prefix, if there are several."""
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

    def _reuse(
        self, ids: Sequence[int], least: int, sharing: Sharing, cut: int, variant: object
    ) -> KVCache | None:
        """Take an idle cache, and return it if it can be wound back to a start of `ids`."""
        if not self._idle:
            return None
        isolated = sharing is not Sharing.BATCHED
        alike = [
            each for each in self._idle if (each.isolated, each.variant) == (isolated, variant)
        ]
        held = {cache: self._reusable(cache, ids, least, sharing, cut) for cache in alike}
        cache = max(held, key=held.__getitem__, default=self._idle[0])  # or else the oldest
        self._idle.remove(cache)
        length = held.get(cache, 0)
        is_new = not length and (isolated or cache.isolated or variant or cache.variant)
        if is_new or not cache.sequence.rewind(length):
            cache.sequence.close()
            return None
        cache.exact = cache.exactly_held(cache.ids[: min(length, cache.exact)], cut)
        del cache.ids[length:]
        cache.batched &= length > 0
        cache.fed = min(cache.fed, length)
        return cache

    def _reusable(
        self, cache: KVCache, ids: Sequence[int], least: int, sharing: Sharing, cut: int
    ) -> int:
        if sharing is Sharing.EXACT:
            return cache.exactly_held(ids, cut)
        length = shared_length(cache.ids, ids)
        rounded = self.backend.rounds_by_batch and (cache.batched or length < cache.fed)
        return length if length >= (least if rounded else min(len(ids), least)) else 0
