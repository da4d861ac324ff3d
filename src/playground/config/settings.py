"""The config file. None is needed to start."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from playground.config.files import read_toml
from playground.config.folders import config_folder
from playground.config.table import Table

VERSION = 1


@dataclass(frozen=True, slots=True)
class Config:
    """Tables that another layer understands are checked there."""

    root: Table = field(default_factory=lambda: Table({}))
    found: bool = False

    @property
    def providers(self) -> Table:
        return self.root.verbatim("providers").lowered()

    @property
    def history(self) -> bool:
        return self.root.flag("history", True)

    @property
    def keys(self) -> Table:
        return self.root.table("keys")


def config_path(named: Path | None = None) -> Path:
    from_variable = os.environ.get("PLAYGROUND_CONFIG", "").strip()
    return Path(named or from_variable or config_folder() / "config.toml").expanduser()


def load_config(named: Path | None = None) -> Config:
    """A file that the user named has to exist; the default one need not."""
    path = config_path(named)
    if not (path.exists() or named or os.environ.get("PLAYGROUND_CONFIG", "").strip()):
        return Config(Table({}, str(path)))
    root = read_toml(path, VERSION)
    root.allow_only(["version", "theme", "history", "providers", "presets", "lineups", "keys"])
    return Config(root, found=True)
