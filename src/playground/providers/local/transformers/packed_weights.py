"""Float32 arithmetic on weights that are read as 16 bits, which is all that most checkpoints have.

A step of decoding waits for memory, so reading half as much nearly halves its time.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import psutil
import torch
from torch import Tensor

_FLOAT32_ROUNDING = 2**-24
_SHARE_OF_FREE_MEMORY = 0.5


class PackedWeights:
    """Copies of a model's linear layers for FBGEMM, which are used only while it decodes."""

    def __init__(self) -> None:
        self.layers: list[tuple[Tensor, Tensor | None]] = []
        """The weight and the bias of each layer that has not been tried yet."""
        self.in_use: dict[int, Any] = {}
        """While it decodes, each packed layer by its place in `layers`."""
        self._packed: dict[int, Any] = {}

    def pack(self) -> None:
        """Make the copies, if this CPU can use them and there is room. It takes seconds, once."""
        layers, self.layers = self.layers, []
        size = sum(weight.nbytes // 2 for weight, _ in layers)
        if not size or size > _SHARE_OF_FREE_MEMORY * psutil.virtual_memory().available:
            return
        if _can_pack():
            with ThreadPoolExecutor(torch.get_num_threads()) as threads:
                largest_first = sorted(enumerate(layers), key=lambda each: -each[1][0].numel())
                copies = {at: threads.submit(_pack, *layer) for at, layer in largest_first}
            self._packed = {at: copy.result() for at, copy in copies.items()}

    @contextmanager
    def decoding(self) -> Iterator[None]:
        self.in_use = self._packed
        try:
            yield
        finally:
            self.in_use = {}


def packed_product(x: Tensor, packed: Any) -> Tensor:
    # Without `op`, each call first searches its arguments in Python, for 5% of a step.
    product: Tensor = torch.ops.quantized.linear_dynamic_fp16.default.op(x, packed)
    return product


def _can_pack() -> bool:
    """Try the product once, since torch is retiring these operators and not every CPU has them."""
    try:
        if torch.backends.quantized.engine not in ("x86", "fbgemm"):
            return False
        row = torch.tensor([[1.0, 2.0]])
        return torch.equal(packed_product(row, _pack(torch.eye(2), None)), row)
    except (AttributeError, RuntimeError, TypeError):
        return False


def _pack(weight: Tensor, bias: Tensor | None) -> Any:
    """Return None unless 16 bits move the weights by less than float32 rounds them."""
    if weight.dtype is not torch.float32:
        return None
    lost = weight.half().float().sub_(weight).norm()
    if not lost <= _FLOAT32_ROUNDING * weight.norm():
        return None
    return torch.ops.quantized.linear_prepack_fp16(weight, bias)
