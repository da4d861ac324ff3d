"""Writes SmolLM2 as a GGUF, in Q8_0 or float32, so that llama.cpp has the same model."""

import json
from pathlib import Path

import gguf
import numpy as np
from safetensors.torch import load_file

_WIDTH = 64


def write_gguf(checkpoint: Path, target: Path, quantise=True, edit=None, permute=True):
    """`edit` may change the writer's keys and tensors before they are written."""
    config = json.loads((checkpoint / "config.json").read_bytes())
    layers = config["num_hidden_layers"]
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _add_vocabulary(writer, checkpoint)

    rename = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers).get_name
    q8 = gguf.GGMLQuantizationType.Q8_0
    for name, tensor in load_file(checkpoint / "model.safetensors").items():
        values = tensor.float().numpy()
        if permute and (count := heads.get(name.split(".")[-2])):
            # llama.cpp rotates neighbouring pairs; transformers rotates the two halves of a head.
            halves = values.reshape(count, 2, -1, values.shape[1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        name = rename(name, try_suffixes=(".weight",))
        if quantise and values.ndim > 1:
            writer.add_tensor(name, gguf.quantize(values, q8), raw_dtype=q8)
        else:
            writer.add_tensor(name, values)
    if edit:
        edit(writer)
    _write(writer)


def write_sliding_gguf(checkpoint: Path, target: Path, window: int):
    """Write a tiny random Gemma 2, whose first layer has a sliding window."""
    writer = _tiny_writer(checkpoint, target, "gemma2")
    writer.add_sliding_window(window)
    _finish_tiny(writer, _attention_layer(["post_attention_norm", "post_ffw_norm"]))


def write_long_rope_gguf(checkpoint: Path, target: Path, original_context: int):
    """Write a tiny random Llama that turns its positions another way in a longer context."""
    writer = _tiny_writer(checkpoint, target, "llama")
    writer.add_rope_scaling_type(gguf.RopeScalingType.LONGROPE)
    writer.add_rope_scaling_orig_ctx_len(original_context)
    for name, factor in (("short", 1), ("long", 4)):
        writer.add_tensor(f"rope_factors_{name}.weight", np.full(_WIDTH // 4, factor, np.float32))
    _finish_tiny(writer, _attention_layer())


def write_recurrent_gguf(checkpoint: Path, target: Path):
    """Write a tiny random Mamba."""
    writer, inner, state, rank = _tiny_writer(checkpoint, target, "mamba"), 2 * _WIDTH, 16, 4
    writer.add_ssm_conv_kernel(4)
    writer.add_ssm_inner_size(inner)
    writer.add_ssm_state_size(state)
    writer.add_ssm_time_step_rank(rank)
    random = {
        "ssm_in.weight": (2 * inner, _WIDTH),
        "ssm_conv1d.weight": (inner, 4),
        "ssm_conv1d.bias": (inner,),
        "ssm_x.weight": (rank + 2 * state, inner),
        "ssm_dt.weight": (inner, rank),
        "ssm_dt.bias": (inner,),
        "ssm_out.weight": (_WIDTH, inner),
    }
    fixed = {"ssm_a": np.full((inner, state), -0.1), "ssm_d": np.ones(inner)}
    _finish_tiny(writer, {"attn_norm.weight": np.ones(_WIDTH), **random, **fixed})


def _attention_layer(more_norms=()):
    norms = ("attn_norm", "ffn_norm", *more_norms)
    squares = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    return {f"{name}.weight": np.ones(_WIDTH) for name in norms} | {
        f"{name}.weight": (_WIDTH, _WIDTH) for name in squares
    }


def _tiny_writer(checkpoint, target, architecture):
    writer = gguf.GGUFWriter(target, architecture)
    writer.add_block_count(2)
    writer.add_context_length(2048)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_head_count(2)
    writer.add_head_count_kv(2)
    writer.add_layer_norm_rms_eps(1e-6)
    _add_vocabulary(writer, checkpoint)
    size = json.loads((checkpoint / "config.json").read_bytes())["vocab_size"]
    embedding = np.random.default_rng(0).normal(0, 0.1, (size, _WIDTH))
    writer.add_tensor("token_embd.weight", embedding.astype(np.float32))
    writer.add_tensor("output_norm.weight", np.ones(_WIDTH, np.float32))
    return writer


def _finish_tiny(writer, layer):
    """`layer` has each tensor of a layer, or else the shape to draw it in."""
    random = np.random.default_rng(1)
    for number in range(2):
        for name, given in layer.items():
            values = random.normal(0, 0.15, given) if isinstance(given, tuple) else given
            writer.add_tensor(f"blk.{number}.{name}", values.astype(np.float32))
    _write(writer)


def _write(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_vocabulary(writer, checkpoint):
    tokenizer = json.loads((checkpoint / "tokenizer.json").read_bytes())
    control = {token["id"] for token in tokenizer["added_tokens"]}
    tokens = [text for text, _ in sorted(tokenizer["model"]["vocab"].items(), key=lambda t: t[1])]
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [kinds.CONTROL if n in control else kinds.NORMAL for n in range(len(tokens))]
    )
    gguf.SpecialVocab(checkpoint, load_merges=True).add_to_gguf(writer, quiet=True)
    writer.add_add_bos_token(False)
