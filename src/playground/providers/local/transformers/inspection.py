"""What a transformers model states of itself, samples of its weights, and faults to try on it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer

from playground.core.inspection import (
    Alteration,
    Quantity,
    Setting,
    TensorSample,
    Weights,
    sampled_rows,
)
from playground.providers.local.interface import SequenceState
from playground.providers.local.transformers.shortcuts import rope_settings, rope_type
from playground.sampling.sampler import Logits

_KEYS = {
    Quantity.LAYERS: "num_hidden_layers",
    Quantity.WIDTH: "hidden_size",
    Quantity.HEADS: "num_attention_heads",
    Quantity.KV_HEADS: "num_key_value_heads",
    Quantity.EPSILON: "rms_norm_eps",
}
# A GGUF holds any other kind of scaling as a tensor.
_SCALED_BY_A_FACTOR = ("default", "linear", "yarn")
_NOT_ARITHMETIC = (
    "_", "architectures", "attention_dropout", "auto_map", "bos_", "dtype", "eos_", "initializer_",
    "max_position_", "pad_", "quantization_", "transformers", "use_cache", "vocab_size",
)  # fmt: skip
_SAMPLING = {
    "temperature": 1.0, "top_k": 50, "top_p": 1.0, "min_p": 0.0, "typical_p": 1.0,
}  # fmt: skip
_ALWAYS = {"repetition_penalty": 1.0, "no_repeat_ngram_size": 0, "num_beams": 1}
_ONLY_IF_SET = (
    "suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "sequence_bias", "stop_strings",
    "min_length", "min_new_tokens", "forced_bos_token_id", "forced_eos_token_id",
)  # fmt: skip
_QUANTISED_BITS, _BITS_IN_A_BYTE = 4, 8


def architecture_of(config: Any) -> dict[Quantity, Setting]:
    found = {
        quantity: Setting(key, value)
        for quantity, key in _KEYS.items()
        if type(value := getattr(config, key, None)) in (int, float) and value
    }
    parameters = getattr(config, "rope_parameters", None) or {}
    if len(ropes := rope_settings(parameters.get("full_attention") or parameters)) != 1:
        return found
    if base := ropes[0].get("rope_theta"):
        found[Quantity.ROPE_BASE] = Setting("rope_theta", base)
    if rope_type(ropes[0]) in _SCALED_BY_A_FACTOR:
        found[Quantity.ROPE_FACTOR] = Setting("rope_scaling", ropes[0].get("factor") or 1)
    if config.model_type == "llama":  # others rotate only a part of each head, in various ways
        found[Quantity.ROPE_DIMENSIONS] = Setting("head_dim", config.head_dim)
    return found


def own_metadata(config: Any) -> dict[str, object]:
    return {key: v for key, v in config.to_dict().items() if not key.startswith(_NOT_ARITHMETIC)}


def generation_defaults(stated: Mapping[str, Any]) -> tuple[dict[str, object], frozenset[str]]:
    """Return what `generate` does with a generation config, and which of that the config chose."""
    stated = {name: value for name, value in stated.items() if value is not None}
    stated["max_tokens"] = stated.get("max_new_tokens")
    usual: dict[str, object] = {**_ALWAYS, **(_SAMPLING if stated.get("do_sample") else {})}
    chosen = {name: stated[name] for name in (*usual, "max_tokens") if stated.get(name) is not None}
    chosen |= {name: stated[name] for name in _ONLY_IF_SET if stated.get(name)}
    if stated.get("do_sample"):
        chosen.setdefault("temperature", _SAMPLING["temperature"])
    return {"temperature": 0, **usual, **chosen}, frozenset(chosen)


def tokenize_by_file(folder: Path, text: str) -> list[int] | None:
    if not (file := folder / "tokenizer.json").is_file():
        return None
    return list(_read_tokenizer(file).encode(text, add_special_tokens=False).ids)


@cache
def _read_tokenizer(file: Path) -> Any:
    tokenizer = Tokenizer.from_file(str(file))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def bits_of(model: Any) -> float:
    if not (settings := getattr(model.config, "quantization_config", None)):
        return float(_BITS_IN_A_BYTE * model.dtype.itemsize)
    fields = settings if isinstance(settings, Mapping) else settings.to_dict()
    is_a_byte = fields.get("load_in_8bit") or fields.get("quant_method") == "fp8"
    return float(fields.get("bits") or (_BITS_IN_A_BYTE if is_a_byte else _QUANTISED_BITS))


def sample_weights(model: Any, with_adapter: bool, special: Sequence[int]) -> Weights | None:
    """Return rows of each weight with its LoRA merged, or None if they are not plain tensors."""
    adapters = getattr(model, "peft_config", {}).values()
    if getattr(model, "is_quantized", False) or not all(map(_only_adds_products, adapters)):
        return None
    tensors, modules = {}, dict(model.named_modules())
    for name, weight in model.named_parameters(remove_duplicate=False):
        if weight.is_meta:
            return None
        if ".lora_" in name or not weight.ndim:
            continue
        matrix = weight.reshape(-1, weight.shape[-1])
        rows = matrix.detach()[wanted := sampled_rows(len(matrix), special)].float()
        owner, _, kind = name.partition(".base_layer.")
        layer = modules.get(owner)
        if (
            layer
            and with_adapter
            and kind == "weight"
            and not (layer.merged or layer.disable_adapters)
        ):
            rows = rows + sum(
                layer.get_delta_weight(each)[wanted] for each in layer.active_adapters
            )
        sample = dict(zip(wanted, rows.cpu().numpy(), strict=True))
        bits = _BITS_IN_A_BYTE * weight.dtype.itemsize
        tensors[name.replace(".base_layer.", ".")] = TensorSample(sample, bits)
    return Weights(tensors)


def _only_adds_products(config: Any) -> bool:
    if config.peft_type != "LORA":
        return False
    others = ("use_dora", "modules_to_save", "trainable_token_indices", "target_parameters")
    return not any(getattr(config, name, None) for name in (*others, "alora_invocation_tokens"))


class AlteredSequence:
    """A sequence whose passes run on an altered model, which is restored after each."""

    def __init__(
        self,
        sequence: SequenceState,
        model: Any,
        alteration: Alteration,
        hold: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._sequence, self._model, self._alteration = sequence, model, alteration
        self._hold = hold
        self.rewind, self.close = sequence.rewind, sequence.close

    def feed(self, ids: Sequence[int], abandoned: Callable[[], bool], every: bool) -> Logits:
        with self._hold(), ExitStack() as stack:
            stack.enter_context(_rope_altered(self._model, self._alteration))
            if self._alteration.without_adapter:
                stack.enter_context(adapter_disabled(self._model))
            return self._sequence.feed(ids, abandoned, every)


@contextmanager
def _rope_altered(model: Any, alteration: Alteration) -> Iterator[None]:
    base = architecture_of(model.config.get_text_config(decoder=True)).get(Quantity.ROPE_BASE)
    # Each frequency is a power of the base.
    power = 1 + math.log(alteration.rope_base, base.value) if base else 1
    before = [
        (module, name, frequencies)
        for module in model.modules()
        for name, frequencies in module.named_buffers(recurse=False)
        if name in ("inv_freq", "full_attention_inv_freq")
    ]
    try:
        for module, name, frequencies in before:
            setattr(module, name, torch.pow(frequencies, power) * alteration.rope_scale)
        yield
    finally:
        for module, name, frequencies in before:
            setattr(module, name, frequencies)


@contextmanager
def adapter_disabled(model: Any) -> Iterator[None]:
    # PEFT's own switch also sets requires_grad, which it does not put back as it was.
    layers = [each for each in model.modules() if vars(each).get("_disable_adapters") is False]
    try:
        for layer in layers:
            layer._disable_adapters = True
        yield
    finally:
        for layer in layers:
            layer._disable_adapters = False
