"""Named parameters and named line-ups.

The app saves each to a file of its own, so that it never rewrites a config and its comments.
"""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import tomli_w

from playground.config.files import read_text, read_toml, write_privately
from playground.config.folders import config_folder
from playground.config.lineups import lineup_table, read_lineup, read_params
from playground.config.settings import Config
from playground.config.table import Table
from playground.core.comparison import Lineup
from playground.core.errors import UsageError, reason, suggest
from playground.core.params import Value, plain_params

VERSION = 1
Kept = TypeVar("Kept")

_NAME = re.compile(r"\w[\w .+-]{0,59}")
_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"')


@dataclass(frozen=True)
class NamedStore(Generic[Kept]):
    noun: str
    key: str
    """Of its table in the config, and the name of its folder."""
    config: Config
    read: Callable[[Table], Kept]
    write: Callable[[Kept], dict[str, Any]]

    def names(self) -> list[str]:
        return sorted({*self._in_config.values, *self._files()})

    def load(self, name: str) -> Kept:
        name = name.strip().lower()
        if name in self._in_config.values:
            return self.read(self._in_config.table(name))
        if path := self._files().get(name):
            table = read_toml(path, VERSION)
            values = {key: value for key, value in table.values.items() if key != "version"}
            return self.read(replace(table, values=values))
        cure = suggest(name, self.names()) if self.names() else "Save one from the app."
        raise UsageError(f'There is no {self.noun} "{name}". {cure}')

    def save(self, name: str, kept: Kept) -> str:
        """Returns a sentence that says where it went."""
        path = self._path(name)
        try:
            aside = self._set_aside_if_commented(path)
            write_privately(path, tomli_w.dumps({"version": VERSION, **self.write(kept)}))
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {reason(error)}.") from None
        return f"Saved to {path}.{aside}"

    def delete(self, name: str) -> str:
        path = self._path(name)
        try:
            aside = self._set_aside_if_commented(path)
            path.unlink(missing_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot delete {path}: {reason(error)}.") from None
        return f'Deleted the {self.noun} "{name}".{aside}'

    @property
    def _in_config(self) -> Table:
        return self.config.root.verbatim(self.key).lowered()

    def _files(self) -> dict[str, Path]:
        paths = (config_folder() / self.key).glob("*.*")
        return {path.stem.lower(): path for path in paths if path.suffix.lower() == ".toml"}

    def _path(self, name: str) -> Path:
        name = name.strip().lower()
        if name in self._in_config.values:
            raise UsageError(
                f'The {self.noun} "{name}" is in {self.config.root.file}, which the app never '
                "writes. Edit it there, or choose another name."
            )
        if name not in self._files() and not _NAME.fullmatch(name):
            raise UsageError("Name it with up to 60 letters, digits, spaces, dots and dashes.")
        return self._files().get(name) or config_folder() / self.key / f"{name}.toml"

    def _set_aside_if_commented(self, path: Path) -> str:
        try:
            if not path.exists() or "#" not in _STRING.sub("", read_text(path)):
                return ""
        except UsageError:
            pass  # unreadable, so not of our writing
        kept = path.rename(path.with_name(f"{path.name}.{time.strftime('%Y%m%d-%H%M%S')}.bak"))
        return f" The file that you had edited is kept as {kept.name}."


def presets_of(config: Config) -> NamedStore[Mapping[str, Value]]:
    return NamedStore("preset", "presets", config, read_params, plain_params)


def lineups_of(config: Config) -> NamedStore[Lineup]:
    return NamedStore("line-up", "lineups", config, read_lineup, lineup_table)
