"""What a transformers model has read of one text, and when it has to read that again."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import torch

from playground.providers.local.transformers.architectures import Level
from playground.providers.local.transformers.batch import can_crop
from playground.sampling.sampler import Logits

if TYPE_CHECKING:
    from playground.providers.local.transformers.backend import TransformersBackend


class TransformersSequence:
    def __init__(
        self, backend: "TransformersBackend", encoder_ids: Sequence[int], isolated: bool = False
    ) -> None:
        self._backend = backend
        self.isolated = isolated
        self.encoder_ids = encoder_ids
        self.encoded: Any = None
        self.cache: Any = None
        self.rope_scale = 0
        """The scale that the cache was read at."""
        self.read: list[int] = []

    @property
    def sees_ahead(self) -> bool:
        return self._backend.sees_ahead

    def feed(self, ids: Sequence[int], abandoned: Callable[[], bool], every: bool) -> Logits:
        return to_numpy(self._read(ids, abandoned, len(ids) if every else 1))

    def can_read_in_chunks(self, length: int) -> bool:
        return self._backend.shortcuts.level >= Level.CHUNKS and not self._scale_at(length)

    def read_whole(
        self, ids: Sequence[int], after: Sequence[int], abandoned: Callable[[], bool], rows: int
    ) -> Iterator[Logits]:
        # A reply's text is still growing, so each of its tokens is read as if it were the last.
        if self.sees_ahead or not after:
            for token in ids:
                yield self.feed([token], abandoned, every=False)
            return
        if len(self.read) + len(ids) + len(after) > self._backend.context_length:
            after = ()
        logits = self._read([*ids, *after], abandoned, len(ids) + len(after))
        if after:
            del self.read[-len(after) :]
            self.cache = None
        for block in logits[: len(ids)].split(rows):  # type: ignore[no-untyped-call]
            yield to_numpy(block)

    def rewind(self, length: int) -> bool:
        self._backend.set_apart(self)
        if self._backend.shortcuts.level < Level.CHUNKS or self.cache is None:
            return False
        if not length or self.encoder_ids or self.rope_scale != self._scale_at(length):
            return False
        if length < len(self.read):
            if not can_crop(self.cache):
                return False
            self.cache.crop(length - len(self.read))
        del self.read[length:]
        return True

    def close(self) -> None:
        self._backend.set_apart(self)
        self.cache = self.encoded = None

    def _read(self, ids: Sequence[int], abandoned: Callable[[], bool], rows: int) -> torch.Tensor:
        self._backend.set_apart(self)
        self.read += ids
        scale = self._scale_at(len(self.read))
        too_many = len(ids) > 1 and self._backend.shortcuts.level < Level.CHUNKS
        if too_many or scale != self.rope_scale:
            self.cache, self.rope_scale = None, scale
        # Without a cache, everything is read again.
        unread = self.read if self.cache is None else ids
        with self._backend.fixed_threads() if self.isolated else nullcontext():
            return self._backend.forward(unread, self, abandoned, rows)

    def _scale_at(self, length: int) -> int:
        return self._backend.shortcuts.rope_scale(length)


def to_numpy(logits: torch.Tensor) -> Logits:
    return logits.float().cpu().numpy()
