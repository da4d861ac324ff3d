"""Suites: a set's data, task, variants and thresholds in one TOML file.

Users commit these files, so add keys and change none. A key is named like its flag.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar, cast

import msgspec
from msgspec import Meta, Struct, field, structs

from playground.config.files import read_prompt, read_toml
from playground.config.loading import Config
from playground.config.validation import After, Before, Location, Section
from playground.config.values import (
    Flag,
    Integer,
    Number,
    Text,
    Version,
    Word,
    between,
    one_of,
    whole_between,
)
from playground.core.comparison import Lineup, PaneSetup
from playground.core.conversation_edits import ConversationEdits, Examples
from playground.core.errors import UsageError, suggest
from playground.core.limits import MOST_EXAMPLES, MOST_JOBS, MOST_PANES, MOST_REPEATS, MOST_ROWS
from playground.core.params import PARAMS, UNSET
from playground.core.request import Mode, ModelRef
from playground.core.steering import STEER, Vectors
from playground.importers.data.reading import READERS
from playground.providers.local.names import split_placement
from playground.providers.registry import Registry
from playground.runs.eval.record import Task
from playground.runs.eval.row_checks import CheckReader, with_checks
from playground.runs.eval.templates import RowTemplate
from playground.runs.options import OptionReader
from playground.wire.tools import parse_json

VERSION = 1
ENDING = ".toml"
Table = TypeVar("Table", bound="_Settings")


@contextmanager
def _faults_at(location: Location) -> Iterator[None]:
    try:
        yield
    except (UsageError, TypeError) as error:
        raise location.error(f"is wrong: {error}") from None


def _resolved(written: str, location: Location) -> str:
    if not written:
        raise location.error("is empty. Name a file, or leave it out.")
    return str(location.resolve(written))


def _valid_template(source: str, location: Location) -> str:
    if not source:
        raise location.error("is empty. Fill it in, or leave it out.")
    with _faults_at(location):
        return RowTemplate("it", source).source


def _valid_check(written: str, location: Location) -> str:
    with _faults_at(location):
        CheckReader(with_checks(Task(), [written]))
    return written


def _json_or_path(value: object, location: Location) -> object:
    """Read tools or a schema: a file, a table, or JSON text, which unlike TOML can hold null."""
    if not isinstance(value, str) or value == UNSET:
        return value
    if not value.lstrip().startswith(("[", "{")):
        return _resolved(value.strip(), location)
    with _faults_at(location):
        return parse_json(value, "its JSON")


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | Mapping) else value


def _under(key: str) -> Before:
    return Before(lambda value: {key: value} if isinstance(value, str) else value)


_File: TypeAlias = Annotated[Text, After(_resolved)]
_Template: TypeAlias = Annotated[str, After(_valid_template)]
_Json: TypeAlias = Annotated[Any, After(_json_or_path)]
_TEXTS = Meta(description='a list of texts, such as ["a", "b"]')


class _Examples(Struct, forbid_unknown_fields=True):
    data: _File = ""
    count: Annotated[Integer, whole_between(0, MOST_EXAMPLES)] | None = None
    reply: _Template = ""
    seed: Annotated[Integer, Meta(description="a whole number")] | None = None
    sheet: str = ""
    encoding: Text = ""


class _Settings(Struct, kw_only=True):
    """The keys that a suite and each of its variants both take, beside the parameters."""

    prompt: _Template | None = None
    prompt_file: _File | None = None
    examples: Annotated[_Examples, _under("data")] = field(default_factory=_Examples)
    mode: Annotated[Word, one_of(*Mode)] | None = None
    system: str | None = None
    system_file: _File | None = None
    prefill: str | None = None
    tools: _Json = None
    tool_choice: Any = None
    schema: _Json = None
    preset: Text | None = None
    params: Section = Section()


class _Variant(_Settings):
    model: Text
    label: Text = ""
    device: Text = ""
    dtype: Text = ""
    edits: str = "{}"
    """The turns and images that were added in the app, as JSON."""


class _Suite(_Settings):
    version: Version = VERSION
    variants: Annotated[
        list[Annotated[Section, _under("model")]], Before(_listed), Meta(description="a list")
    ] = field(default_factory=list)
    data: _File | None = None
    limit: Annotated[Integer, whole_between(1, MOST_ROWS)] | None = None
    data_format: Annotated[Word, one_of(*READERS)] | None = None
    sheet: str | None = None
    encoding: Text | None = None
    checks: Annotated[list[Annotated[str, After(_valid_check)]], Before(_listed), _TEXTS] | None = (
        None
    )
    expect: _Template | None = None
    expect_index: _Template | None = None
    exact: Flag | None = None
    choice: Annotated[list[_Template], _TEXTS] | None = None
    choices: Annotated[Text, Meta(description="a column's name. For a list, use choice")] | None = (
        None
    )
    target: _Template | None = None
    judge: Text | None = None
    judge_labels: Annotated[list[Text], Before(_listed), _TEXTS] | None = None
    labelled_reply: Text | None = None
    image_column: Text | None = None
    skip_media: Annotated[list[Text], Before(_listed), _TEXTS] | None = None
    repeat: Annotated[Integer, whole_between(1, MOST_REPEATS)] | None = None
    jobs: Annotated[Integer, whole_between(1, MOST_JOBS)] | None = None
    truncate: Flag | None = None
    sequential: Flag | None = None
    fail_under: Annotated[Number, between(0, 1)] | None = None
    fail_on_regression: Flag | None = None
    baseline: _File | None = None
    reuse: _File | None = None


_SHARED_SETTINGS = ("truncate", "sequential")
_RENAMED = {"data": "path", "checks": "check"}


class Suite(NamedTuple):
    folder: Path
    """Where its paths start, which those of its Python checks still need."""
    options: dict[str, Any]
    """Its data, task and thresholds, by the names of their flags."""
    lineup: Lineup
    examples: Examples
    """The examples that its variants share, which they already have."""
    notices: list[str]


def is_suite(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and os.fspath(path).lower().endswith(ENDING)


def read_suite(path: Path, config: Config, registry: Registry) -> Suite:
    """Read a suite, or raise `UsageError` with the faulty key. It runs none of its code."""
    root = read_toml(path := path.expanduser(), VERSION)
    table, settings = _read_table(root, _Suite, config)
    location, examples = root.location, Examples(**structs.asdict(table.examples))
    if len(table.variants) > MOST_PANES:
        raise location.at("variants").error(f"has over {MOST_PANES}. Leave some out.")
    keys = [key for key in _Suite.__struct_fields__ if not hasattr(_Settings, key)]
    options = {_RENAMED.get(key, key): getattr(table, key) for key in keys}
    settings |= {key: options.pop(key) for key in _SHARED_SETTINGS}
    options["prompt"] = settings.pop("prompt", None)
    del options["version"], options["variants"]
    if table.judge is not None:
        options["judge"] = str(_model(table.judge, location.at("judge"), registry))

    reader, notices = OptionReader(config, settings, for_set=True), list[str]()
    # A row's own tools and schema outrank an empty shared setting, so each variant unsets them.
    unset = {name: UNSET for name in ("tools", "schema") if settings.get(name) == UNSET}
    panes = []
    for section in table.variants:
        variant, own = _read_table(section, _Variant, config)
        own_reader = OptionReader(config, unset | own, for_set=True)
        panes.append(_pane(variant, section.location, examples, registry).merge(own_reader.shared))
        notices += own_reader.notices
    with _faults_at(location.at("tool_choice")):
        lineup = reader.share(Lineup(panes))
    for at, section in enumerate(table.variants):
        with _faults_at(section.location):
            panes[at] = reader.vary(lineup, panes[at], panes[at])
    given = {name: value for name, value in options.items() if value is not None}
    lineup = replace(lineup, panes=panes)
    return Suite(path.parent, given, lineup, examples, [*reader.notices, *notices])


def _read_table(
    section: Section, schema: type[Table], config: Config
) -> tuple[Table, dict[str, Any]]:
    """Return a table, and its settings as options that are known to be valid."""
    location, written = section.location, section.normalised()
    for key in written:
        if key not in PARAMS and key not in schema.__struct_fields__:
            raise location.at(key).error(f"is not a known key. {_cure_for(key, schema)}")
    table = section.read(schema)
    nested = table.params.normalised()
    places = {key: location.at(key) for key in (*_Settings.__struct_fields__, *PARAMS)}
    places |= {key: table.params.location.at(key) for key in nested}
    for key in nested:
        if key not in PARAMS:
            raise places[key].error(f"is not a known key. {suggest(key, PARAMS)}")
        if key in written:
            raise places[key].error("is set a second time. Remove one of them.")
    keys = [key for key in _Settings.__struct_fields__ if key not in ("examples", "params")]
    options = {key: getattr(table, key) for key in keys if getattr(table, key) is not None}
    options |= {key: value for key, value in written.items() if key in PARAMS} | nested
    for key in ("prompt", "system"):
        if path := options.pop(f"{key}_file", None):
            if key in options:
                raise places[f"{key}_file"].error(f"and {key} are both set. Remove one of them.")
            with _faults_at(places[f"{key}_file"]):
                options[key] = read_prompt(Path(path))
    if STEER in options:
        with _faults_at(places[STEER]):
            vectors = cast(Vectors, PARAMS[STEER].read(options[STEER]))
        folder = Path(location.file).parent
        options[STEER] = {str(folder / Path(p).expanduser()): each for p, each in vectors.items()}
    for key, value in options.items():
        with _faults_at(places[key]):
            OptionReader(config, {key: value}, for_set=True)
    return table, options


def _cure_for(key: str, schema: type[_Settings]) -> str:
    if key in _Suite.__struct_fields__:
        return "It is for the whole suite, so move it above the first [[variants]]."
    if key.removesuffix("s") in _Variant.__struct_fields__ and schema is _Suite:
        return "Give each model a [[variants]] table, with its model and its label."
    return suggest(key, [*schema.__struct_fields__, *PARAMS])


def _pane(table: _Variant, location: Location, shared: Examples, registry: Registry) -> PaneSetup:
    model = _model(table.model, location.at("model"), registry)
    placement = {key: value for key in ("device", "dtype") if (value := getattr(table, key))}
    with _faults_at(location.at(next(iter(placement), "model"))):
        model = registry.placed(model, **placement)
    try:
        edits = msgspec.json.decode(table.edits, type=ConversationEdits)
    except (msgspec.DecodeError, RecursionError) as error:
        raise location.at("edits").error(f"is not JSON as the app saves it: {error}.") from None
    examples = shared.merge(Examples(**structs.asdict(table.examples)))
    if examples != Examples() and not examples.data and examples.count != 0:
        place = location if table.examples != _Examples() else Location(location.file)
        raise place.at("examples.data").error("is missing. Name the file of examples.")
    edits = structs.replace(edits, examples=examples if examples.data else None)
    return PaneSetup(model, label=table.label, edits=edits)


def _model(written: str, location: Location, registry: Registry) -> ModelRef:
    with _faults_at(location):
        model = registry.resolve(written)
    folder = Path(location.file).parent
    if folder == Path() or not is_path(model, folder, registry):
        return model
    return with_path(model, folder / split_placement(model.name)[0])


def is_path(model: ModelRef, folder: Path, registry: Registry) -> bool:
    """Return whether a model's name is a relative path, and not an alias or a name on a hub."""
    name = split_placement(model.name)[0]
    with suppress(UsageError, OSError, ValueError):
        registry.placeable_kind(model)
        return not Path(name).is_absolute() and (name.startswith(".") or (folder / name).exists())
    return False


def with_path(model: ModelRef, path: Path) -> ModelRef:
    name, text = split_placement(model.name)[0], path.as_posix()
    dot = "" if path.is_absolute() or text.startswith("../") else "./"
    return ModelRef(model.provider, dot + text + model.name.removeprefix(name))
