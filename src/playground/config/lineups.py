"""Parameters and line-ups as tables: one shape for the config, saved files, history and exports."""

from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from playground.config.validation import Before, Location, Section
from playground.config.values import Flag, ParamNames, ParamValues, Text, Word, one_of
from playground.core.comparison import Lineup, PaneSetup
from playground.core.errors import UsageError
from playground.core.limits import MOST_PANES
from playground.core.params import Value, plain_params
from playground.core.request import Mode, ModelRef


def _expand_shorthand(pane: object) -> object:
    return {"model": pane} if isinstance(pane, str) else pane


class _PaneTable(Struct, forbid_unknown_fields=True):
    model: Text
    enabled: Flag = True
    system: str | None = None
    params: ParamValues = field(default_factory=dict)
    unset: ParamNames = ()
    closed: Flag = False


class _LineupTable(Struct, forbid_unknown_fields=True):
    panes: Annotated[
        list[Annotated[_PaneTable, Before(_expand_shorthand)]], Meta(description="a list")
    ] = field(default_factory=list)
    params: ParamValues = field(default_factory=dict)
    mode: Annotated[Word, one_of(*Mode)] = Mode.CHAT
    system: str = ""
    prefill: str = ""
    sequential: Flag = False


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
    return Lineup(panes, table.params, mode, table.system, table.prefill, table.sequential)


def lineup_table(lineup: Lineup) -> dict[str, Any]:
    return {
        "mode": lineup.mode.value,
        **_non_empty(system=lineup.system, prefill=lineup.prefill, sequential=lineup.sequential),
        **_non_empty(params=plain_params(lineup.params)),
        "panes": [_pane_table(pane) for pane in lineup.panes],
    }


def _read_pane(table: _PaneTable, location: Location) -> PaneSetup:
    try:
        model = ModelRef.parse(table.model)
    except UsageError as error:
        raise location.at("model").error(f"is wrong: {error}") from None
    overrides = {**table.params, **dict.fromkeys(table.unset)}
    return PaneSetup(model, table.enabled, overrides, table.system, table.closed)


def _pane_table(pane: PaneSetup) -> dict[str, Any]:
    params = {name: value for name, value in pane.overrides.items() if value is not None}
    unset = [name for name in pane.overrides if name not in params]
    return {
        "model": str(pane.model),
        **({} if pane.enabled else {"enabled": False}),
        **({} if pane.system is None else {"system": pane.system}),
        **_non_empty(params=plain_params(params), unset=unset, closed=pane.closed),
    }


def _non_empty(**values: object) -> Mapping[str, object]:
    return {key: value for key, value in values.items() if value}
