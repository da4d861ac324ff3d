"""Named parameters and named line-ups.

The app saves each to a file of its own, so that it never rewrites a config and its comments.
"""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import tomli_w

from playground.config.files import read_text, read_toml, write_privately
from playground.config.folders import config_folder
from playground.config.lineups import lineup_table, read_lineup, read_params
from playground.config.loading import Config
from playground.config.validation import Section
from playground.core.comparison import Lineup
from playground.core.errors import UsageError, reason, suggest
from playground.core.params import Value, plain_params

VERSION = 1
Item = TypeVar("Item")

_NAME = re.compile(r"\w[\w .+-]{0,59}")
_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"')


@dataclass(frozen=True)
class NamedStore(Generic[Item]):
    """Presets or line-ups by name: those in the config, and those in a folder beside it."""

    noun: str
    section: Section
    """Their table in the config. Their folder has the same name."""
    read: Callable[[Section], Item]
    write: Callable[[Item], dict[str, Any]]

    def names(self) -> list[str]:
        return sorted({*self.section.entries(), *self._files()})

    def load(self, name: str) -> Item:
        name = name.strip().lower()
        if in_config := self.section.entries().get(name):
            return self.read(in_config)
        if path := self._files().get(name):
            root = read_toml(path, VERSION)
            values = {key: value for key, value in root.normalised().items() if key != "version"}
            return self.read(Section(values, root.location))
        cure = suggest(name, self.names()) if self.names() else "Save one from the app."
        raise UsageError(f'There is no {self.noun} "{name}". {cure}')

    def save(self, name: str, item: Item) -> str:
        """Write the file, and return a sentence that says where it went."""
        path = self._path(name)
        try:
            aside = self._set_aside_if_commented(path)
            write_privately(path, tomli_w.dumps({"version": VERSION, **self.write(item)}))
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
    def _folder(self) -> Path:
        return config_folder() / self.section.location.key

    def _files(self) -> dict[str, Path]:
        paths = self._folder.glob("*.*")
        return {path.stem.lower(): path for path in paths if path.suffix.lower() == ".toml"}

    def _path(self, name: str) -> Path:
        name = name.strip().lower()
        if name in self.section.entries():
            raise UsageError(
                f'The {self.noun} "{name}" is in {self.section.location.file}, which the app never '
                "writes. Edit it there, or choose another name."
            )
        if name not in self._files() and not _NAME.fullmatch(name):
            raise UsageError("Name it with up to 60 letters, digits, spaces, dots and dashes.")
        return self._files().get(name) or self._folder / f"{name}.toml"

    def _set_aside_if_commented(self, path: Path) -> str:
        try:
            if not path.exists() or "#" not in _STRING.sub("", read_text(path)):
                return ""
        except UsageError:
            pass  # the app did not write an unreadable file, so keep a copy
        backup = path.rename(path.with_name(f"{path.name}.{time.strftime('%Y%m%d-%H%M%S')}.bak"))
        return f" The file that you had edited is kept as {backup.name}."


def presets_of(config: Config) -> NamedStore[Mapping[str, Value]]:
    return NamedStore("preset", config.presets, read_params, plain_params)


def lineups_of(config: Config) -> NamedStore[Lineup]:
    return NamedStore("line-up", config.lineups, read_lineup, lineup_table)
