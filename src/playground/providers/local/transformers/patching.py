"""Puts other states into a pass, one at a time, and reads the last token's logits.

A patch changes nothing below its layer or before its place. So one pass serves a whole column of
the map: it starts at the place, on the cached keys before it, and each layer's patch joins the
batch at its own block.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from playground.providers.control_vectors import Steering
from playground.providers.local.transformers.batch import cache_of
from playground.providers.local.transformers.residual_stream import ResidualStream

_MOST_TOKENS = 4096
"""How many tokens a batch may attend to, in all of its rows."""


class Patcher(NamedTuple):
    stream: ResidualStream
    call: Callable[[Sequence[int], Any], Tensor]
    """Reads ids after a cache, or afresh, and returns the last logits of each row of the batch."""
    ids: Sequence[int]
    steering: Steering | None

    def one_by_one(self, place: int, states: Tensor) -> Tensor:
        """Return the logits with each layer's state put in, from a whole pass for each."""
        rows = []
        for block in range(len(self.stream.blocks)):
            put = partial(_with_state, place, states[block])
            with self.stream.steered(self.steering), self.stream.entering(block, put):
                rows.append(self.call(self.ids, None))
        return torch.cat(rows)

    def together(self, place: int, states: Tensor, own: Sequence[Tensor], cache: Any) -> Tensor:
        """Return the same from few passes. `own` and `cache` are those of the unpatched pass."""
        stream, rows = self.stream, []
        count, size = len(stream.blocks), max(1, _MOST_TOKENS // len(self.ids))

        def join(block: int, is_first: bool, batch: Tensor) -> Tensor:
            patched = _with_state(0, states[block], own[block][None, place - len(self.ids) :])
            return patched if is_first else torch.cat([batch, patched])

        for first in range(0, count, size):
            with ExitStack() as hooks:
                hooks.enter_context(stream.steered(self.steering, place))
                hooks.enter_context(stream.skipping(first))
                for block in range(first, min(first + size, count)):
                    hooks.enter_context(
                        stream.entering(block, partial(join, block, block == first))
                    )
                rows.append(self.call(self.ids[place:], _shared_start(cache, place)))
        return torch.cat(rows)


def _with_state(place: int, state: Tensor, batch: Tensor) -> Tensor:
    batch = batch.clone()
    batch[:, place] = state.to(batch)
    return batch


def _shared_start(cache: Any, length: int) -> Any:
    """Return a cache of the first tokens that serves a batch of any size, and never grows."""
    if not length:
        return None
    start = cache_of([(x.keys[:, :, :length], x.values[:, :, :length]) for x in cache.layers])
    for layer in start.layers:
        layer.update = partial(_after, layer.keys, layer.values)
    return start


def _after(keys: Tensor, values: Tensor, *new: Any, **_: Any) -> tuple[Tensor, ...]:
    pairs = zip((keys, values), new, strict=False)
    return tuple(torch.cat([old.expand(len(own), -1, -1, -1), own], -2) for old, own in pairs)
