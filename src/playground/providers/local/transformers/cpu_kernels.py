"""Faster CPU versions of a model's layers, which do the same arithmetic.

torch's layers are tuned for many rows, and a decoding step has only a few. No kernel is chosen by
timing, so a seed gives the same reply in every run.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import psutil
import torch
from torch import Tensor
from transformers import AttentionInterface
from transformers.activations import NewGELUActivation
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.pytorch_utils import Conv1D

_FLOAT32_ROUNDING = 2**-24
_SHARE_OF_FREE_MEMORY = 0.5
_FEW_ROWS, _TOO_FEW_FOR_ONEDNN = 16, 4
_PLAIN_OPTIONS = {"scaling", "dropout", "position_ids", "sliding_window", "use_cache"}
_Layer: TypeAlias = tuple[Tensor, Tensor | None]
_Forward: TypeAlias = Callable[[Tensor], Tensor]


class PackedWeights:
    """16-bit copies of a model's linear layers, which FBGEMM multiplies in float32 while decoding.

    A decoding step is bound by memory, so reading half as much nearly halves its time. Most
    checkpoints have only 16 bits of each weight, so nothing is lost.
    """

    def __init__(self) -> None:
        self.layers: list[_Layer] = []
        """The weight and the bias of each layer that has not been tried yet."""
        self.in_use: dict[int, Any] = {}
        """While it decodes, each packed layer by its place in `layers`."""
        self._packed: dict[int, Any] = {}

    def pack(self) -> None:
        """Make the copies, if this CPU can use them and there is room. It takes seconds, once."""
        layers, self.layers = self.layers, []
        self._packed |= enumerate(pack_all([[layer] for layer in layers]))

    @contextmanager
    def decoding(self) -> Iterator[None]:
        self.in_use = self._packed
        try:
            yield
        finally:
            self.in_use = {}


def pack_all(groups: Sequence[Sequence[_Layer]], all_or_none: bool = False) -> list[Any]:
    """Pack each group of layers as one, whose outputs are theirs in order.

    The list is empty if this CPU cannot use them, or there is no room.
    """
    sizes = [sum(weight.nbytes // 2 for weight, _ in group) for group in groups]
    if not 0 < sum(sizes) <= _SHARE_OF_FREE_MEMORY * psutil.virtual_memory().available:
        return []
    if not _can_pack():
        return []
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        largest_first = sorted(range(len(groups)), key=lambda at: -sizes[at])
        copies = {at: threads.submit(_pack, groups[at]) for at in largest_first}
        if all_or_none and any(copy.result() is None for copy in copies.values()):
            threads.shutdown(cancel_futures=True)
            return []
    return [copies[at].result() for at in range(len(groups))]


def packed_product(x: Tensor, packed: Any) -> Tensor:
    # Without `op`, each call first searches its arguments in Python, for 5% of a step.
    product: Tensor = torch.ops.quantized.linear_dynamic_fp16.default.op(x, packed)
    return product


def exact_multiple(most_rows: int) -> int | None:
    """Return a number whose every multiple of rows gives each row the very same packed product.

    FBGEMM takes rows in groups. With AVX2, a group of one or two is summed in another order, and
    a multiple of three has no such group.
    """
    rows = torch.arange(64.0 * (most_rows + 2)).sin().reshape(-1, 64)
    packed = _pack([(rows[:32].half().float(), None)])
    for size in (1, 3):
        counts = range(size, len(rows) + 1, size)
        apart = torch.cat([packed_product(rows[end - size : end], packed) for end in counts])
        if all(torch.equal(packed_product(rows[:end], packed), apart[:end]) for end in counts):
            return size
    return None


def _can_pack() -> bool:
    """Try the product once, since torch is retiring these operators and not every CPU has them."""
    try:
        if torch.backends.quantized.engine not in ("x86", "fbgemm"):
            return False
        row = torch.tensor([[1.0, 2.0]])
        return torch.equal(packed_product(row, _pack([(torch.eye(2), None)])), row)
    except (AttributeError, RuntimeError, TypeError):
        return False


def _pack(layers: Sequence[_Layer]) -> Any:
    """Pack layers, or return None if 16 bits would lose more than float32's own rounding."""
    weights = [weight.data for weight, _ in layers]
    if any(type(each) is not Tensor or each.dtype is not torch.float32 for each in weights):
        return None
    weight = torch.cat(weights) if len(weights) > 1 else weights[0]
    biases = [bias.data for _, bias in layers if bias is not None]
    bias = torch.cat(biases) if biases else None
    lost = weight.half().float().sub_(weight).norm()
    if not lost <= _FLOAT32_ROUNDING * weight.norm():
        return None
    return torch.ops.quantized.linear_prepack_fp16(weight, bias)


