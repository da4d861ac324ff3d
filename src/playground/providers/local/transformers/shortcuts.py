"""Deciding which shortcuts leave a loaded model's logits as one plain pass would give them."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from playground.providers.local.transformers.architectures import LEVELS, Level

_FIXED_ROPES = {"default", "linear", "yarn", "llama3", "proportional"}
_KNOWN_ROPES = {*_FIXED_ROPES, "longrope", "dynamic"}
_WINDOWS = ("sliding_window", "attention_chunk_size")
_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


class Shortcuts(NamedTuple):
    level: Level
    long_past: int | None = None
    """The length past which LongRoPE turns every position, even the first, by its long factors."""
    dynamic_past: int | None = None
    """The length past which dynamic RoPE has other frequencies for each length."""
    full_cache: bool = False
    """Whether the cache must keep every token, and leave any window to the attention mask."""
    longest_branch: float = 0
    """The longest text that may be read in a tree, whose mask takes the place of any window."""

    def is_dynamic_at(self, length: int) -> bool:
        return self.dynamic_past is not None and length >= self.dynamic_past

    def rope_scale(self, length: int) -> int:
        """Return 0 for a length that RoPE does not rescale. A cache is good at one scale only."""
        if self.dynamic_past and length > self.dynamic_past:
            return length
        if self.long_past and length > self.long_past:
            return self.long_past
        return 0


def find_shortcuts(model: Any) -> Shortcuts:
    config, text = model.config, model.config.get_text_config(decoder=True)
    level = min(LEVELS.get(each.model_type, Level.PLAIN) for each in (config, text))
    if not _is_stock(model) or _is_bidirectional(config) or _is_bidirectional(text):
        level = Level.PLAIN
    if getattr(model, "is_loaded_in_8bit", False):
        # LLM.int8 picks its outliers from all the rows of a pass, so one pane would move another.
        level = min(level, Level.STEPS)
    long_past, dynamic_past = set(), None
    for rope in rope_settings(getattr(text, "rope_parameters", None)):
        kind = rope_type(rope)
        if kind == "longrope" or (kind != "default" and "long_mscale" in rope):  # as in PhiMoE
            long_past.add(rope.get("original_max_position_embeddings"))
        if kind == "dynamic":
            dynamic_past = getattr(text, "max_position_embeddings", None)
        if kind not in _KNOWN_ROPES:
            level = Level.PLAIN
    if len(long_past) > 1 or None in long_past:
        return Shortcuts(Level.PLAIN, dynamic_past=dynamic_past)
    full_cache = level >= Level.CHUNKS and _takes_our_cache(model) and _window_is_guessed(text)
    long_from = next(iter(long_past), None)
    limits = (long_from, dynamic_past, *(getattr(text, key, None) for key in _WINDOWS))
    # GPT-Neo lays its window over the places in a pass, and not over the positions in a text.
    branches = level is Level.BATCH and not hasattr(text, "window_size")
    longest_branch = min(filter(None, limits), default=math.inf) - 1 if branches else 0
    return Shortcuts(level, long_from, dynamic_past, full_cache, longest_branch)


def rope_settings(parameters: Any) -> list[Mapping[str, Any]]:
    """Return a config's RoPE settings, of which some models have one for each kind of layer."""
    if not isinstance(parameters, Mapping):
        return []
    return [each for each in parameters.values() if isinstance(each, Mapping)] or [parameters]


def rope_type(rope: Mapping[str, Any]) -> str:
    return str(rope.get("rope_type") or rope.get("type") or "default")


def _is_stock(model: Any) -> bool:
    """Return whether the model runs transformers' own code, with at most a plain LoRA on it."""
    # Remote code can claim a known model type, and so can PEFT's wrapper.
    if not type(model).__module__.startswith("transformers.models."):
        return False
    return all(map(is_plain_lora, getattr(model, "peft_config", {}).values()))


def is_plain_lora(adapter_config: Any) -> bool:
    """Return whether an adapter treats every token alike, which an activated LoRA does not."""
    return adapter_config.peft_type == "LORA" and not adapter_config.alora_invocation_tokens


def _is_bidirectional(config: Any) -> bool:
    both_ways = getattr(config, "use_bidirectional_attention", None)
    return both_ways not in (None, False, "vision") or not getattr(config, "is_causal", True)


def _takes_our_cache(model: Any) -> bool:
    return not model.config.is_encoder_decoder and model._supports_default_dynamic_cache()


def _window_is_guessed(config: Any) -> bool:
    """Return whether transformers would cut the cache to a window that the model may not have.

    A Llama converted from Mistral keeps `sliding_window` in its config, and attends past it.
    """
    layer_types = getattr(config, "layer_types", None)
    if layer_types is None:
        return any(getattr(config, key, None) for key in _WINDOWS)
    declared = any(field.name == "layer_types" for field in dataclasses.fields(config))
    return not declared and set(layer_types) <= _ATTENTION_LAYERS
