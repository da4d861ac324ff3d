"""Writes SmolLM2 as a GGUF, in Q8_0 or float32, so that llama.cpp has the same model."""

import json
from pathlib import Path

import gguf
import numpy as np
from safetensors.torch import load_file


def write_gguf(checkpoint: Path, target: Path, quantise=True):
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
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring pairs; transformers rotates the two halves of a head.
            halves = values.reshape(count, 2, -1, values.shape[1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        name = rename(name, try_suffixes=(".weight",))
        if quantise and values.ndim > 1:
            writer.add_tensor(name, gguf.quantize(values, q8), raw_dtype=q8)
        else:
            writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_sliding_gguf(checkpoint: Path, target: Path, window: int):
    """Write a tiny random Gemma 2, whose first layer has a sliding window."""
    writer, width = gguf.GGUFWriter(target, "gemma2"), 64
    writer.add_block_count(2)
    writer.add_context_length(2048)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_head_count(2)
    writer.add_head_count_kv(2)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_sliding_window(window)
    _add_vocabulary(writer, checkpoint)

    random = np.random.default_rng(0)
    size = json.loads((checkpoint / "config.json").read_bytes())["vocab_size"]
    tensors = {"token_embd": random.normal(0, 0.1, (size, width)), "output_norm": np.ones(width)}
    for layer in range(2):
        for name in ("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"):
            tensors[f"blk.{layer}.{name}"] = np.ones(width)
        for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
            tensors[f"blk.{layer}.{name}"] = random.normal(0, 0.15, (width, width))
    for name, values in tensors.items():
        writer.add_tensor(f"{name}.weight", values.astype(np.float32))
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
