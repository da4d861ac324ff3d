"""The inputs of a pass over a tree of tokens: one row, in which each sees only its ancestors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from playground.providers.local.decoding.prefix_tree import Node
from playground.providers.local.transformers.batch import cache_of


class TreePass:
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
