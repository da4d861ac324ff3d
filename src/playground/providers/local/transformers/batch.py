"""Reads several sequences in one forward pass, as a padded batch or as a tree of tokens."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from playground.providers.local.interface import Node

_FREE_PADDING = 1024


def can_join(cache: Any) -> bool:
    """Return whether a cache can be padded into a batch. Sliding and recurrent layers cannot."""
    if type(cache) is not DynamicCache:
        return False
    return all(type(x) is DynamicLayer and x.is_initialized for x in cache.layers)


def can_crop(cache: Any) -> bool:
    """Return whether a cache still has each token's keys and values, and holds nothing else."""
    return type(cache) is DynamicCache and all(
        type(x) is DynamicLayer
        or (type(x) is DynamicSlidingWindowLayer and x.get_seq_length() < x.sliding_window)
        for x in cache.layers
    )


def longest_croppable(cache: Any) -> float:
    """Return the most tokens that a cache can hold before a window drops its first."""
    windows = (x.sliding_window for x in cache.layers if type(x) is DynamicSlidingWindowLayer)
    return min(windows, default=math.inf) - 1


def longest_to_join(lengths: Sequence[int]) -> int:
    """Return the length past which a cache stays out, since padding all to it wastes memory."""
    kept = sorted(lengths)
    while len(kept) * kept[-1] > 2 * sum(kept) + _FREE_PADDING:
        kept.pop()
    return kept[-1]


class Batch:
    """Several KV caches as one. The shorter ones are left-padded, and the padding is masked."""

    def __init__(self, caches: Sequence[Any]) -> None:
        self._lengths = [int(cache.get_seq_length()) for cache in caches]
        self._device = caches[0].layers[0].keys.device
        self.cache = cache_of(
            [
                (self._stack([x.keys for x in layers]), self._stack([x.values for x in layers]))
                for layers in zip(*(cache.layers for cache in caches), strict=True)
            ]
        )

    def inputs(self, tokens: Sequence[int]) -> dict[str, torch.Tensor]:
        """Return the model's inputs for a pass that reads one more token of each sequence."""
        positions = torch.tensor(self._lengths, device=self._device)[:, None]
        longest = max(self._lengths)
        columns = torch.arange(longest + 1, device=self._device)
        self._lengths = [length + 1 for length in self._lengths]
        return {
            "input_ids": torch.tensor(tokens, device=self._device)[:, None],
            "position_ids": positions,
            "attention_mask": (columns >= longest - positions).long(),
        }

    def split(self) -> list[Any]:
        return [
            cache_of(
                [
                    (x.keys[row : row + 1, :, -length:], x.values[row : row + 1, :, -length:])
                    for x in self.cache.layers
                ]
            )
            for row, length in enumerate(self._lengths)
        ]

    def _stack(self, states: Sequence[torch.Tensor]) -> torch.Tensor:
        longest, pad = max(self._lengths), torch.nn.functional.pad
        return torch.cat([pad(each, (0, 0, longest - each.shape[-2], 0)) for each in states])


def cache_of(layers: Sequence[tuple[torch.Tensor, torch.Tensor]]) -> Any:
    cache = DynamicCache()
    for number, (keys, values) in enumerate(layers):
        cache.update(keys, values, number)
    return cache


class TreePass:
    """A forward pass over a tree of tokens: one row, where each token sees only its ancestors."""

    def __init__(self, trunk: Any, nodes: Sequence[Node], device: str) -> None:
        """`trunk` is a cache that begins with the first node's ancestors. It is left as it is."""
        held, self._device = nodes[0].depth, device
        self._depths = [node.depth for node in nodes]
        self._sees = np.zeros((len(nodes), held + len(nodes)), np.bool_)
        latest: dict[int, int] = {}
        for at, depth in enumerate(self._depths):
            if (parent := latest.get(depth - 1)) is None:
                self._sees[at, :depth] = True
            else:
                self._sees[at] = self._sees[parent]
            self._sees[at, held + at], latest[depth] = True, at
        layers = trunk.layers if held else ()
        self._cache = cache_of([(x.keys[:, :, :held], x.values[:, :, :held]) for x in layers])

    def inputs(self, dtype: torch.dtype) -> dict[str, Any]:
        hidden = torch.from_numpy(~self._sees).to(self._device)
        mask = torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, torch.finfo(dtype).min)
        return {
            "position_ids": torch.tensor([self._depths], device=self._device),
            "attention_mask": mask[None, None],
            "cache": self._cache,
            "use_cache": True,
        }

    def path_cache(self, node: int) -> Any:
        """After the pass, return a cache of only this node and its ancestors."""
        columns = torch.from_numpy(np.flatnonzero(self._sees[node])).to(self._device)
        return cache_of(
            [
                (x.keys.index_select(2, columns), x.values.index_select(2, columns))
                for x in self._cache.layers
            ]
        )
