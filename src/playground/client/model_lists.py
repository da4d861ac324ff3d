"""The cache of providers' model lists. It is only a cache: one that cannot be used is ignored."""

import hashlib
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from playground.config.files import write_privately
from playground.config.folders import cache_folder
from playground.core.capabilities import ModelInfo
from playground.core.text import well_formed

VERSION = 1


class _CachedList(msgspec.Struct):
    version: int
    fetched: float
    models: list[tuple[str, bool | None]]


def load_list(source: str) -> tuple[list[ModelInfo], float] | None:
    """Return the cached list and its age in seconds, or None if there is none to use."""
    with suppress(OSError, msgspec.DecodeError):
        cached = msgspec.json.decode(_path(source).read_bytes(), type=_CachedList)
        if cached.version == VERSION:
            return [ModelInfo(*row) for row in cached.models], abs(time.time() - cached.fetched)
    return None


def save_list(source: str, models: list[ModelInfo]) -> None:
    rows = [(well_formed(model.name), model.gives_probabilities) for model in models]
    content = msgspec.json.encode(_CachedList(VERSION, time.time(), rows))
    with suppress(OSError):
        write_privately(_path(source), content.decode())


def _path(source: str) -> Path:
    return cache_folder() / "models" / f"{hashlib.sha256(source.encode()).hexdigest()[:16]}.json"
