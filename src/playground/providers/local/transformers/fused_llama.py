"""A decoding step for the Llama family on a CPU, with a fifth of transformers' operations.

Between the matrix products, a small model's step is mostly Python. Here the products that share an
input are fused, the rest is NumPy, and the cache is written in place.

On request, each token's arithmetic is the same to the last bit, whatever other tokens its pass
holds. The pass is padded to a number of rows that FBGEMM sums alike, and a token always attends
from the same row of a call of the same shape.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
import torch
from numpy.typing import NDArray

from playground.providers.control_vectors import Steering
from playground.providers.local.decoding.kv_cache import MOST_ROWS
from playground.providers.local.transformers.cpu_kernels import (
    exact_multiple,
    pack_all,
    packed_product,
)

Array: TypeAlias = NDArray[np.float32]
_FAMILY = ("llama", "mistral", "qwen2", "qwen3", "smollm3")
_TILE = 4
"""How many places attend in one call of an exact pass. Fewer are padded."""
_PAGE = 64


class Text(NamedTuple):
    """The tokens to read after a `DynamicCache`, which then holds them too."""

    cache: Any
    ids: Sequence[int]
    steering: Steering | None = None


class _Norm(NamedTuple):
    """An RMSNorm, whose mean is folded into its scale and its epsilon."""

    scale: Array
    epsilon: float

    @classmethod
    def of(cls, layer: Any) -> "_Norm":
        scale = layer.weight.detach().numpy()
        return cls(scale * len(scale) ** 0.5, layer.variance_epsilon * len(scale))

    def __call__(self, x: Array) -> Array:
        squares = np.add.reduce(x * x, -1, keepdims=True)
        return cast(Array, x / np.sqrt(squares + self.epsilon) * self.scale)


class _Block(NamedTuple):
    attention_norm: _Norm
    mlp_norm: _Norm
    head_norms: tuple[_Norm, ...]
    """Those of the queries and the keys, if it has them."""
    has_rope: bool
    qkv: Any
    output: Any
    gate_and_up: Any
    down: Any


class _Tile(NamedTuple):
    """Tokens of one text that attend together."""

    rows: slice
    """Where they are in the pass."""
    own: slice
    """Where they are in the tile."""
    queries: torch.Tensor
    """Room for them, in which the heads that share a key are rows of one head."""
    asked: Array
    """The same room, by key head and then by token."""
    store: Sequence[torch.Tensor]
    """The text's keys and values, up to the tile's end."""
    mask: torch.Tensor | None


class FusedLlama:
    @classmethod
    def of(cls, model: Any) -> "FusedLlama | None":
        """Return None for another architecture, an adapter, or weights that cannot be packed."""
        config = model.config
        if config.model_type not in _FAMILY or config.hidden_act != "silu":
            return None
        if getattr(model, "peft_config", None) or not hasattr(model, "lm_head"):
            return None
        groups = [[model.lm_head]]
        for block in model.model.layers:
            own, mlp = block.self_attn, block.mlp
            groups += [[own.q_proj, own.k_proj, own.v_proj], [own.o_proj]]
            groups += [[mlp.gate_proj, mlp.up_proj], [mlp.down_proj]]
        packed = pack_all([[(each.weight, each.bias) for each in group] for group in groups], True)
        return cls(model, packed) if packed else None

    def __init__(self, model: Any, packed: Sequence[Any]) -> None:
        config, inner = model.config, model.model
        self._head, self._blocks = packed[0], list[_Block]()
        for at, block in enumerate(inner.layers):
            own = block.self_attn
            norms = _Norm.of(block.input_layernorm), _Norm.of(block.post_attention_layernorm)
            of_heads = (own.q_norm, own.k_norm) if hasattr(own, "q_norm") else ()
            traits = tuple(map(_Norm.of, of_heads)), bool(getattr(own, "use_rope", True))
            self._blocks.append(_Block(*norms, *traits, *packed[1 + 4 * at : 5 + 4 * at]))
        self._embeddings: Array = inner.embed_tokens.weight.detach().numpy()
        self._norm, self._rotary = _Norm.of(inner.norm), inner.rotary_emb
        self._heads, self._key_heads = config.num_attention_heads, config.num_key_value_heads
        self._width, self._scale = own.head_dim, own.scaling
        self._pages: dict[int, Array] = {}

    @cached_property
    def exact_multiple(self) -> int | None:
        """What a pass's rows are padded to a multiple of, or None if no pass can be exact here."""
        return exact_multiple(MOST_ROWS)

    def read(self, texts: Sequence[Text], exactly: bool = False) -> list[Array]:
        """Return each text's logits after every one of its tokens, from one pass."""
        tiles, places, bounds, writes = list[_Tile](), list[int](), [0], list[Array]()
        for cache, ids, _ in texts:
            own = range(start := cache.get_seq_length(), start + len(ids))
            store = self._store_of(cache, own.stop + _TILE)
            writes.append(store.numpy()[:, :, :, start : own.stop])
            size, first = (_TILE, start // _TILE * _TILE) if exactly else (len(own), start)
            for at in range(first, own.stop, size):
                inside = range(max(at, start), min(at + size, own.stop))
                tiles.append(self._tile(store, len(places), inside, range(at, at + size)))
                places += inside
            bounds.append(len(places))
        rows = [*map(slice, bounds, bounds[1:])]
        steered = [(own, t.steering) for own, t in zip(rows, texts, strict=True) if t.steering]
        padding = [0] * (-len(places) % (self.exact_multiple or 1) if exactly else 0)
        turns = np.stack([self._page(at // _PAGE)[at % _PAGE] for at in places + padding], 1)
        state = self._embeddings[[token for text in texts for token in text.ids] + padding]
        with np.errstate(all="ignore"):  # logits that are not numbers are reported later
            for layer, block in enumerate(self._blocks):
                for own_rows, steering in steered:
                    _patch(state[own_rows], places[own_rows.start], steering, layer)
                queries, new = self._project(block, state, turns)
                for own_rows, write in zip(rows, writes, strict=True):
                    write[layer] = new[:, :, own_rows]
                state += _product(self._attend(layer, queries, tiles), block.output)
                both = _product(block.mlp_norm(state), block.gate_and_up)
                gate, up = both[:, : both.shape[1] // 2], both[:, both.shape[1] // 2 :]
                state += _product(gate / (np.exp(-gate) + 1) * up, block.down)
                for own_rows, steering in steered:
                    state[own_rows] += steering.after.get(layer, 0)
            logits = _product(self._norm(state), self._head)
        for text, own_rows in zip(texts, rows, strict=True):
            _show(text.cache, places[own_rows.stop - 1] + 1)
        return [logits[own_rows] for own_rows in rows]

    def _project(self, block: _Block, state: Array, turns: Array) -> tuple[Array, Array]:
        """Return the queries, and the keys with the values, by key head and then by token."""
        count, heads, shared, width = len(state), self._heads, self._key_heads, self._width
        mixed = _product(block.attention_norm(state), block.qkv).reshape(count, -1, width)
        turned = mixed[:, : heads + shared]  # the queries and the keys
        for norm, own in zip(
            block.head_norms, (turned[:, :heads], turned[:, heads:]), strict=False
        ):
            own[:] = norm(own)
        if block.has_rope:
            halves = turned.reshape(count, -1, 2, width // 2)
            np.add(halves * turns[0], halves[:, :, ::-1] * turns[1], halves)
        queries = mixed[:, :heads].reshape(count, shared, -1, width).swapaxes(0, 1)
        return queries, mixed[:, heads:].reshape(count, 2, shared, width).transpose(1, 2, 0, 3)

    def _attend(self, layer: int, queries: Array, tiles: Sequence[_Tile]) -> Array:
        shared, count, group, width = queries.shape
        attended = np.zeros((count, shared, group, width), np.float32)
        for rows, own, room, asked, store, mask in tiles:
            asked[:, own] = queries[:, rows]
            found = torch.nn.functional.scaled_dot_product_attention(
                room, store[2 * layer], store[2 * layer + 1], mask, scale=self._scale
            )
            attended[rows] = found.numpy().reshape(asked.shape)[:, own].swapaxes(0, 1)
        return attended.reshape(count, -1)

    def _tile(self, store: torch.Tensor, first_row: int, places: range, padded: range) -> _Tile:
        size, shared, group = len(padded), self._key_heads, self._heads // self._key_heads
        mask = None
        if size > 1:
            causal = torch.full((size, padded.stop), -torch.inf).triu_(padded.start + 1)
            mask = causal.repeat_interleave(group, 0)[None, None]
        rows, own = (slice(at, at + len(places)) for at in (first_row, places[0] - padded.start))
        room = torch.zeros(1, shared, size * group, self._width)  # aligned, as MKL's sums need
        asked = room.numpy().reshape(shared, size, group, self._width)
        held = store[:, :, None, :, : padded.stop].flatten(0, 1).unbind()
        return _Tile(rows, own, room, asked, held, mask)

    def _page(self, number: int) -> Array:
        """Return RoPE's cosines and signed sines for a page, from the model's own code."""
        if number not in self._pages:
            places = torch.arange(number * _PAGE, (number + 1) * _PAGE)[None]
            both = torch.stack(self._rotary(torch.empty(0), places), 2)
            self._pages[number] = page = both.numpy().reshape(_PAGE, 2, 1, 2, -1)
            page[:, 1, :, 0] *= -1
        return self._pages[number]

    def _store_of(self, cache: Any, length: int) -> torch.Tensor:
        """Return the tensor that a cache's layers are views of, with room for `length` tokens."""
        store: torch.Tensor | None = getattr(cache, "store", None)
        is_current = store is not None and cache.layers[0].keys.data_ptr() == store.data_ptr()
        if store is None or not is_current or store.shape[3] < length:
            room = (length + length // 8) // _PAGE * _PAGE + 2 * _PAGE
            store = torch.empty(len(self._blocks), 2, self._key_heads, room, self._width)
            for own, layer in zip(store, cache.layers, strict=True):
                held = layer.get_seq_length()
                own[0, :, :held], own[1, :, :held] = layer.keys[0], layer.values[0]
                own[:, :, held:] = 0  # a masked place must still be a number
                layer.keys, layer.values = own[:, None, :, :held].unbind()
            cache.store = store
        return store


def _show(cache: Any, length: int) -> None:
    """Let transformers see the first tokens of a cache's store."""
    held = cache.store[:, :, None, :, :length].flatten(0, 1).unbind()
    for layer, keys, values in zip(cache.layers, held[::2], held[1::2], strict=True):
        layer.keys, layer.values = keys, values


def _patch(state: Array, start: int, steering: Steering, layer: int) -> None:
    for own_layer, place, _, row in steering.patches:
        if own_layer == layer and 0 <= place - start < len(state):
            state[place - start] += row


def _product(x: Array, packed: Any) -> Array:
    product: Array = packed_product(torch.from_numpy(x), packed).numpy()
    return product
