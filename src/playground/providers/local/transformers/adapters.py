"""Applies a PEFT adapter, such as a LoRA, to its base model."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import peft
from peft.mapping import PEFT_TYPE_TO_PREFIX_MAPPING

from playground.core.errors import ErrorKind, ModelError
from playground.providers.local.transformers.checkpoint import ADAPTER_CONFIG, adapter_weights
from playground.providers.local.transformers.shortcuts import is_plain_lora

_WRITING_TASKS = (None, "CAUSAL_LM", "SEQ_2_SEQ_LM")
# PEFT saves these beside the weights that it loads, once the vocabulary has grown.
_SPARE_COPY = re.compile(r"(.+\.(?:modules_to_save|original_module|token_adapter))\.\w+")


class Adapter:
    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)
        self._config: Any = peft.PeftConfig.from_pretrained(self._folder)
        if self._config.task_type not in _WRITING_TASKS:
            raise ModelError(
                ErrorKind.LOCAL_MODEL,
                f"This adapter was trained for {self._config.task_type}, and cannot write.",
                "Choose one for CAUSAL_LM or SEQ_2_SEQ_LM.",
            )
        if adapter_weights(folder) is None:  # PEFT would look for them on the Hub
            raise ModelError(
                ErrorKind.LOCAL_MODEL,
                f"{folder} has no adapter_model.safetensors.",
                "Save or fetch the adapter again.",
            )
        self._shapes: Mapping[str, tuple[int, ...]] = {
            name: tuple(weight.shape)
            for name, weight in peft.load_peft_weights(self._folder, device="cpu").items()
        }

    @property
    def is_for_wrapper(self) -> bool:
        """Whether it was trained on a whole vision wrapper, and not on the text model alone."""
        return any(".language_model." in name for name in self._shapes)

    def apply(self, model: Any, device: str) -> Any:
        """Return the adapted model. Nothing is merged, which would round a small change away."""
        offloaded = any(weight.is_meta for weight in model.parameters())
        if offloaded and not self._only_adds_layers:
            raise ModelError(
                ErrorKind.LOCAL_MODEL,
                f"The base model is too large for {device}, and this adapter changes weights that "
                "would not stay there.",
                "Merge it with merge_and_unload, and name the result.",
            )
        self._grow_vocabulary(model)
        self._config.inference_mode = True
        adapted: Any = peft.get_peft_model(model, self._config)
        for name, module in adapted.named_modules():
            # PEFT puts a layer where its base is, and an offloaded base has no storage.
            if _is_tuned(name, self._config) and any(w.is_meta for w in module.parameters(False)):
                module.to_empty(device=device, recurse=False)
        # Not PeftModel.from_pretrained, which would place a spread model all over again.
        weights = peft.load_peft_weights(self._folder, device="cpu")
        try:
            report = peft.set_peft_model_state_dict(adapted, weights)
        except RuntimeError as error:
            if "size mismatch" not in str(error):
                raise
            raise self._mismatch_error("their sizes differ") from None
        if unused := [key for key in report.unexpected_keys if not _is_spare(key, adapted)]:
            raise self._mismatch_error(f"the model has no {unused[0]}")
        if missing := [key for key in report.missing_keys if _is_tuned(key, self._config)]:
            raise self._mismatch_error(f"the adapter lacks {missing[0]}")
        # Other kinds do part of their work in PEFT's wrapper.
        return adapted.get_base_model() if is_plain_lora(self._config) else adapted

    @property
    def _only_adds_layers(self) -> bool:
        """Whether it is a LoRA that neither reads, rewrites nor replaces its base's weights."""
        return (
            is_plain_lora(self._config)
            and self._config.init_lora_weights in (True, False, "gaussian")
            and all(".lora_A." in name or ".lora_B." in name for name in self._shapes)
        )

    def _grow_vocabulary(self, model: Any) -> None:
        """Make room for tokens that were added in training, if the adapter has their embeddings."""
        embeddings = model.get_input_embeddings()
        path = next(name for name, module in model.named_modules() if module is embeddings)
        for ending in ("weight", "base_layer.weight", "token_adapter.base_layer.weight"):
            shape = self._shapes.get(f"base_model.model.{path}.{ending}")
            if shape and shape[0] != embeddings.weight.shape[0]:
                model.resize_token_embeddings(shape[0], mean_resizing=False)
                return

    def _mismatch_error(self, how: str) -> ModelError:
        return ModelError(
            ErrorKind.LOCAL_MODEL,
            f"This adapter does not fit its base model: {how}.",
            f"Check base_model_name_or_path in {Path(self._folder) / ADAPTER_CONFIG}.",
        )


def _is_spare(key: str, adapted: Any) -> bool:
    """Return whether PEFT lists a weight as unexpected though it has loaded it, or a copy of it."""
    copy = _SPARE_COPY.fullmatch(key)
    return key == "prompt_embeddings" or bool(copy and copy[1] in dict(adapted.named_modules()))


def _is_tuned(key: str, config: Any) -> bool:
    prefix = PEFT_TYPE_TO_PREFIX_MAPPING.get(config.peft_type)
    return bool(prefix) and prefix in key
