"""Loads a transformers model, and describes it before the slow import of torch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from playground.core.capabilities import Capabilities
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import OnEvent, Progress, Status
from playground.core.extras import require_package
from playground.providers.local.interface import (
    Backend,
    Embedder,
    local_capabilities,
    sampler_support,
)
from playground.providers.local.names import DTYPES, Placement, read_placement
from playground.providers.local.transformers.checkpoint import (
    CONFIG,
    MODULES,
    Checkpoint,
    Source,
    base_of,
    is_adapter,
    model_files,
    read_json,
)
from playground.providers.local.transformers.shortcuts import Level, rope_settings, rope_type

_SUMMARY = "Runs on this machine, through transformers."
_CHOICES = {"dtype": DTYPES, "device": ("auto", "cpu", "gpu", "cuda", "mps", "xpu")}
_SLOW = " No cache is known to be exact for it, so it reads everything again for each token."
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
_SAMPLING_KEYS = ("temperature", "top_p", "top_k", "min_p", "typical_p")


@dataclass
class TransformersLoader:
    model: str
    device: str
    dtype: str
    trust_remote_code: bool
    check_memory: bool = True

    def describe(self) -> Capabilities:
        source, adapter = self._base_and_adapter()
        if folder := source.folder():
            return self._read_capabilities(Checkpoint(folder, adapter))
        return local_capabilities(
            sampler_support(None, {}),
            shows_layers=True,
            sees=True,  # until it has been fetched, and can say
            title=self._title,
            summary=_SUMMARY,
            download_bytes=sum(source.missing_files().values()),
        )

    def files(self) -> list[Path]:
        source, adapter = self._base_and_adapter()
        folders = [each for each in (source.folder(), adapter) if each]
        return [file for folder in folders for file in model_files(folder)]

    def load(self, emit: OnEvent) -> Backend:
        checkpoint = self._fetch(emit)
        emit(Progress(Status.LOADING))
        capabilities = self._read_capabilities(checkpoint)
        config = read_json(checkpoint.base / CONFIG)

        from playground.providers.local.transformers.backend import TransformersBackend
        from playground.providers.local.transformers.weights import load_weights

        loaded = load_weights(
            checkpoint, *self._device_and_dtype, self.trust_remote_code, self.check_memory
        )
        backend = TransformersBackend(loaded, capabilities, self._context(config))
        summary = f"Runs on this machine: {backend.placement}."
        if backend.shortcuts.level is Level.PLAIN:
            summary += _SLOW
        backend.capabilities = replace(backend.capabilities, summary=summary)
        return backend

    def load_embedder(self, emit: OnEvent) -> Embedder | None:
        source = Source(self._placement.name, self.trust_remote_code)
        if not ((folder := source.fetch(emit)) / MODULES).is_file():
            return None
        if self._placement.context:
            raise ModelError(
                ErrorKind.INVALID_REQUEST, "An embedding model takes no context.", "Leave it out."
            )
        require_package("sentence_transformers", "An embedding model")
        source.fetch_modules(folder, emit)
        emit(Progress(Status.LOADING))

        from playground.providers.local.transformers.embedder import SentenceEmbedder

        return SentenceEmbedder(folder, *self._device_and_dtype, self.trust_remote_code)

    @cached_property
    def _placement(self) -> Placement:
        return read_placement(self.model, _is_folder, _CHOICES)

    @property
    def _device_and_dtype(self) -> tuple[str, str]:
        options = self._placement.options
        return options.get("device", self.device), options.get("dtype", self.dtype)

    @property
    def _title(self) -> str:
        name = self._placement.name
        if _is_folder(name):
            return self._placement.titled(Path(name).name)
        repo, at, revision = name.partition("@")  # a revision can have slashes: refs/pr/1
        return self._placement.titled(Path(repo).name + at + revision)

    def _base_and_adapter(self) -> tuple[Source, Path | None]:
        source = Source(self._placement.name, self.trust_remote_code)
        if (folder := source.folder()) and is_adapter(folder):
            return base_of(folder, self.trust_remote_code), folder
        return source, None

    def _context(self, config: Mapping[str, Any]) -> int | None:
        own, asked = context_length_of(config), self._placement.context
        if own and asked and asked > own:
            raise ModelError(
                ErrorKind.INVALID_REQUEST,
                f"This model has positions for only {own:,} tokens.",
                "Set a lower context.",
            )
        return asked or own

    def _fetch(self, emit: OnEvent) -> Checkpoint:
        folder = Source(self._placement.name, self.trust_remote_code).fetch(emit)
        if not is_adapter(folder):
            return Checkpoint(folder)
        source = base_of(folder, self.trust_remote_code)
        if is_adapter(base := source.fetch(emit)):
            raise ModelError(
                ErrorKind.INVALID_REQUEST,
                f"This adapter's base, {source.name}, is itself an adapter.",
                "Merge that one into "
                "its own base with merge_and_unload, and name the result as this one's base.",
            )
        return Checkpoint(base, folder)

    def _read_capabilities(self, checkpoint: Checkpoint) -> Capabilities:
        config = read_json(checkpoint.base / CONFIG)
        stated = config, checkpoint.generation_config(), checkpoint.chat_template()
        return capabilities_of(
            *stated, self._context(config), checkpoint.has_processor, self._title
        )


def capabilities_of(
    config: Mapping[str, Any],
    generation: Mapping[str, Any],
    template: str,
    context: int | None,
    sees: bool,
    title: str,
) -> Capabilities:
    return local_capabilities(
        sampler_support(context, _generation_defaults(generation), template),
        sees,
        continues_prompt=not config.get("is_encoder_decoder"),
        shows_layers=not config.get("is_encoder_decoder"),
        title=title,
        summary=_SUMMARY,
    )


def _is_folder(name: str) -> bool:
    return Path(name).expanduser().is_dir()


def context_length_of(config: Mapping[str, Any]) -> int | None:
    config = config.get("text_config") or config
    length = next((config[k] for k in _CONTEXT_KEYS if isinstance(config.get(k), int)), 0)
    ropes = rope_settings(config.get("rope_parameters") or config.get("rope_scaling"))
    # Dynamic scaling only begins at the length that the config gives.
    factors = [rope.get("factor") or 1 for rope in ropes if rope_type(rope) == "dynamic"]
    return int(length * min(factors, default=1)) if length > 0 else None


def _generation_defaults(generation: Mapping[str, Any]) -> dict[str, float]:
    """Return the defaults of transformers' `generate`, which is greedy without `do_sample`."""
    defaults = {key: generation.get(key) for key in ("repetition_penalty", *_SAMPLING_KEYS)}
    defaults["max_tokens"] = generation.get("max_new_tokens")
    if not generation.get("do_sample"):
        defaults |= dict.fromkeys(_SAMPLING_KEYS) | {"temperature": 0}
    return {name: value for name, value in defaults.items() if isinstance(value, int | float)}
