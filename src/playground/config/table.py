"""Reading a table of the config, with errors that name the file and the key."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from playground.core.errors import UsageError, suggest

_SPELLINGS = {"colors": "colours", "truecolour": "truecolor"}


@dataclass(frozen=True, slots=True)
class Table:
    values: Mapping[str, Any]
    file: str = ""
    path: str = ""
    """The table's dotted name, such as providers.lab."""

    def error(self, key: str, problem: str) -> UsageError:
        return UsageError(f"{self.file}: {self._dotted(key)} {problem}")

    def allow_only(self, keys: Collection[str]) -> None:
        for key in self.values:
            if key not in keys:
                raise self.error(key, f"is not a known key. {suggest(key, keys)}")

    def tidied(self) -> "Table":
        """With our own keys as we spell them, whatever their case or their dashes."""
        return self._respelt(lambda key: _SPELLINGS.get(tidy := re.sub(r"[-\s]", "_", key), tidy))

    def lowered(self) -> "Table":
        return self._respelt(lambda key: key)

    def table(self, key: str) -> "Table":
        return self.verbatim(key).tidied()

    def tables(self, key: str, shorthand: str) -> list["Table"]:
        """A list of tables. A bare text in it is a table that has only the key `shorthand`."""
        items = self.values.get(key, [])
        if not isinstance(items, list) or not all(isinstance(i, str | Mapping) for i in items):
            raise self.error(key, "must be a list.")
        tables = ({shorthand: item} if isinstance(item, str) else item for item in items)
        path = self._dotted(key)
        return [Table(t, self.file, f"{path}[{n}]").tidied() for n, t in enumerate(tables, 1)]

    def verbatim(self, key: str) -> "Table":
        """A table whose keys are the user's own: headers, fields of a body, models' names."""
        values = self.values.get(key, {})
        if not isinstance(values, Mapping):
            raise self.error(key, f"must be a table. Start it with [{self._dotted(key)}].")
        return Table(values, self.file, self._dotted(key))

    def text(self, key: str, default: str | None = None) -> str:
        return self.exact_text(key, default).strip()

    def exact_text(self, key: str, default: str | None = None) -> str:
        value = self._get(key, default)
        if not isinstance(value, str):
            raise self.error(key, "must be text in quotes.")
        return value

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        if key not in self.values and default is None:
            raise self.error(key, f"is missing. {suggest('', choices)}")
        value = self.text(key, default).lower()
        if value not in choices:
            raise self.error(key, f'cannot be "{value}". {suggest(value, choices)}')
        return value

    def flag(self, key: str, default: bool | None = None) -> bool:
        value = str(self._get(key, default)).strip().lower()
        if value not in ("true", "false"):
            raise self.error(key, "must be true or false.")
        return value == "true"

    def number(self, key: str, default: float, low: float, high: float) -> float:
        try:
            number = float(str(self._get(key, default)))
        except ValueError:
            number = None
        if number is None or not low <= number <= high:
            raise self.error(key, f"must be a number from {low} to {high}.")
        return number

    def integer(self, key: str, default: int, low: int, high: int) -> int:
        number = self.number(key, default, low, high)
        if not number.is_integer():
            raise self.error(key, f"must be a whole number from {low} to {high}.")
        return int(number)

    def texts(self, key: str) -> list[str]:
        values = self._get(key, [])
        if isinstance(values, str):
            values = [values]
        if not isinstance(values, list) or not all(isinstance(v, str) for v in values):
            raise self.error(key, 'must be a list of texts, such as ["a", "b"].')
        return [value.strip() for value in values]

    def path_to(self, key: str, written: str) -> Path:
        """A relative path starts at the config file's folder."""
        if not written.isprintable():
            raise self.error(key, "has a \\ that TOML read as an escape. Use 'single quotes'.")
        try:
            return Path(self.file).parent / Path(written).expanduser()
        except RuntimeError:
            raise self.error(key, f'has "{written}", whose home folder is unknown.') from None

    def json_table(self, key: str) -> dict[str, Any]:
        try:
            return dict(json.loads(json.dumps(self.verbatim(key).values, allow_nan=False)))
        except (TypeError, ValueError):
            raise self.error(key, "cannot be sent as JSON. Put dates in quotes.") from None

    def _respelt(self, spell: Callable[[str], str]) -> "Table":
        values: dict[str, Any] = {}
        for written, value in self.values.items():
            key = spell(written.strip().lower())
            if key in values:
                halves = (values[key], value)
                if not all(isinstance(h, Mapping) for h in halves) or value.keys() & values[key]:
                    raise self.error(written, "is set a second time. Remove one of them.")
                value = {**values[key], **value}  # [Providers.a] beside [providers.b]
            values[key] = value
        return replace(self, values=values)

    def _get(self, key: str, default: object) -> object:
        value = self.values.get(key, default)
        if value is None:
            raise self.error(key, "is missing.")
        return value

    def _dotted(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key
