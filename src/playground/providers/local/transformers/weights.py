"""Loads a transformers model and its tokenizer, and explains a failure to do so."""

import importlib.metadata
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from huggingface_hub import constants

from playground.core.errors import ErrorKind, ModelError
from playground.core.extras import package_command, require_package
from playground.core.notices import Code, Notice
from playground.providers.local.memory import check_room
from playground.providers.local.transformers import devices
from playground.providers.local.transformers.checkpoint import (
    ADAPTER_CONFIG,
    CONFIG,
    Checkpoint,
    read_json,
    tokenizer_files,
    weight_files,
)

_TEXT_CLASSES = ("AutoModelForCausalLM", "AutoModelForSeq2SeqLM")
_WRAPPER_CLASSES = ("AutoModelForImageTextToText", "AutoModelForMultimodalLM")
_PIP_ADVICE = re.compile(r"pip install (?:-\S+ )*['\"]?([A-Za-z][\w.-]*\w)")
_MISSING_LIBRARY = re.compile(r"requires the (\w+) library")


class Loaded(NamedTuple):
    tokenizer: Any
    model: Any
    placement: str
    dispatched: bool
    """Whether accelerate placed the weights, and so may have hooks on any layer."""
    notices: tuple[Notice, ...]
    processor: Any
    """What prepares images, the `ModelError` that loading it gave, or None."""
    device: str


def load_weights(
    checkpoint: Checkpoint, device: str, dtype: str, trust: bool, check_memory: bool
) -> Loaded:
    transformers.logging.disable_progress_bar()
    device = devices.choose_device(
        device, str(read_json(checkpoint.base / CONFIG).get("model_type"))
    )
    if dtype == "auto":
        dtype = devices.best_dtype(device, checkpoint.base)
    try:
        return _load(checkpoint, device, dtype, trust, check_memory)
    except ModelError:
        raise
    except Exception as error:
        if devices.is_out_of_memory(error):
            raise devices.out_of_memory(device) from None
        raise explain_load_failure(error) from None


def _load(
    checkpoint: Checkpoint, device: str, dtype: str, trust: bool, check_memory: bool
) -> Loaded:
    # Without PEFT, transformers ignores an adapter that lies among a model's own files.
    if checkpoint.adapter or (checkpoint.base / ADAPTER_CONFIG).is_file():
        require_package("peft", "An adapter")
    adapter = None
    if checkpoint.adapter:
        from playground.providers.local.transformers.adapters import Adapter

        adapter = Adapter(checkpoint.adapter)
    config = transformers.AutoConfig.from_pretrained(checkpoint.base, trust_remote_code=trust)
    classes = _model_classes(
        config, adapter.is_for_wrapper if adapter else checkpoint.has_processor
    )
    tokenizer = _load_tokenizer(checkpoint, config, trust)
    quantisation = _quantisation(config)
    size = sum(file.stat().st_size for file in weight_files(checkpoint.base))
    if not quantisation:
        size = size * getattr(torch, dtype).itemsize // (config.dtype or torch.float32).itemsize
    if check_memory and device in ("cpu", "mps"):
        halved = "end its name with ,dtype=bfloat16" if dtype == "float32" else ""
        check_room(size, halved or "choose a quantisation")
    placing = _placing(size, device, bool(quantisation))
    options = {"config": config, "dtype": getattr(torch, dtype), "trust_remote_code": trust}
    # Quantised layers can need kernels from the Hub, and remote code another repository.
    with nullcontext() if quantisation or trust else _offline():
        model, notices = _load_whole(classes, checkpoint.base, options | placing)
    if not placing:
        model = model.to(device)
    details = (devices.describe_placement(model, device), dtype, quantisation)
    if adapter:
        model = adapter.apply(model, device)
        vars(model.generation_config).update(checkpoint.generation_config())
    placement = ", ".join(filter(None, details))
    sees = checkpoint.has_processor and hasattr(model.config, "vision_config")
    processor = _load_processor(checkpoint.base, trust) if sees else None
    return Loaded(tokenizer, model.eval(), placement, bool(placing), notices, processor, device)


def _load_processor(folder: Path, trust: bool) -> Any:
    """Return a processor, or else its error, since the model can still be given text."""
    try:
        return transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=trust)
    except Exception as error:
        return explain_load_failure(error)


def _load_whole(
    classes: Sequence[Any], folder: Path, options: dict[str, Any]
) -> tuple[Any, tuple[Notice, ...]]:
    """Return the model as the first of `classes` that finds all of its weights, and any notice."""
    for model_class in classes:
        model, report = model_class.from_pretrained(folder, output_loading_info=True, **options)
        if not report["missing_keys"]:
            return model, _unused_weights_notices(model, report["unexpected_keys"])
        del model
    # transformers fills the gaps with random weights, whose probabilities would mean nothing.
    raise ModelError(
        ErrorKind.LOCAL_MODEL,
        "The checkpoint lacks weights that generating needs, such as "
        f"{min(report['missing_keys'])}.",
        "Choose a model that was trained to write text.",
    )


def _unused_weights_notices(model: Any, unused: Iterable[str]) -> tuple[Notice, ...]:
    """Return a notice if the checkpoint has unused layers. A vision tower's do not count."""
    stacks = tuple(
        f"{name}." for name, each in model.named_modules() if isinstance(each, torch.nn.ModuleList)
    )
    if not (own := [name for name in unused if name.startswith(stacks) and "inv_freq" not in name]):
        return ()
    return (
        Notice(
            Code.MODEL_QUIRK,
            f"The checkpoint has weights that its config.json gives the model no place for, such "
            f"as {min(own)}. They are not used, so this may not be the model that was trained.",
        ),
    )


