"""The theme last chosen in the app, which has a file of its own so that no config is rewritten."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from playground.config.files import read_bytes, write_privately
from playground.config.folders import data_folder
from playground.config.loading import Config, load_config
from playground.config.themes import theme_name
from playground.core.errors import UsageError, reason
from playground.core.text import well_formed

VERSION = 1
_LARGEST_FILE = 2**20


class NewerFormatError(UsageError):
    """The file is from a later release, and so is neither read nor replaced."""


class _Versioned(msgspec.Struct):
    version: int


class SavedTheme(msgspec.Struct, frozen=True):
    version: int
    name: str
    configs: dict[str, str | None]
    """For each config file's path, the theme that it named when the user chose another."""

    def outranks(self, config: Config) -> bool:
        """Return whether the config names no theme, or still the one that was overruled."""
        return configured_theme(config) in (None, self.configs.get(_key(config)))

    def is_out_of_date(self, config: Config) -> bool:
        """Return whether the config's theme has been edited since it was overruled."""
        now = configured_theme(config)
        return self.configs.get(_key(config), now) != now

    def updated_for(self, config: Config) -> "SavedTheme":
        """Forget an edited config's old theme, so that going back to it counts as an edit."""
        configs = self.configs | {_key(config): None}
        if not self.outranks(config):
            del configs[_key(config)]
        return SavedTheme(VERSION, self.name, configs)


def configured_theme(config: Config) -> str | None:
    return None if config.theme.value is None else theme_name(config.theme.read(str))


def saved_theme_path() -> Path:
    return data_folder() / "theme.json"


def read_saved_theme() -> SavedTheme | None:
    path = saved_theme_path()
    if not os.path.isfile(path):  # noqa: PTH113 (pathlib raises for a folder that is closed to us)
        return None
    data = read_bytes(path, _LARGEST_FILE)
    try:
        if msgspec.json.decode(data, type=_Versioned).version > VERSION:
            raise NewerFormatError(f"{path} is from a newer playground. Upgrade, or delete it.")
        return msgspec.json.decode(data, type=SavedTheme)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise UsageError(f"{path} is damaged.") from None


def save_theme(name: str, config: Config) -> str | None:
    """Save `name` as the theme to start with, and return the config's theme that it overrules."""
    overruled = configured_theme(config)
    with suppress(UsageError):  # an edit made since the launch is older than this choice too
        overruled = configured_theme(load_config(config.path))
    try:
        earlier = read_saved_theme()
    except NewerFormatError:
        raise
    except UsageError:
        earlier = None
    configs = (earlier.configs if earlier else {}) | {_key(config): overruled}
    _write(SavedTheme(VERSION, well_formed(name), configs))
    return overruled


def note_config_edit(config: Config) -> None:
    """Record any edit of the config's theme. A failure to write is ignored."""
    with suppress(UsageError):
        if (saved := read_saved_theme()) and saved.is_out_of_date(config):
            _write(saved.updated_for(config))


def _write(saved: SavedTheme) -> None:
    path = saved_theme_path()
    try:
        write_privately(path, msgspec.json.encode(saved).decode() + "\n")
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {reason(error)}.") from None


def _key(config: Config) -> str:
    # Links are not followed, since a dotfile manager may point one at a new file each time.
    return well_formed(str(config.path.absolute()))
