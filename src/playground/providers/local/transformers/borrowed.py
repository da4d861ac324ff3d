"""Runs a model that the user's own program holds, and leaves it exactly as it was."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from playground.core.capabilities import Capabilities
from playground.core.errors import UsageError
from playground.core.events import OnEvent
from playground.providers.local.interface import Backend
from playground.providers.local.transformers import devices
from playground.providers.local.transformers.backend import TransformersBackend
from playground.providers.local.transformers.inspection import adapter_disabled
from playground.providers.local.transformers.loader import capabilities_of, context_length_of
from playground.providers.local.transformers.shortcuts import is_plain_lora
from playground.providers.local.transformers.weights import Loaded

# An adapter and its base are the same modules, so their passes must never overlap.
_ONE_AT_A_TIME = threading.RLock()


class BorrowedLoader:
    def __init__(self, model: Any, tokenizer: Any, without_adapter: bool) -> None:
        """`tokenizer` may be a vision model's processor. Raise `UsageError` if either is wrong."""
        while hasattr(model, "_orig_mod") or isinstance(model, _PARALLEL):  # compiled, or spread
            model = getattr(model, "_orig_mod", None) or model.module
        self._processor = tokenizer if hasattr(tokenizer, "image_processor") else None
        self._tokenizer = tokenizer.tokenizer if self._processor else tokenizer
        is_module = isinstance(model, torch.nn.Module)
        if not (is_module and hasattr(self._tokenizer, "added_tokens_decoder")):
            raise UsageError(
                "A model in memory is a pair of a transformers model and its tokenizer."
            )
        self._without_adapter = without_adapter
        adapters = [*getattr(model, "peft_config", {}).values()]
        if without_adapter:
            _check_has_a_base(model, adapters)
        is_wrapper_needed = not (without_adapter or all(map(is_plain_lora, adapters)))
        has_wrapper = hasattr(model, "get_base_model")
        self._model = model.get_base_model() if has_wrapper and not is_wrapper_needed else model
        if not (hasattr(self._model, "can_generate") and self._model.can_generate()):
            raise UsageError(
                f"A {type(self._model).__name__} cannot write text. Load it with "
                "AutoModelForCausalLM."
            )
        own = str(self._model.name_or_path or type(self._model).__name__).rstrip("/")
        self.name = own.rpartition("/")[2] + "+adapter" * bool(adapters and not without_adapter)

    def describe(self) -> Capabilities:
        generation = {k: v for k, v in vars(self._model.generation_config).items() if v is not None}
        template = str(self._tokenizer.chat_template or "")
        config, sees = self._model.config.to_dict(), self._processor is not None
        return capabilities_of(
            config, generation, template, context_length_of(config), sees, self.name
        )

    def load(self, emit: OnEvent) -> Backend:
        model, device = self._model, str(self._model.device)
        placement = (
            f"{devices.describe_placement(model, device)}, "
            f"{str(model.dtype).removeprefix('torch.')}"
        )
        loaded = Loaded(self._tokenizer, model, placement, True, (), self._processor, device)
        capabilities = replace(self.describe(), summary=f"Runs in your program: {placement}.")
        context = context_length_of(model.config.to_dict())
        return TransformersBackend(
            loaded, capabilities, context, partial(_borrowed, model, self._without_adapter)
        )


_TAKEN_FROM_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")
_PARALLEL = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


def _check_has_a_base(model: Any, adapters: list[Any]) -> None:
    if not adapters:
        raise UsageError("This model has no adapter to leave out. Give the PEFT model, unmerged.")
    is_merged = any(getattr(each, "merged_adapters", None) for each in model.modules())
    starts = (str(getattr(each, "init_lora_weights", "")).lower() for each in adapters)
    if (
        is_merged
        or any(each.startswith(_TAKEN_FROM_THE_BASE) for each in starts)
        or any(getattr(each, "bias", "none") != "none" for each in adapters)
    ):
        raise UsageError(
            "This adapter has changed its base's own weights, so the base is gone. Name the "
            "base's checkpoint."
        )


@contextmanager
def _borrowed(model: Any, without_adapter: bool) -> Iterator[None]:
    """Put a model in evaluation mode for one pass. Each module gets its own mode back."""
    with (
        _ONE_AT_A_TIME,
        torch.no_grad(),
        adapter_disabled(model) if without_adapter else nullcontext(),
    ):
        training = [each for each in model.modules() if each.training]
        try:
            for module in training:
                module.training = False
            yield
        finally:
            for module in training:
                module.training = True
