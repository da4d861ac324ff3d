"""Checking what a user wrote against a typed struct, with errors that name the file and the key.

msgspec checks the values. This module takes it through a file table by table, because people spell
keys loosely, and because msgspec's own errors leave out the names of a dict's entries.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_origin, overload

import msgspec

from playground.core.errors import UsageError, suggest

Schema = TypeVar("Schema")

_SPELLINGS = {"colors": "colours", "truecolour": "truecolor"}
_LONGEST_REPEATED = 20
_struct_fields = cache(msgspec.structs.fields)


class Location(NamedTuple):
    """Where a value was written: the file, and a dotted key such as providers.lab.retries."""

    file: str = ""
    key: str = ""

    def at(self, key: str) -> "Location":
        return Location(self.file, f"{self.key}.{key}" if self.key else key)

    def error(self, problem: str) -> UsageError:
        return UsageError(f"{self.file}: {self.key} {problem}")

    def choose(self, value: str, choices: Collection[str]) -> str:
        """Return `value` if it is one of `choices`, or else raise an error that offers them."""
        if value not in choices:
            # A long one is not repeated: it may be a key, written in the wrong place.
            shown = f'"{value}"' if len(value) <= _LONGEST_REPEATED else "what it is"
            raise self.error(f"cannot be {shown}. {suggest(value, choices)}")
        return value

    def resolve(self, written: str) -> Path:
        """Return the path written here. A relative one starts at the file's folder."""
        if not written.isprintable():
            raise self.error("has a \\ that TOML read as an escape. Use 'single quotes'.")
        try:
            return Path(self.file).parent / Path(written).expanduser()
        except RuntimeError:
            raise self.error(f'has "{written}", whose home folder is unknown.') from None


@dataclass(frozen=True)
class Before:
    """An annotation that tidies a value before msgspec checks it."""

    tidy: Callable[[Any], Any]


@dataclass(frozen=True)
class After:
    """An annotation that takes a checked value and its location, and returns the one to keep."""

    check: Callable[[Any, Location], Any]


@dataclass(frozen=True)
class OwnKeys:
    """An annotation for a dict whose keys playground defines, so that their spelling is lenient."""

    known: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Section:
    """Part of a file. It is checked when it is read, so a faulty preset stops only its users."""

    value: object = None
    """None if the file does not have this section."""
    location: Location = field(default_factory=Location)

    @overload
    def read(self, schema: type[Schema]) -> Schema: ...
    @overload
    def read(self, schema: object) -> Any: ...
    def read(self, schema: object) -> Any:
        """Return the section as an instance of `schema`. An absent one is an empty table."""
        return _convert({} if self.value is None else self.value, schema, self.location)

    def verbatim(self) -> Mapping[str, Any]:
        """Return the section as a table, with its keys as they were written."""
        return _table({} if self.value is None else self.value, self.location)

    def normalised(self) -> dict[str, Any]:
        """Return the section as a table, with its keys in their canonical spelling."""
        return _respell(self.verbatim(), _own_spelling, self.location)

    def entries(self) -> dict[str, "Section"]:
        """Return the tables inside this one, by their names in lower case."""
        named = _respell(self.verbatim(), lambda name: name.strip().lower(), self.location)
        return {name: Section(value, self.location.at(name)) for name, value in named.items()}


def _convert(value: Any, schema: Any, location: Location) -> Any:
    if NoneType in get_args(schema):  # None is only ever a default
        schema = get_args(schema)[0]
    base, *notes = get_args(schema) if get_origin(schema) is Annotated else [schema]
    for note in notes:
        if isinstance(note, Before):
            value = note.tidy(value)

    if base is Section:
        value = Section(value, location)
    elif get_origin(base) is dict:
        value = _convert_dict(_table(value, location), get_args(base)[1], notes, location)
    elif get_origin(base) is list and isinstance(value, list):
        file, key = location
        places = (Location(file, f"{key}[{number}]") for number in range(1, len(value) + 1))
        items = zip(value, places, strict=True)
        value = [_convert(item, get_args(base)[0], place) for item, place in items]
    elif isinstance(base, type) and issubclass(base, msgspec.Struct):
        value = _convert_struct(_table(value, location), base, location)
    else:
        value = _convert_value(value, schema, notes, location)

    for note in notes:
        if isinstance(note, After):
            value = note.check(value, location)
    return value


def _convert_value(value: Any, schema: Any, notes: list[object], location: Location) -> Any:
    try:
        return msgspec.convert(value, schema, strict=False)
    except msgspec.ValidationError:
        # msgspec's own words may quote the value, which may be a key.
        wanted = [note.description for note in notes if isinstance(note, msgspec.Meta)]
        raise location.error(f"must be {wanted[-1] if wanted else 'text in quotes'}.") from None


def _convert_dict(
    table: Mapping[str, Any], schema: Any, notes: list[object], location: Location
) -> dict[str, Any]:
    if own_keys := next((note for note in notes if isinstance(note, OwnKeys)), None):
        table = _respell(table, _own_spelling, location)
        if own_keys.known is not None:
            _refuse_unknown(table, own_keys.known, location)
    return {key: _convert(value, schema, location.at(key)) for key, value in table.items()}


def _convert_struct(
    table: Mapping[str, Any], schema: type[msgspec.Struct], location: Location
) -> msgspec.Struct:
    table = _respell(table, _own_spelling, location)
    fields = {each.encode_name: each for each in _struct_fields(schema)}
    if schema.__struct_config__.forbid_unknown_fields:
        _refuse_unknown(table, fields, location)
    values = {}
    for key, each in fields.items():
        if key in table or each.type is Section:
            values[each.name] = _convert(table.get(key), each.type, location.at(key))
        elif each.required:
            raise location.at(key).error("is missing. Add it.")
    return schema(**values)


def _table(value: object, location: Location) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise location.error(f"must be a table. Start it with [{location.key}].")
    return value


def _refuse_unknown(table: Mapping[str, Any], known: Collection[str], location: Location) -> None:
    for key in table:
        if key not in known:
            raise location.at(key).error(f"is not a known key. {suggest(key, known)}")


def _own_spelling(written: str) -> str:
    key = re.sub(r"[-\s]", "_", written.strip().lower())
    return _SPELLINGS.get(key, key)


def _respell(
    table: Mapping[str, Any], spell: Callable[[str], str], location: Location
) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for written, value in table.items():
        if (key := spell(written)) in values:
            both_tables = isinstance(value, Mapping) and isinstance(values[key], Mapping)
            if not both_tables or value.keys() & values[key]:
                raise location.at(written).error("is set a second time. Remove one of them.")
            value = {**values[key], **value}  # [Providers.a] beside [providers.b]
        values[key] = value
    return values
