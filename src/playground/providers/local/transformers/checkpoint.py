"""Finds a model's files, in a folder or on the Hub, and downloads those that are missing."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import OnEvent
from playground.providers.local.names import cached_snapshots

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
MODULES = "modules.json"
_GENERATION_CONFIG = "generation_config.json"
_TOKENIZER_CONFIG = "tokenizer_config.json"
_SMALL_FILES = (".json", ".txt", ".model", ".jinja", ".tiktoken", ".spm", ".codes", ".tokenizer")
_TOKENIZER_FILES = ("tokenizer*", "vocab*", "*.model", "*.tiktoken", "*.spm", "tekken.json")
_WEIGHTS = (("model", ".safetensors"), ("pytorch_model", ".bin"))
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_SHORT_COMMIT = re.compile(r"[0-9a-f]{7,39}")


class Checkpoint(NamedTuple):
    """The folder of a model, and that of an adapter to put on it."""

    base: Path
    adapter: Path | None = None

    @property
    def tokenizer_folder(self) -> Path:
        if self.adapter and any(f.name != _TOKENIZER_CONFIG for f in tokenizer_files(self.adapter)):
            return self.adapter
        return self.base

    @property
    def has_processor(self) -> bool:
        """Whether it is a vision model with what prepares its images."""
        config = read_json(self.base / CONFIG)
        files = (self.base / name for name in ("preprocessor_config.json", "processor_config.json"))
        return (
            "vision_config" in config
            and not config.get("is_encoder_decoder")
            and any(map(Path.is_file, files))
        )

    def generation_config(self) -> dict[str, Any]:
        own = read_json(self.adapter / _GENERATION_CONFIG) if self.adapter else {}
        return own or read_json(self.base / _GENERATION_CONFIG)

    def chat_template(self) -> str:
        """Return the chat template, which a vision wrapper may have only among its processor's."""
        for folder in filter(None, (self.adapter, self.base)):
            if (own_file := folder / "chat_template.jinja").is_file():
                return own_file.read_text(encoding="utf-8", errors="replace")
            for name in (_TOKENIZER_CONFIG, "chat_template.json", "processor_config.json"):
                if template := read_json(folder / name).get("chat_template"):
                    return str(template)
        return ""


@dataclass(frozen=True)
class Source:
    """A folder, or a repository on the Hub as OWNER/NAME or OWNER/NAME@REVISION."""

    name: str
    with_code: bool

    def folder(self) -> Path | None:
        """Return the user's folder, or a whole copy in the cache. Neither needs the network."""
        folder = Path(self.name).expanduser()
        if (folder / CONFIG).is_file() or (folder / ADAPTER_CONFIG).is_file():
            return folder
        if folder.is_file() and folder.suffix.lower() == ".gguf":
            raise ModelError(
                ErrorKind.INVALID_REQUEST, "This is a GGUF.", f"Name llama:{self.name}."
            )
        if folder.exists() or self.name.startswith((".", "/", "~")):
            raise ModelError(
                ErrorKind.INVALID_REQUEST,
                f"There is no {folder / CONFIG}.",
                "Name the folder that save_pretrained wrote.",
            )
        cached = self._snapshot()
        return cached if cached and self._is_whole(cached) else None

    def missing_files(self) -> dict[str, int]:
        from playground.providers.local import hub

        repo, revision = self._on_hub
        sizes = {name: size for name, size in self._list_files().items() if "/" not in name}
        endings = (*_SMALL_FILES, ".py") if self.with_code else _SMALL_FILES
        # Weights come last, so that having them means having everything.
        names = [*(name for name in sizes if name.endswith(endings)), *self._weights_among(sizes)]
        return {name: sizes[name] for name in names if not hub.find_cached(repo, name, revision)}

    def fetch(self, emit: OnEvent) -> Path:
        """Return the folder, after downloading what it lacks."""
        if folder := self.folder():
            return folder
        from playground.providers.local import hub

        repo, revision = self._on_hub
        hub.download(repo, self.missing_files(), emit, revision)
        if folder := self._snapshot():
            return folder
        raise ModelError(
            ErrorKind.LOCAL_MODEL, f"{self.name} changed while it was downloaded.", "Run again."
        )

    def fetch_modules(self, folder: Path, emit: OnEvent) -> None:
        """Download the folders of a sentence-transformers checkpoint's pooling and projections."""
        modules = json.loads((folder / MODULES).read_bytes())
        # Normalising has no files.
        paths = {each["path"] for each in modules if not each["type"].endswith("Normalize")}
        lacking = {path for path in paths if not any((folder / path).glob("*.json"))}
        if lacking and not Path(self.name).expanduser().is_dir():
            from playground.providers.local import hub

            sizes = {n: s for n, s in self._list_files().items() if n.partition("/")[0] in lacking}
            # The JSON comes last, so that having it means having everything.
            order = sorted(sizes, key=lambda name: name.endswith(".json"))
            repo, revision = self._on_hub
            hub.download(repo, {name: sizes[name] for name in order}, emit, revision)

    @property
    def _on_hub(self) -> tuple[str, str]:
        repo, at, revision = self.name.partition("@")
        if at and not revision:
            raise ModelError(
                ErrorKind.INVALID_REQUEST,
                f'"{self.name}" names no revision.',
                "Put a branch, a tag or a commit after the @.",
            )
        return repo, revision or "main"

    def _snapshot(self) -> Path | None:
        from playground.providers.local import hub

        repo, revision = self._on_hub
        for name in (CONFIG, ADAPTER_CONFIG):
            if path := hub.find_cached(repo, name, revision):
                return Path(path).parent
        if _SHORT_COMMIT.fullmatch(revision):
            found = {f for f in cached_snapshots(repo).values() if f.name.startswith(revision)}
            if len(found) == 1:
                return found.pop()
        return None

    def _list_files(self) -> dict[str, int]:
        from playground.providers.local import hub

        repo, revision = self._on_hub
        try:
            return hub.list_files(repo, revision)
        except ModelError as error:
            whole = [name for name, at in cached_snapshots(repo).items() if self._is_whole(at)]
            if error.kind is ErrorKind.CONNECTION and whole:
                error.hint += f" The cache has {', '.join(whole)}."
            raise

    def _weights_among(self, names: Collection[str]) -> list[str]:
        adapter = [name for name in _ADAPTER_WEIGHTS if name in names and ADAPTER_CONFIG in names]
        for start, end in _WEIGHTS:
            # Not model.fp16.safetensors and its like: those are second copies.
            weights = [n for n in names if n == start + end or _is_shard(n, start, end)]
            if weights and CONFIG in names:
                return [*adapter[:1], *weights]
        if adapter:
            return adapter[:1]
        cure = ""
        if any(name.endswith(".gguf") for name in names):
            cure = f"For its GGUF files, name llama:{self._on_hub[0]}/FILE.gguf."
        raise ModelError(
            ErrorKind.INVALID_REQUEST,
            f"{self.name} has no {CONFIG} and weights that transformers can load.",
            cure,
        )

    def _is_whole(self, folder: Path) -> bool:
        if is_adapter(folder):
            return adapter_weights(folder) is not None
        if self.with_code and not _has_code(folder):  # it was first fetched without being trusted
            return False
        return (folder / CONFIG).is_file() and bool(
            tokenizer_files(folder) and weight_files(folder)
        )


