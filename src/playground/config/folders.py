"""Where the config, the cache and the data are kept."""

import os
from collections.abc import Callable
from pathlib import Path

import platformdirs


def config_folder() -> Path:
    return _folder("XDG_CONFIG_HOME", platformdirs.user_config_path)


def cache_folder() -> Path:
    return _folder("XDG_CACHE_HOME", platformdirs.user_cache_path)


def data_folder() -> Path:
    return _folder("XDG_DATA_HOME", platformdirs.user_data_path)


def _folder(variable: str, usual: Callable[..., Path]) -> Path:
    if home := os.environ.get(variable, "").strip():  # on macOS and Windows too
        return Path(home) / "playground"
    return usual("playground", appauthor=False)
