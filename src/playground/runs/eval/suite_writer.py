"""Writing a set as a suite, with its paths starting at the suite's folder."""

import os
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import msgspec
import tomli_w
from msgspec import structs

from playground.checks.table import PYTHON, parse_check
from playground.core.comparison import Lineup
from playground.core.conversation_edits import Examples
from playground.core.errors import UsageError
from playground.core.params import PARAMS, UNSET, plain_params
from playground.core.request import Mode, ModelRef
from playground.core.secrets import keys_in
from playground.core.settings import NO_SCHEMA, Settings
from playground.core.steering import STEER, Vectors
from playground.core.tools import named_tool
from playground.importers.data import DataFile
from playground.providers.local.names import split_placement
from playground.providers.registry import Registry
from playground.runs.eval.record import Task
from playground.runs.eval.suite import VERSION, is_path, with_path
from playground.wire.chat_messages import chat_tool, response_format


def write_suite(
    path: Path,
    lineup: Lineup,
    task: Task,
    data: DataFile,
    options: Mapping[str, object],
    code: Mapping[str, Path],
    registry: Registry,
) -> str:
    """Return the text of a suite that is to be saved at `path`.

    `options` are its thresholds and the like, and `code` the file of each of its Python checks.
    """
    folder = path.expanduser().absolute().parent

    def relative(file: str | Path) -> str:
        with suppress(ValueError):  # on Windows it may be on another drive
            file = os.path.relpath(file, folder)
        return Path(file).as_posix()

    def model(ref: ModelRef) -> str:
        name = split_placement(ref.name)[0]
        return str(with_path(ref, Path(relative(name))) if is_path(ref, Path(), registry) else ref)

    def check(written: str) -> str:
        if (parsed := parse_check(written)).kind != PYTHON:
            return written
        if not (file := code.get(parsed.texts[0])):
            raise UsageError(
                f'A saved set cannot say where the code of "{written}" is. Press r and run it '
                "with that check, then save the suite."
            )
        return f"{'not:' * parsed.negated}python:{relative(file)}:{written.rpartition(':')[2]}"

    def settings(layer: Settings) -> dict[str, Any]:
        table = _settings_table(layer)
        if vectors := cast(Vectors, layer.sent_params.get(STEER)):
            table[STEER] = {relative(Path(file).expanduser()): x for file, x in vectors.items()}
        return table

    def examples(given: Examples | None) -> dict[str, Any]:
        if not given:
            return {}
        plain = structs.replace(given, data=relative(given.data), shots=())
        return {"examples": msgspec.to_builtins(plain)}

    if not data.path:
        raise UsageError("A suite names its file of rows, and this set's rows came from none.")
    first, *others = (examples(pane.edits.examples) for pane in lineup.panes)
    shared = first if all(each == first for each in others) else {}
    source = msgspec.to_builtins(structs.replace(data, path=""))
    judging = structs.replace(task, check=None, checks=(), judge="", rows_have_checks=False)
    table = {"version": VERSION, "data": relative(data.path), **source}
    table |= msgspec.to_builtins(judging) | {"checks": [*map(check, task.written_checks)]}
    table |= {"judge": task.judge and model(ModelRef.parse(task.judge)), **options}
    table |= settings(lineup.shared) | {"sequential": lineup.sequential}
    table["mode"] = None if lineup.mode is Mode.CHAT else lineup.mode.value
    table = {key: value for key, value in table.items() if value not in (None, "", [], UNSET)}
    table = {key: value for key, value in table.items() if value is not False} | shared
    variants = [
        ({"label": pane.label} if pane.label else {})
        | {"model": model(pane.model), **settings(pane)}
        | ({} if shared else examples(pane.edits.examples))
        for pane in lineup.panes
    ]
    # In a multi-line string, TOML would lose the \r of a \r\n.
    multiline = "\\r" not in repr([table, variants])
    text = tomli_w.dumps(table, multiline_strings=multiline) + "".join(
        "\n" + _variant_text(variant, multiline) for variant in variants
    )
    if keys_in(text):
        raise UsageError(
            "The set's settings hold an API key, and a suite is for sharing. Remove it."
        )
    return text


def _variant_text(variant: Mapping[str, Any], multiline: bool) -> str:
    """Write a variant as [[variants]] always, where tomli_w would put a short one on one line."""
    text = tomli_w.dumps({"variants": variant}, multiline_strings=multiline)
    return text.replace("[variants]", "[[variants]]", 1)


def _settings_table(settings: Settings) -> dict[str, Any]:
    """Return all that a layer sets, as a suite's keys."""
    tools, schema, choice = settings.tools, settings.schema, settings.tool_choice
    added = structs.replace(settings.edits, prompt="", examples=None)
    table: dict[str, Any] = {
        "prompt": settings.edits.prompt or None,
        "mode": settings.mode and settings.mode.value,
        "system": settings.system,
        "prefill": settings.prefill,
        "tools": tools and _value([*map(chat_tool, tools)]),
        "tool_choice": choice and (named_tool(choice) or choice),
        "schema": schema and (UNSET if schema == NO_SCHEMA else _value(response_format(schema))),
        "truncate": settings.truncate,
        "edits": _json(added) if added else None,
    }
    table |= {"tools": UNSET} if tools == () else {}
    table |= {name: [] if PARAMS[name].repeatable else UNSET for name in settings.params}
    table |= plain_params(settings.sent_params)
    return {key: value for key, value in table.items() if value is not None}


def _value(value: object) -> object:
    """Return a JSON value as it is, or as text if TOML would refuse it or reorder its keys."""
    with suppress(TypeError, tomllib.TOMLDecodeError):
        if _json(tomllib.loads(tomli_w.dumps({"value": value}))["value"]) == _json(value):
            return value
    return _json(value)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