@contextmanager
def _offline() -> Iterator[None]:
    """Keep transformers offline, since importing GPT-Neo makes it ask the Hub for kernels."""
    before, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before


def _load_tokenizer(checkpoint: Checkpoint, config: Any, trust: bool) -> Any:
    folder = checkpoint.tokenizer_folder
    tokenizer = None
    if tokenizer_files(folder):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, config=config, trust_remote_code=trust
        )
    # Without a vocabulary, transformers makes up a tokenizer that has only special tokens.
    if tokenizer is None or not _has_vocabulary(tokenizer):
        raise ModelError(
            ErrorKind.LOCAL_MODEL,
            f"{folder} has no tokenizer.",
            "Save the model's there, with tokenizer.save_pretrained.",
        )
    if tokenizer.chat_template is None:
        tokenizer.chat_template = checkpoint.chat_template() or None
    return tokenizer


def _has_vocabulary(tokenizer: Any) -> bool:
    ids = tokenizer.encode("abc 123", add_special_tokens=False)
    spelt = tokenizer.decode(ids, skip_special_tokens=True).strip()
    return bool(spelt) or len(tokenizer) > len(tokenizer.all_special_tokens) + 1  # T5's has "▁"


def _model_classes(config: Any, whole_wrapper: bool) -> list[Any]:
    """Return the classes that may load a checkpoint as a writer of text, the best first."""
    architecture = (config.architectures or [""])[0]
    if architecture.endswith("ForMaskedLM"):
        raise ModelError(
            ErrorKind.LOCAL_MODEL,
            f"This is a {architecture}, which fills gaps and cannot write.",
            "Choose a causal or an encoder-decoder model.",
        )
    if config.is_encoder_decoder:
        return [transformers.AutoModelForSeq2SeqLM]
    text, wrapper = _auto_class(config, _TEXT_CLASSES), _auto_class(config, _WRAPPER_CLASSES)
    # A wrapper's text model takes less memory alone, but cannot always be read from its weights.
    if classes := [*filter(None, (wrapper, text) if whole_wrapper else (text, wrapper))]:
        return classes
    named = getattr(transformers, architecture, None)  # such as a wrapper's text model, saved alone
    if named and named.config_class is type(config) and named.can_generate():
        return [named]
    raise ModelError(
        ErrorKind.LOCAL_MODEL,
        f'transformers has no class that writes text with a "{config.model_type}" model.',
        "Choose a causal or an encoder-decoder model.",
    )


def _auto_class(config: Any, names: Sequence[str]) -> Any:
    for name in names:
        auto_class = getattr(transformers, name)
        if name in getattr(config, "auto_map", ()) or type(config) in auto_class._model_mapping:
            return auto_class
    return None


def _quantisation(config: Any) -> str:
    """Return the name of the method that the checkpoint was quantised by, if any."""
    settings = getattr(config, "quantization_config", None) or getattr(
        config.get_text_config(decoder=True), "quantization_config", None
    )
    if not settings:
        return ""
    from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING

    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        return "bitsandbytes"
    method = settings.get("quant_method")
    if method not in AUTO_QUANTIZATION_CONFIG_MAPPING:
        # transformers would only warn, and take the stored numbers for the weights themselves.
        raise ModelError(
            ErrorKind.LOCAL_MODEL,
            f"This checkpoint is quantised by {method or 'an unnamed method'}, which transformers "
            "cannot read.",
            "Choose the original model, or a GGUF of it with the llama provider.",
        )
    return str(method)


def _placing(size: int, device: str, quantised: bool) -> dict[str, Any]:
    """Return the options that let accelerate place a model which `model.to` cannot move."""
    if limits := devices.spread_over(device, size):
        require_package("accelerate", f"A model too large for {device}")
        from accelerate.utils import get_max_memory

        limits = {"cpu": get_max_memory()["cpu"]} | limits
        return {"device_map": "sequential", "max_memory": limits}
    if quantised:
        require_package("accelerate", "A quantised model")
        return {"device_map": device}
    return {}


def explain_load_failure(error: Exception) -> ModelError:
    text = str(error).strip()
    if "trust_remote_code" in text:
        cause = "This model needs to run Python code of its own."
        hint = (
            "If you trust its author, set trust_remote_code = true for its provider in the config."
        )
    elif unknown := re.search(r"model type `(\S+)` but Transformers does not recognize", text):
        version = importlib.metadata.version("transformers")
        cause = f'transformers {version} does not know the architecture "{unknown[1]}".'
        hint = f"A later one may:\n{package_command([f'transformers>{version}'])}"
    else:
        reason = text.partition("\n")[0].rstrip(".") or type(error).__name__
        cause, hint = f"transformers could not load this model: {reason}.", ""
        if package := _wanted_package(error):
            hint = f"Install {package}, then run again:\n{package_command([package])}"
    return ModelError(ErrorKind.LOCAL_MODEL, cause, hint)


def _wanted_package(error: Exception) -> str | None:
    if advice := _PIP_ADVICE.search(str(error)) or _MISSING_LIBRARY.search(str(error)):
        return advice[1]
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        return error.name
    return None
