"""Finding a transformers model's files, and learning what we can before torch is imported."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from playground.core.capabilities import Capabilities
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Progress, Status
from playground.providers.local.decoding.backend import (
    Backend,
    Emit,
    local_capabilities,
    sampler_support,
)

_SUMMARY = "Runs on this machine, through transformers."
_CONFIG = "config.json"
_SMALL_FILES = (".json", ".txt", ".model", ".jinja", ".tiktoken", ".spm")
_WEIGHTS = (("model", ".safetensors"), ("pytorch_model", ".bin"))
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
_SAMPLING_KEYS = ("temperature", "top_p", "top_k", "min_p", "typical_p")


@dataclass
class TransformersLoader:
    model: str
    device: str
    dtype: str
    trust_remote_code: bool

    def describe(self) -> Capabilities:
        if folder := self._local_folder():
            return self._read_capabilities(folder)
        return local_capabilities(
            sampler_support(None, {}),
            title=self._title,
            summary=_SUMMARY,
            download_bytes=sum(self._missing_files().values()),
        )

    def load(self, emit: Emit) -> Backend:
        folder = self._local_folder()
        if folder is None:
            from playground.providers.local import hub

            hub.download(self.model, self._missing_files(), emit)
            folder = Path(hub.find_cached(self.model, _CONFIG) or "").parent
        emit(Progress(Status.LOADING))
        capabilities = self._read_capabilities(folder)
        config = _read_json(folder / _CONFIG)

        from playground.providers.local.transformers.backend import TransformersBackend

        backend = TransformersBackend(
            folder, capabilities, _context_length(config), self.device, self.dtype,
            self.trust_remote_code,
        )  # fmt: skip
        summary = f"Runs on this machine: {backend.placement}."
        backend.capabilities = replace(capabilities, summary=summary)
        return backend

    @property
    def _title(self) -> str:
        return Path(self.model).name

    def _local_folder(self) -> Path | None:
        """The user's folder, or a whole copy in the cache. Neither needs the network."""
        folder = Path(self.model).expanduser()
        if (folder / _CONFIG).is_file():
            return folder
        if folder.exists() or self.model.startswith((".", "/", "~")):
            raise ModelError(
                ErrorKind.INVALID_REQUEST,
                f"There is no {folder / _CONFIG}. Name the folder that save_pretrained wrote.",
            )
        from playground.providers.local import hub

        config = hub.find_cached(self.model, _CONFIG)
        return Path(config).parent if config and _is_whole(Path(config).parent) else None

    def _missing_files(self) -> dict[str, int]:
        from playground.providers.local import hub

        sizes = {name: size for name, size in hub.list_files(self.model).items() if "/" not in name}
        endings = (*_SMALL_FILES, ".py") if self.trust_remote_code else _SMALL_FILES
        small = [name for name in sizes if name.endswith(endings)]
        for start, end in _WEIGHTS:
            # Not model.fp16.safetensors and its like: those are second copies.
            weights = [n for n in sizes if n == start + end or _is_shard(n, start, end)]
            if weights and _CONFIG in sizes:
                # Weights come last, so that having them means having everything.
                names = [*small, *weights]
                return {n: sizes[n] for n in names if not hub.find_cached(self.model, n)}
        raise ModelError(
            ErrorKind.INVALID_REQUEST,
            f"{self.model} has no {_CONFIG} and weights that transformers can load.",
        )

    def _read_capabilities(self, folder: Path) -> Capabilities:
        config = _read_json(folder / _CONFIG)
        defaults = _generation_defaults(_read_json(folder / "generation_config.json"))
        return local_capabilities(
            sampler_support(_context_length(config), defaults, _chat_template(folder)),
            continues_prompt=not config.get("is_encoder_decoder"),
            title=self._title,
            summary=_SUMMARY,
        )


def _chat_template(folder: Path) -> str:
    if (own_file := folder / "chat_template.jinja").is_file():
        return own_file.read_text(encoding="utf-8", errors="replace")
    return str(_read_json(folder / "tokenizer_config.json").get("chat_template"))


def _is_shard(name: str, start: str, end: str) -> bool:
    return name.startswith(start) and name.endswith(end) and "-of-" in name


def _is_whole(folder: Path) -> bool:
    if not any(any(folder.glob(pattern)) for pattern in ("tokenizer*", "vocab*", "*.model")):
        return False
    for start, end in _WEIGHTS:
        shards = _read_json(folder / f"{start}{end}.index.json").get("weight_map", {}).values()
        if all((folder / name).exists() for name in set(shards) or [start + end]):
            return True
    return False


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError) as error:
        raise ModelError(
            ErrorKind.LOCAL_MODEL, f"{path} is damaged ({error}). Fetch the model again."
        ) from None


def _context_length(config: Mapping[str, Any]) -> int | None:
    config = config.get("text_config") or config
    return next((config[key] for key in _CONTEXT_KEYS if isinstance(config.get(key), int)), None)


def _generation_defaults(generation: Mapping[str, Any]) -> dict[str, float]:
    """What `generate` would do: it is greedy unless the model asks to be sampled."""
    defaults = {key: generation.get(key) for key in ("repetition_penalty", *_SAMPLING_KEYS)}
    defaults["max_tokens"] = generation.get("max_new_tokens")
    if not generation.get("do_sample"):
        defaults |= dict.fromkeys(_SAMPLING_KEYS) | {"temperature": 0}
    return {name: value for name, value in defaults.items() if isinstance(value, int | float)}
