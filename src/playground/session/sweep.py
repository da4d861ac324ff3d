"""Fanning a pane out over the values of a sweep."""

from dataclasses import replace

from playground.core.errors import UsageError
from playground.core.limits import MOST_PANES
from playground.core.sweep import Sweep
from playground.session.pane import Pane
from playground.session.workbench import Workbench


def fan_out(workbench: Workbench, pane: Pane, sweep: Sweep) -> list[Pane]:
    """Give `pane` the first value, and a new copy of it each of the others."""
    if (count := len(workbench.panes) + len(sweep.values) - 1) > MOST_PANES:
        raise UsageError(f"That would make {count} panes, and there can be at most {MOST_PANES}.")
    first, *others = sweep.variations(pane.setup)
    pane.overrides, pane.system, pane.prefill = dict(first.overrides), first.system, first.prefill
    panes = [pane]
    for setup in others:
        panes.append(workbench.add(replace(setup, enabled=True), after=panes[-1]))
    return panes
