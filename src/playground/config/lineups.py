"""Parameters and line-ups as tables: one shape for the config, saved files, history and exports."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from playground.config.validation import Before, Location, Section
from playground.config.values import Flag, ParamNames, ParamValues, Text, Word, one_of
from playground.core.comparison import Lineup, PaneSetup
from playground.core.conversation_edits import ConversationEdits
from playground.core.errors import UsageError
from playground.core.limits import MOST_PANES
from playground.core.params import Value, plain_params
from playground.core.request import Mode, ModelRef
from playground.core.settings import NO_SCHEMA
from playground.core.tools import OutputSchema, Tool


def _expand_shorthand(pane: object) -> object:
    return {"model": pane} if isinstance(pane, str) else pane


class _PaneTable(Struct, forbid_unknown_fields=True):
    model: Text
    enabled: Flag = True
    system: str | None = None
    params: ParamValues = field(default_factory=dict)
    unset: ParamNames = ()
    closed: Flag = False
    label: Text = ""
    prefill: str | None = None
    edits: str = "{}"
    prompt: str = ""
    """A set's prompt template. It is saved inside `edits`, and this key is for writing by hand."""
    mode: Annotated[Word, one_of(*Mode)] = ""
    tools: str = ""
    tool_choice: str | None = None
    schema: str = ""


class _LineupTable(Struct, forbid_unknown_fields=True):
    panes: Annotated[
        list[Annotated[_PaneTable, Before(_expand_shorthand)]], Meta(description="a list")
    ] = field(default_factory=list)
    params: ParamValues = field(default_factory=dict)
    mode: Annotated[Word, one_of(*Mode)] = Mode.CHAT
    system: str = ""
    prefill: str = ""
    sequential: Flag = False
    truncate: Flag = False
    # As JSON text, since a schema can hold null and TOML cannot.
    tools: str = "[]"
    tool_choice: Text = ""
    schema: str = "null"


def read_params(section: Section) -> dict[str, Value]:
    return section.read(ParamValues)


def read_lineup(section: Section) -> Lineup:
    table, location = section.read(_LineupTable), section.location
    panes = [
        _read_pane(pane, location.at(f"panes[{number}]"))
        for number, pane in enumerate(table.panes, 1)
    ]
    if not 1 <= sum(not pane.closed for pane in panes) <= MOST_PANES:
        problem = f'must list 1 to {MOST_PANES} models, such as ["demo:bigram"].'
        raise location.at("panes").error(problem)
    mode = Mode(table.mode)
    return Lineup(
        panes,
        table.params,
        mode,
        table.system,
        table.prefill,
        table.sequential,
        tools=_decode(table.tools, tuple[Tool, ...], location.at("tools")),
        tool_choice=table.tool_choice,
        schema=_decode(table.schema, OutputSchema | None, location.at("schema")),
        truncate=table.truncate,
    )


def lineup_table(lineup: Lineup) -> dict[str, Any]:
    return {
        "mode": lineup.mode.value,
        **_non_empty(system=lineup.system, prefill=lineup.prefill, sequential=lineup.sequential),
        **_non_empty(params=plain_params(lineup.params)),
        **_non_empty(tools=_encode(lineup.tools), schema=_encode(lineup.schema)),
        **_non_empty(tool_choice=lineup.tool_choice, truncate=lineup.truncate),
        "panes": [_pane_table(pane) for pane in lineup.panes],
    }


def _read_pane(table: _PaneTable, location: Location) -> PaneSetup:
    try:
        model = ModelRef.parse(table.model)
    except UsageError as error:
        raise location.at("model").error(f"is wrong: {error}") from None
    edits = _decode(table.edits, ConversationEdits, location.at("edits"))
    schema = _decode(table.schema or "null", OutputSchema | None, location.at("schema"))
    return PaneSetup(
        model,
        table.enabled,
        table.closed,
        table.label,
        params={**table.params, **dict.fromkeys(table.unset)},
        mode=Mode(table.mode) if table.mode else None,
        system=table.system,
        prefill=table.prefill,
        tools=_decode(table.tools or "null", tuple[Tool, ...] | None, location.at("tools")),
        tool_choice=table.tool_choice,
        schema=(schema or NO_SCHEMA) if table.schema else None,
        edits=msgspec.structs.replace(edits, prompt=table.prompt or edits.prompt),
    )


def _pane_table(pane: PaneSetup) -> dict[str, Any]:
    params = pane.sent_params
    unset = [name for name in pane.params if name not in params]
    own = {
        "system": pane.system,
        "prefill": pane.prefill,
        "mode": pane.mode and pane.mode.value,
        "tools": None if pane.tools is None else _encode(pane.tools) or "[]",
        "tool_choice": pane.tool_choice,
        "schema": pane.schema and (_encode(pane.sent_schema) or "null"),
    }
    return {
        "model": str(pane.model),
        **({} if pane.enabled else {"enabled": False}),
        **{name: value for name, value in own.items() if value is not None},
        **_non_empty(params=plain_params(params), unset=unset, closed=pane.closed),
        **_non_empty(label=pane.label, edits=_encode(pane.edits)),
    }


def _encode(value: object) -> str:
    return msgspec.json.encode(value).decode() if value else ""


def _decode(text: str, kind: Any, location: Location) -> Any:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise location.error(f"is not JSON as the app saves it: {error}.") from None


def _non_empty(**values: object) -> Mapping[str, object]:
    return {key: value for key, value in values.items() if value}
