"""Loading a transformers model onto a device."""

from pathlib import Path
from typing import Any

import torch
import transformers

from playground.core.errors import ErrorKind, ModelError


def best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def best_dtype(device: str) -> str:
    if device == "cpu":
        # On most CPUs half precision reads a prompt several times slower, and it blurs logprobs.
        return "float32"
    if device.startswith("cuda") and not torch.cuda.is_bf16_supported(including_emulation=False):
        return "float16"
    return "bfloat16"


def load_weights(folder: Path, device: str, dtype: str, trust_remote_code: bool) -> tuple[Any, Any]:
    transformers.logging.disable_progress_bar()
    options = {"trust_remote_code": trust_remote_code}
    try:
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError):
        raise ModelError(
            ErrorKind.LOCAL_MODEL,
            f'torch cannot use the device "{device}" here. Set device = "auto" for this provider.',
        ) from None
    try:
        config = transformers.AutoConfig.from_pretrained(folder, **options)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **options)
        model, report = _auto_class(config).from_pretrained(
            folder, config=config, dtype=getattr(torch, dtype), output_loading_info=True, **options
        )
        model = model.to(device).eval()
    except torch.OutOfMemoryError:
        raise out_of_memory(device) from None
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(ErrorKind.LOCAL_MODEL, _explain_load_failure(error)) from None
    if missing := sorted(report["missing_keys"]):
        # transformers fills the gaps with random weights, whose probabilities would mean nothing.
        raise ModelError(
            ErrorKind.LOCAL_MODEL,
            f"The checkpoint lacks weights that generating needs, such as {missing[0]}. "
            "Choose a model that was trained to write text.",
        )
    return tokenizer, model


def _auto_class(config: Any) -> Any:
    architecture = (config.architectures or [""])[0]
    if architecture.endswith("ForMaskedLM"):
        raise ModelError(
            ErrorKind.LOCAL_MODEL,
            f"This is a {architecture}, which fills gaps and cannot write. "
            "Choose a causal or an encoder-decoder model.",
        )
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    return transformers.AutoModelForCausalLM


def _explain_load_failure(error: Exception) -> str:
    if "trust_remote_code" in str(error):
        return (
            "This model needs to run Python code of its own. If you trust its author, set "
            "trust_remote_code = true for its provider in the config."
        )
    reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return f"transformers could not load this model: {reason}."


def out_of_memory(device: str) -> ModelError:
    return ModelError(
        ErrorKind.LOCAL_MODEL,
        f"{device} ran out of memory. Close other models' panes, or choose a smaller model.",
    )
