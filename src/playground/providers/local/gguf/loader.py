"""Finds a GGUF file: by path, by alias, in the config's folders, or on the Hub."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from playground.core.capabilities import Capabilities
from playground.core.errors import ErrorKind, ModelError, suggest
from playground.core.events import OnEvent, Progress, Status
from playground.providers.local.interface import (
    Backend,
    local_capabilities,
    sampler_support,
)
from playground.providers.local.names import Placement, read_placement

_ON_HUB = re.compile(r"(\w[\w.-]*/[\w.-]+)(?:[/:](.+))?")
_SHARD = re.compile(r"-\d{5}(-of-(\d{5})\.gguf)$")


class LlamaLoader:
    def __init__(
        self,
        model: str,
        options: Mapping[str, Any],
        aliases: Mapping[str, Mapping[str, Any]],
        folders: Sequence[Path],
    ) -> None:
        self._model = model
        self._shared_options = options
        self._aliases = aliases
        self._folders = folders

    def describe(self) -> Capabilities:
        if path := self._local_file():
            from playground.providers.local.gguf.backend import describe

            context, template = self._options.get("context"), self._options.get("template", "")
            return describe(path, self._title, context, template)
        return local_capabilities(
            sampler_support(None, {}),
            title=self._title,
            summary="Runs on this machine, through llama.cpp.",
            download_bytes=sum(self._missing_files().values()),
        )

    def files(self) -> list[Path]:
        path = self._local_file()
        return [path.with_name(name) for name in _shards(path.name)] if path else []

    def load(self, emit: OnEvent) -> Backend:
        if self._placement.options.get("device") == "gpu":
            from playground.providers.local.gguf.backend import require_gpu

            require_gpu()
        if self._local_file() is None:
            from playground.providers.local import hub

            hub.download(self._on_hub()[0], self._missing_files(), emit)
        emit(Progress(Status.LOADING))

        from playground.providers.local.gguf.backend import LlamaBackend

        return LlamaBackend(self._local_file() or Path(), self.describe(), **self._options)

    @cached_property
    def _placement(self) -> Placement:
        def exists(name: str) -> bool:
            return name in self._aliases or self._on_disk(name) is not None

        placement = read_placement(self._model, exists, {"device": ("auto", "cpu", "gpu")})
        if "dtype" in placement.options:
            raise ModelError(
                ErrorKind.INVALID_REQUEST,
                "A GGUF model takes no dtype, since its precision is its file's.",
                "Leave dtype out, and name a file of the quantisation that you want.",
            )
        return placement

    @property
    def _source(self) -> str:
        name = self._placement.name
        return str(self._aliases.get(name, {}).get("source", name))

    @property
    def _title(self) -> str:
        name = self._placement.name
        title = name if name in self._aliases else Path(name.rpartition(":")[2]).stem
        return self._placement.titled(title)

    @property
    def _options(self) -> dict[str, Any]:
        options = {**self._shared_options, **self._aliases.get(self._placement.name, {})}
        options.pop("source", None)
        if device := self._placement.options.get("device"):
            # A number in the config may be all that the GPU has room for.
            options["gpu_layers"] = 0 if device == "cpu" else options.get("gpu_layers") or -1
        if context := self._placement.context:
            options["context"] = context
        return options

    def _on_disk(self, name: str) -> Path | None:
        written = Path(name).expanduser()
        paths = (written, *(folder / written for folder in self._folders))
        return next((path for path in paths if path.is_file()), None)

    def _local_file(self) -> Path | None:
        if path := self._on_disk(self._source):
            return path
        repo, name = self._on_hub()
        from playground.providers.local import hub

        folder = hub.newest_snapshot_with(repo, _shards(name)) if name else None
        return folder / _shards(name)[0] if folder else None

    def _on_hub(self) -> tuple[str, str]:
        """Return the Hub repository and the file that the source names."""
        match = _ON_HUB.fullmatch(self._source)
        if match and not match[1].endswith(".gguf") and not Path(match[1]).parent.is_dir():
            return match[1], match[2] or ""
        alias = f" {suggest(self._source, self._aliases)}" if self._aliases else ""
        raise ModelError(
            ErrorKind.INVALID_REQUEST,
            f"There is no file {self._source}.",
            f"Name a GGUF file, an alias of the config, or "
            f"OWNER/REPO/FILE.gguf on the Hugging Face Hub.{alias}",
        )

    def _missing_files(self) -> dict[str, int]:
        from playground.providers.local import hub

        repo, name = self._on_hub()
        sizes = {n: size for n, size in hub.list_files(repo).items() if n.endswith(".gguf")}
        if not set(_shards(name)) <= set(sizes):
            cure = suggest(name, sizes) if sizes else "It has no GGUF files."
            what = f'has no file "{name}"' if name else "is a repository: add /FILE.gguf"
            raise ModelError(ErrorKind.INVALID_REQUEST, f"{repo} {what}.", cure)
        return {part: sizes[part] for part in _shards(name) if not hub.find_cached(repo, part)}


def _shards(name: str) -> list[str]:
    if (match := _SHARD.search(name)) is None:
        return [name]
    return [f"{name[: match.start()]}-{n:05}{match[1]}" for n in range(1, int(match[2]) + 1)]
