"""Reads the metadata and samples of the weights of a GGUF file, without llama.cpp."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from playground.core.inspection import Quantity, Setting, TensorSample, Weights, sampled_rows

_KEYS = {
    Quantity.LAYERS: "block_count",
    Quantity.WIDTH: "embedding_length",
    Quantity.HEADS: "attention.head_count",
    Quantity.KV_HEADS: "attention.head_count_kv",
    Quantity.ROPE_BASE: "rope.freq_base",
    Quantity.ROPE_FACTOR: "rope.scaling.factor",
    Quantity.ROPE_DIMENSIONS: "rope.dimension_count",
    Quantity.EPSILON: "attention.layer_norm_rms_epsilon",
}
_PERMUTED = (".attn_q.", ".attn_k.")
_CODEBOOKS = ("IQ1", "IQ2", "IQ3")
_BITS_IN_A_BYTE = 8
# The names that transformers gives to the text model inside a vision wrapper.
_WRAPPED = ("model.language_model.", "model.text_model.")


def architecture_of(metadata: Mapping[str, Any]) -> dict[Quantity, Setting]:
    name = metadata.get("general.architecture")
    keys = {quantity: f"{name}.{key}" for quantity, key in _KEYS.items()}
    found = {
        quantity: Setting(key, metadata[key])
        for quantity, key in keys.items()
        if isinstance(metadata.get(key), int | float)
    }
    scaling = metadata.get(f"{name}.rope.scaling.type", "linear")
    if Quantity.ROPE_BASE in found and (scaling == "none" or Quantity.ROPE_FACTOR not in found):
        found[Quantity.ROPE_FACTOR] = Setting(keys[Quantity.ROPE_FACTOR], 1)
    if Quantity.LAYERS in found and (extra := metadata.get(f"{name}.nextn_predict_layers")):
        found[Quantity.LAYERS] = Setting(keys[Quantity.LAYERS], found[Quantity.LAYERS][1] - extra)
    return found


def own_metadata(metadata: Mapping[str, Any]) -> dict[str, object]:
    """Return the keys that describe the architecture, and not the file or its tokenizer."""
    prefix = f"{metadata.get('general.architecture')}."
    return {key: value for key, value in metadata.items() if key.startswith(prefix)}


def read_weights(path: Path) -> Weights | None:
    """Return samples of a file's tensors, or None if the gguf package cannot read it."""
    import gguf

    try:
        reader = gguf.GGUFReader(path)
        name = reader.fields["general.architecture"].contents()
        layers = reader.fields[f"{name}.block_count"].contents()
        if "split.count" in reader.fields and reader.fields["split.count"].contents() > 1:
            return None
        kinds = reader.fields.get("tokenizer.ggml.token_type")
        added = (gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED)
        special = [at for at, kind in enumerate(kinds.contents() if kinds else ()) if kind in added]
        tensors = {each.name: _sample(each, name == "llama", special) for each in reader.tensors}
    except (OSError, ValueError, KeyError, NotImplementedError):
        return None
    kind = next((kind for kind, known in gguf.MODEL_ARCH_NAMES.items() if known == name), None)
    names = gguf.get_tensor_name_map(kind, layers).mapping if kind else {}
    aliases = {other: own for other, (_, own) in names.items()}
    for wrapped in _WRAPPED:
        aliases |= {other.replace("model.", wrapped, 1): own for other, (_, own) in names.items()}
    return Weights(tensors, aliases)


def _sample(tensor: Any, is_llama: bool, special: list[int]) -> TensorSample:
    import gguf

    data = tensor.data.reshape(-1, tensor.data.shape[-1])
    wanted = sampled_rows(len(data), special)
    if may_be_permuted := any(kind in tensor.name for kind in _PERMUTED):
        # Only a head's first row stays in its place. The second shows whether the others moved.
        wanted = wanted[: 2 if is_llama else 1] if tensor.data.ndim > 1 else []
    rows = gguf.dequantize(data[wanted], tensor.tensor_type).astype("float32") if wanted else ()
    bits = _BITS_IN_A_BYTE * int(tensor.n_bytes) / int(tensor.n_elements)
    sample, has_codebook = (
        dict(zip(wanted, rows, strict=True)),
        tensor.tensor_type.name.startswith(_CODEBOOKS),
    )
    return TensorSample(sample, bits, may_be_permuted and is_llama, not has_codebook)