def is_adapter(folder: Path) -> bool:
    """Return whether the folder holds an adapter whose base is elsewhere."""
    return (folder / ADAPTER_CONFIG).is_file() and not weight_files(folder)


def base_of(adapter: Path, with_code: bool) -> Source:
    config = read_json(adapter / ADAPTER_CONFIG)
    name, revision = config.get("base_model_name_or_path"), config.get("revision")
    cure = f"Set base_model_name_or_path in {adapter / ADAPTER_CONFIG} to a folder or a Hub name."
    if not name or not isinstance(name, str):
        raise ModelError(ErrorKind.INVALID_REQUEST, "This adapter names no base model.", cure)
    # A relative path dates from where the adapter was trained, which is often just above it.
    for folder in (Path(name).expanduser(), adapter / name, adapter.parent / name):
        if (folder / CONFIG).is_file():
            return Source(str(folder), with_code)
    if name.startswith((".", "/", "~")) or name.count("/") > 1 or Path(name).exists():
        raise ModelError(
            ErrorKind.INVALID_REQUEST, f"This adapter's base model is not at {name}.", cure
        )
    return Source(f"{name}@{revision}" if revision else name, with_code)


def adapter_weights(folder: Path) -> Path | None:
    return next((folder / name for name in _ADAPTER_WEIGHTS if (folder / name).is_file()), None)


def weight_files(folder: Path) -> list[Path]:
    """Return the files of a model's weights, or none unless all of them are there."""
    for start, end in _WEIGHTS:
        shards = read_json(folder / f"{start}{end}.index.json").get("weight_map", {}).values()
        files = [folder / name for name in set(shards) or [start + end]]
        if all(file.exists() for file in files):
            return files
    return []


def model_files(folder: Path) -> list[Path]:
    """Return the files that a model may be loaded from, with those of its modules and templates."""
    endings = (*_SMALL_FILES, ".py", *(end for _, end in _WEIGHTS))
    inner = (folder.glob(pattern) for pattern in ("[0-9]*_*/*", "additional_chat_templates/*"))
    return [file for file in chain(folder.iterdir(), *inner) if file.name.endswith(endings)]


def tokenizer_files(folder: Path) -> list[Path]:
    return [file for pattern in _TOKENIZER_FILES for file in folder.glob(pattern)]


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError) as error:
        raise ModelError(
            ErrorKind.LOCAL_MODEL, f"{path} is damaged ({error}).", "Fetch the model again."
        ) from None


def _has_code(folder: Path) -> bool:
    classes: Mapping[str, Any] = read_json(folder / CONFIG).get("auto_map") or {}
    # "--" marks a class of another repository, which transformers finds by itself.
    own = [name for name in classes.values() if isinstance(name, str) and "--" not in name]
    return not own or any(folder.glob("*.py"))


def _is_shard(name: str, start: str, end: str) -> bool:
    return name.startswith(start) and name.endswith(end) and "-of-" in name
