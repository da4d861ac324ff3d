"""Fanning a pane out over the values of a parameter."""

import re
from dataclasses import replace
from typing import NamedTuple

from playground.core.errors import UsageError, suggest
from playground.core.limits import MOST_PANES
from playground.core.params import PARAMS, Kind, Param, Value
from playground.session.pane import Pane
from playground.session.workbench import Workbench

_RANGE = re.compile(r"\s*([0-9]{1,19})\s*\.\.\s*([0-9]{1,19})\s*")


class Sweep(NamedTuple):
    name: str
    values: list[Value | None]

    @classmethod
    def parse(cls, text: str) -> "Sweep":
        """Read a sweep such as temperature=0,0.7,unset or seed=1..4."""
        written, _, listed = text.partition("=")
        name = re.sub(r"[-\s]", "_", written.strip().lower().lstrip("-"))
        name = next((p.name for p in PARAMS.values() if p.label == name), name)
        if name not in PARAMS:
            raise UsageError(f'There is no parameter "{written}". {suggest(name, PARAMS)}')
        values = _read_values(PARAMS[name], listed)
        if not values:
            raise UsageError(f"Give the values after it, with commas: {name}=A,B,C.")
        return cls(name, values)


def fan_out(workbench: Workbench, pane: Pane, sweep: Sweep) -> list[Pane]:
    """Give `pane` the first value, and a new copy of it each of the others."""
    if (count := len(workbench.panes) + len(sweep.values) - 1) > MOST_PANES:
        raise UsageError(f"That would make {count} panes, and there can be at most {MOST_PANES}.")
    panes = [pane]
    for _ in sweep.values[1:]:
        panes.append(workbench.add(replace(pane.setup, enabled=True), after=panes[-1]))
    for each, value in zip(panes, sweep.values, strict=True):
        each.overrides[sweep.name] = value
    return panes


def _read_values(param: Param, text: str) -> list[Value | None]:
    if param.kind is Kind.STRINGS:
        stops = param.parse(text)
        assert isinstance(stops, tuple)
        return [None if stop == "unset" else (stop,) for stop in stops]
    values: list[Value | None] = []
    for item in filter(str.strip, text.split(",")):
        if param.kind is Kind.INT and (ends := _RANGE.fullmatch(item)):
            low, high = int(ends[1]), int(ends[2])
            if not 0 <= high - low < MOST_PANES:
                raise UsageError(f"A range goes upwards, over at most {MOST_PANES} values.")
            values += [param.parse(str(number)) for number in range(low, high + 1)]
        else:
            values.append(None if item.strip().lower() == "unset" else param.parse(item))
    return values
