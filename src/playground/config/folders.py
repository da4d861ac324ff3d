"""Where the config, the cache and the data are kept."""

import os
from pathlib import Path

import platformdirs


def config_folder() -> Path:
    if home := os.environ.get("XDG_CONFIG_HOME", "").strip():  # on macOS and Windows too
        return Path(home) / "playground"
    return platformdirs.user_config_path("playground", appauthor=False)


def cache_folder() -> Path:
    if home := os.environ.get("XDG_CACHE_HOME", "").strip():
        return Path(home) / "playground"
    return platformdirs.user_cache_path("playground", appauthor=False)


def data_folder() -> Path:
    if home := os.environ.get("XDG_DATA_HOME", "").strip():
        return Path(home) / "playground"
    return platformdirs.user_data_path("playground", appauthor=False)
