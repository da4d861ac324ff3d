"""Parameters and line-ups as tables: one shape for the config, saved files, history and exports."""

from collections.abc import Mapping
from typing import Any

from playground.config.table import Table
from playground.core.comparison import Lineup, PaneSetup
from playground.core.errors import UsageError, suggest
from playground.core.limits import MOST_PANES
from playground.core.params import PARAMS, Value, plain_params
from playground.core.request import Mode, ModelRef


def read_params(table: Table) -> dict[str, Value]:
    table.allow_only(PARAMS)
    params = {}
    for name, value in table.values.items():
        try:
            params[name] = PARAMS[name].read(value)
        except UsageError as error:
            raise table.error(name, f"is wrong: {error}") from None
    return params


def read_lineup(table: Table) -> Lineup:
    table.allow_only(["panes", "params", "mode", "system", "prefill", "sequential"])
    panes = [_read_pane(pane) for pane in table.tables("panes", shorthand="model")]
    if not 1 <= sum(not pane.closed for pane in panes) <= MOST_PANES:
        raise table.error("panes", f'must list 1 to {MOST_PANES} models, such as ["demo:bigram"].')
    return Lineup(
        panes,
        read_params(table.table("params")),
        Mode(table.choice("mode", list(Mode), Mode.CHAT)),
        table.exact_text("system", ""),
        table.exact_text("prefill", ""),
        table.flag("sequential", False),
    )


def lineup_table(lineup: Lineup) -> dict[str, Any]:
    return {
        "mode": lineup.mode.value,
        **_given(system=lineup.system, prefill=lineup.prefill, sequential=lineup.sequential),
        **_given(params=plain_params(lineup.params)),
        "panes": [_pane_table(pane) for pane in lineup.panes],
    }


def _read_pane(table: Table) -> PaneSetup:
    table.allow_only(["model", "enabled", "system", "params", "unset", "closed"])
    written = table.text("model")
    try:
        model = ModelRef.parse(written)
    except UsageError as error:
        raise table.error("model", f"is wrong: {error}") from None
    unset = [name.lower().replace("-", "_") for name in table.texts("unset")]
    for name in set(unset) - PARAMS.keys():
        raise table.error("unset", f'cannot have "{name}". {suggest(name, PARAMS)}')
    return PaneSetup(
        model,
        table.flag("enabled", True),
        {**read_params(table.table("params")), **dict.fromkeys(unset)},
        table.exact_text("system") if "system" in table.values else None,
        table.flag("closed", False),
    )


def _pane_table(pane: PaneSetup) -> dict[str, Any]:
    params = {name: value for name, value in pane.overrides.items() if value is not None}
    unset = [name for name in pane.overrides if name not in params]
    return {
        "model": str(pane.model),
        **({} if pane.enabled else {"enabled": False}),
        **({} if pane.system is None else {"system": pane.system}),
        **_given(params=plain_params(params), unset=unset, closed=pane.closed),
    }


def _given(**values: object) -> Mapping[str, object]:
    return {key: value for key, value in values.items() if value}
