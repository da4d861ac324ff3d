"""The cache of providers' model lists. It is only a cache: one that cannot be used is ignored."""

import hashlib
import json
import time
from contextlib import suppress
from pathlib import Path

from playground.config.files import write_privately
from playground.config.folders import cache_folder
from playground.core.capabilities import ModelInfo

VERSION = 1


def load_list(source: str) -> tuple[list[ModelInfo], float] | None:
    """The list, and its age in seconds."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        content = json.loads(_path(source).read_bytes())
        if content["version"] == VERSION:
            models = [ModelInfo(str(name), mark) for name, mark in content["models"]]
            return models, abs(time.time() - content["fetched"])
    return None


def save_list(source: str, models: list[ModelInfo]) -> None:
    rows = [(model.name, model.gives_probabilities) for model in models]
    with suppress(OSError):
        content = {"version": VERSION, "fetched": time.time(), "models": rows}
        write_privately(_path(source), json.dumps(content))


def _path(source: str) -> Path:
    return cache_folder() / "models" / f"{hashlib.sha256(source.encode()).hexdigest()[:16]}.json"
