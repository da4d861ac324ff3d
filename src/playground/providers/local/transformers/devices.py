"""Chooses the device and the precision for a model's weights."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from playground.core.errors import ErrorKind, ModelError
from playground.providers.local.transformers.checkpoint import CONFIG, read_json, weight_files

# The rest is for caches and activations.
_SHARE_FOR_WEIGHTS = 0.9
# A model within this share of a GPU leaves room for several others, even in float32.
_SMALL_SHARE = 1 / 8
# The starts of the model types whose activations float16 cannot hold. vLLM has the same list.
_OVERFLOW_IN_FLOAT16 = ("gemma2", "gemma3", "glm4", "plamo2")
# The starts of the model types whose logprobs on CUDA were far from the CPU's in the sweep.
_DIFFER_ON_A_GPU = (
    "axk2", "deepseek_v32", "deepseek_v4", "doge", "dory", "dots3_note", "glm_moe_dsa", "hy_v4",
    "qwen4",
)  # fmt: skip


def choose_device(device: str, model_type: str = "") -> str:
    if device == "auto" and model_type.startswith(_DIFFER_ON_A_GPU):
        return "cpu"
    if device in ("auto", "gpu"):
        if torch.cuda.is_available():
            return "cuda"
        if torch.backends.mps.is_available():
            return "mps"
        if device == "auto":
            return "cpu"
    try:
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError, ImportError):
        raise ModelError(
            ErrorKind.LOCAL_MODEL,
            f'torch cannot use the device "{device}" here.',
            'Set device = "auto" for this provider, or end the model\'s name with ,device=auto.',
        ) from None
    return device


def best_dtype(device: str, folder: Path) -> str:
    """Return the precision for the model in a folder. Half precision would blur its logprobs."""
    config = read_json(folder / CONFIG)
    # On most CPUs half precision also reads a prompt several times slower.
    if device == "cpu" or _float32_bytes(folder, config) <= _memory_of(device) * _SMALL_SHARE:
        return "float32"
    if device.startswith("cuda"):
        with torch.cuda.device(device):  # torch answers for the current one
            if not torch.cuda.is_bf16_supported(including_emulation=False):
                overflows = str(config.get("model_type")).startswith(_OVERFLOW_IN_FLOAT16)
                return "float32" if overflows else "float16"
    return "bfloat16"


def spread_over(device: str, weight_bytes: int) -> dict[int | str, int] | None:
    """Return the bytes that each device may take of a model too large for its GPU, or else None.

    A GPU named by its number is the only one used. What the GPUs cannot hold stays in main memory.
    """
    if not device.startswith("cuda") or weight_bytes <= _room_on(device):
        return None
    named = torch.device(device).index
    gpus = range(torch.cuda.device_count()) if named is None else [named]
    return {gpu: _room_on(f"cuda:{gpu}") for gpu in gpus}


def describe_placement(model: Any, device: str) -> str:
    places = dict.fromkeys(getattr(model, "hf_device_map", {}).values())
    if len(places) < 2:
        return device
    return " + ".join(f"cuda:{place}" if isinstance(place, int) else str(place) for place in places)


def is_out_of_memory(error: Exception) -> bool:
    """Return whether an allocation failed. For MPS and the CPU, torch has no class that says so."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    signs = ("out of memory", "can't allocate memory", "Invalid buffer size")
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)


def out_of_memory(device: str) -> ModelError:
    return ModelError(
        ErrorKind.LOCAL_MODEL,
        f"{device} ran out of memory.",
        "Close other models' panes, or choose a smaller model.",
    )


def _float32_bytes(folder: Path, config: Mapping[str, Any]) -> float:
    if config.get("quantization_config"):
        return math.inf  # its kernels are made for half precision
    stored = sum(file.stat().st_size for file in weight_files(folder))
    return stored if (config.get("dtype") or config.get("torch_dtype")) == "float32" else 2 * stored


def _memory_of(gpu: str) -> int:
    """Return all its memory and not what is free, so that a model always gets one precision."""
    if gpu.startswith("mps"):
        return torch.mps.recommended_max_memory()
    return int(torch.get_device_module(torch.device(gpu)).get_device_properties(gpu).total_memory)


def _room_on(gpu: str) -> int:
    free, _ = torch.cuda.mem_get_info(gpu)
    return int(free * _SHARE_FOR_WEIGHTS)
