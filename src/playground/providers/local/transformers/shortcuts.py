"""Decides which optimisations give a model the same logits as one plain forward pass.

`make sweep` checks the table of model types.
"""

import dataclasses
import math
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple

_FIXED_ROPES = {"default", "linear", "yarn", "llama3", "proportional"}
_KNOWN_ROPES = {*_FIXED_ROPES, "longrope", "dynamic"}
_WINDOWS = ("sliding_window", "attention_chunk_size")
_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


class Level(IntEnum):
    """Which optimisations a model type allows. Each level includes those below it."""

    PLAIN = 0
    STEPS = 1
    """Its cache can be given one token at a time, and our CPU kernels stand in for torch's."""
    CHUNKS = 2
    """Its cache can be given many tokens at a time, and can be reused by another request."""
    BATCH = 3
    """Several of its caches can be padded to one length and decoded together."""


_MODEL_TYPES = {
    Level.BATCH: """
        apertus apertus1p5_text arcee aria aria_text audioflamingo3 axk1 biogpt bitnet bloom
        chameleon codegen cohere cohere_compass cohere_compass_text cosmos3_edge cosmos3_edge_text
        cosmos3_omni ctrl dbrx deepseek_ocr2 deepseek_ocr2_text deepseek_v2 deepseek_v3 deepseek_vl
        deepseek_vl_hybrid diffllama dots1 emu3 emu3_text_model ernie4_5 ernie4_5_moe
        ernie4_5_vl_moe ernie4_5_vl_moe_text evolla falcon flex_olmo fuyu gemma glm glm4 glm46v
        glm4_moe glm4_moe_lite glm4v glm4v_moe glm4v_moe_text glm4v_text glm_ocr glm_ocr_text glmasr
        got_ocr2 gpt2 gpt_bigcode gpt_neo gpt_neox gpt_neox_japanese gptj granite granite_docling
        granite_docling_text granite_speech granite_speech_plus granitemoe granitemoeshared helium
        hrm_text hunyuan_v1_dense hunyuan_v1_moe hunyuan_vl hunyuan_vl_text hy_v3 hyperclovax
        hyperclovax_vision_v2 idefics2 idefics3 internvl jais2 janus jetmoe kimi_k25 laguna
        lighton_ocr llama llava llava_next llava_next_video llava_onevision llava_onevision1_5
        longcat_flash mellum minicpm3 minicpm5_moe minimax_m2 minimax_m3_vl minimax_m3_vl_text
        ministral3 mistral mistral3 mistral4 mixtral mllama mllama_text_model molmo2 molmo2_text
        molmo3 molmo3_text moshi moss_transcribe_diarize mpt musicflamingo nanochat nemotron olmo
        olmo2 olmoe omniasr opt ovis2 ovis2_5 paddleocr_vl paddleocr_vl_text persimmon phi phi3
        phi4_multimodal phimoe qianfan_ocr qwen2 qwen2_5_omni_text qwen2_5_omni_thinker qwen2_5_vl
        qwen2_5_vl_text qwen2_audio qwen2_moe qwen2_vl qwen2_vl_text qwen3 qwen3_asr qwen3_moe
        qwen3_omni_moe_text qwen3_omni_moe_thinker qwen3_vl qwen3_vl_moe qwen3_vl_moe_text
        qwen3_vl_text seed_oss smollm3 smolvlm solar_open stablelm starcoder2 step3p5 step3p7
        video_llama_3 video_llava vipllava voxtral whisper xglm youtu
    """,
    Level.CHUNKS: """
        afmoe aya_vision bailing_hybrid bart beam bigbird_pegasus blenderbot blenderbot-small
        cohere2 cohere2_moe cohere2_vision cwm ergo exaone4 exaone4_5 exaone_moe falcon_h1 flint
        gemma2 gemma3 gemma3_text gemma3n_text gemma4 gemma4_text gemma4_unified gemma4_unified_text
        git gpt_oss granite_swa granitemoe_swa granitemoehybrid inkling2 inkling2_loop
        inkling2_loop_text inkling2_text inkling_text kimi_linear kolibri1 kolibri1_1 lara_mini led
        lfm2 lfm2_moe lfm2_vl lfm3 lfm3_vl llama4 llama4_text longt5 mamba2 marian mbart
        mimo_v2_flash minicpm_ocr minicpmv4_6 minicpmv4_7 minimax ministral modernbert-decoder mt5
        muse_glimmer muse_glimmer_text mvp nemotron_h olmo3 olmo_hybrid pegasus pegasus_x plbart
        qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen3_5_text qwen3_next rwkv t5 t5gemma2
        t5gemma2_decoder trocr umt5 vaultgemma xlstm zaya
    """,
    Level.STEPS: """
        falcon_mamba jamba mamba unlimited_ocr unlimited_ocr_text zamba
    """,
}  # fmt: skip

LEVELS = {name: level for level, names in _MODEL_TYPES.items() for name in names.split()}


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

    def same_scale_until(self, length: int) -> float:
        """Return how long a text of this length can grow with its RoPE as it is."""
        until_long = self.long_past if self.long_past and length <= self.long_past else math.inf
        return min(until_long, (self.dynamic_past or math.inf) - 1)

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
    if _limits_time_steps(model):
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


def _limits_time_steps(model: Any) -> bool:
    """Return whether a Mamba-2 layer has a limit, which transformers skips in a single step."""
    limits = (getattr(layer, "time_step_limit", None) for layer in model.modules())
    return any(tuple(limit) != (0, math.inf) for limit in limits if limit)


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
