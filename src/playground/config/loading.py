"""Finding and reading the config file. playground starts without one."""

import os
from pathlib import Path
from typing import Annotated

from msgspec import Struct

from playground.config.files import read_toml
from playground.config.folders import config_folder
from playground.config.validation import Location, Section
from playground.config.values import Flag, Number, Text, Version, between
from playground.core.limits import LONGEST_KEPT_S

VERSION = 1


class Config(Struct, frozen=True, forbid_unknown_fields=True):
    """The file's top level. Each section is checked by the code that knows its choices."""

    theme: Section
    providers: Section
    presets: Section
    lineups: Section
    keys: Section
    history: Flag = True
    keep_loaded: Annotated[Number, between(0, LONGEST_KEPT_S)] = 0
    embedding_model: Text = ""
    version: Version = VERSION

    @property
    def path(self) -> Path:
        """The file that was read, or that would have been if it were there."""
        return Path(self.providers.location.file)


def config_path(named: Path | None) -> Path:
    from_variable = os.environ.get("PLAYGROUND_CONFIG", "").strip()
    return Path(named or from_variable or config_folder() / "config.toml").expanduser()


def load_config(named: Path | None = None) -> Config:
    """Read the config. A file that the user named has to exist; the default one need not."""
    path = config_path(named)
    if path.exists() or named or os.environ.get("PLAYGROUND_CONFIG", "").strip():
        return read_toml(path, VERSION).read(Config)
    return Section({}, Location(str(path))).read(Config)