def streamline(model: Any, packed: PackedWeights) -> None:
    AttentionInterface.register("sdpa", _attend)  # for the process, which has no other model
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            vars(parent)[name] = child  # found at once, not through Module.__getattr__
            if (
                forward := _linear(child, packed)
                or _conv1d(child)
                or _rms_norm(child)
                or _gelu(child)
            ):
                # It stays a module of its kind, but is called without the search for hooks.
                members = {"__call__": staticmethod(forward)}
                child.__class__ = type(type(child).__name__, (type(child),), members)


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> Any:
    """Attend as transformers does, but with no copy of the keys that several heads share."""
    one_row, in_float32 = query.shape[2] == 1, query.dtype is torch.float32
    if attention_mask is None:
        if one_row and not in_float32:
            # Given a mask, it takes those heads together, which is then several times faster.
            attention_mask = query.new_zeros(1, 1, 1, key.shape[2])
    elif in_float32 and not one_row and _only_shares_keys(query, key, value, options):
        # Given a mask and many rows, it would copy the whole cache for each head.
        attended = torch.nn.functional.scaled_dot_product_attention(
            query, key, value, attention_mask, scale=options.get("scaling"), enable_gqa=True
        )
        return attended.transpose(1, 2).contiguous(), None
    return sdpa_attention_forward(module, query, key, value, attention_mask, **options)


def _only_shares_keys(query: Tensor, key: Tensor, value: Tensor, options: dict[str, Any]) -> bool:
    """Return whether heads share keys, in an attention that has nothing else unusual."""
    is_plain = all(options[name] is None for name in options.keys() - _PLAIN_OPTIONS)
    return is_plain and query.shape[1] > key.shape[1] and key.shape == value.shape


def _linear(layer: Any, packed: PackedWeights) -> _Forward | None:
    if type(layer) is not torch.nn.Linear or type(layer.weight.data) is not Tensor:
        return None
    weight, bias = layer.weight.data, None if layer.bias is None else layer.bias.data
    outputs, inputs = weight.shape
    # MKL multiplies by one row on one thread, and by a few rows badly unless they come second.
    mkl = weight.dtype is torch.float32 and torch.backends.mkl.is_available()  # type: ignore[no-untyped-call]
    parts = max(n for n in range(1, torch.get_num_threads() + 1) if outputs % n == 0)
    slabs = weight.reshape(parts, -1, inputs).mT
    onednn, place = _is_onednn_faster(weight), len(packed.layers)
    packed.layers.append((weight, bias))

    def forward(x: Tensor) -> Tensor:
        if (copy := packed.in_use.get(place)) is not None:
            return packed_product(x, copy)
        rows = x.numel() // inputs
        if rows == 1 and mkl:
            y = torch.bmm(x.reshape(1, 1, inputs).expand(parts, 1, inputs), slabs)
        elif rows == 1:
            y = _times_one_row(weight, x.reshape(inputs))
        elif rows > _TOO_FEW_FOR_ONEDNN and onednn:
            return _onednn_linear(x, weight, bias)
        elif rows <= _FEW_ROWS and mkl:
            y = (weight @ x.reshape(rows, inputs).T).T.contiguous()
        else:
            return torch.nn.functional.linear(x, weight, bias)
        y = y.view(*x.shape[:-1], outputs)
        return y if bias is None else y + bias

    return forward


def _conv1d(layer: Any) -> _Forward | None:
    """GPT-2 has this in place of a linear layer, with its weight transposed."""
    if type(layer) is not Conv1D or not _is_onednn_faster(layer.weight.data):
        return None
    weight, bias, plain = layer.weight.data.T, layer.bias.data, layer.forward

    def forward(x: Tensor) -> Tensor:
        many = x.numel() // x.shape[-1] > _FEW_ROWS
        return _onednn_linear(x, weight, bias) if many else plain(x)

    return forward


def _is_onednn_faster(weight: Tensor) -> bool:
    """MKL leaves AVX-512 unused on AMD's processors, where oneDNN is twice as fast with it."""
    cpu: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    suits = "AMD" in cpu.get("cpu_name", "") and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return (
        suits and weight.dtype is torch.float32 and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return product


def _gelu(layer: Any) -> _Forward | None:
    """transformers spells this formula out in eight steps, which torch has as one."""
    is_tanh_gelu = type(layer) is NewGELUActivation
    return partial(torch.nn.functional.gelu, approximate="tanh") if is_tanh_gelu else None


def _times_one_row(weight: Tensor, row: Tensor) -> Tensor:
    """Given bfloat16 instructions, torch would use oneDNN, which takes three times as long."""
    onednn: Any = torch.backends.mkldnn
    before, onednn.enabled = onednn.enabled, False
    try:
        return torch.mv(weight, row)
    finally:
        onednn.enabled = before


def _rms_norm(layer: Any) -> _Forward | None:
    """Return a faster RMSNorm if it matches this layer, whose class differs in each model."""
    weight, epsilon = getattr(layer, "weight", None), getattr(layer, "variance_epsilon", None)
    if not type(layer).__name__.endswith("RMSNorm") or epsilon is None:
        return None
    if not isinstance(weight, torch.nn.Parameter):  # FalconMamba has a dummy, of another width
        return None
    if weight.ndim != 1 or len(inspect.signature(layer.forward).parameters) != 1:
        return None
    scale: Tensor = weight.data
    shape, width = scale.shape, len(scale)

    def forward(x: Tensor) -> Tensor:
        if x.numel() != width:
            return torch.rms_norm(x, shape, None, epsilon) * scale
        length = torch.linalg.vector_norm(x, dtype=torch.float32).item()
        return x.mul((length * length / width + epsilon) ** -0.5) * scale

    sample = torch.linspace(-3, 5, 2 * width).reshape(1, 2, -1).to(weight.dtype)
    return forward if torch.allclose(forward(sample), layer(sample)) else None
