"""Checking that a run which is to go on is still the same run."""

from contextlib import closing
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from playground.config.lineups import lineup_table
from playground.core.comparison import Lineup
from playground.core.errors import UsageError
from playground.core.request import ModelRef
from playground.core.request_record import HttpRequestRecord
from playground.importers.data import DataFile
from playground.providers.identity import ADDRESS, SERVED, WEIGHTS, Identity, differences, identify
from playground.providers.registry import Registry
from playground.runs.eval.record import Cell, Task
from playground.runs.eval.scoreboard import State
from playground.runs.eval.set_run import SetRun, running_part
from playground.runs.eval.spool import RowSource, Spool


def check_unchanged(
    run: SetRun, lineup: Lineup, task: Task, data: DataFile, rows: RowSource | None = None
) -> None:
    """Refuse other settings or other rows. If the file has gone, history's rows are used.

    Truncation may be turned on, since it is the cure for rows that failed, and changes no others.
    """
    outline, table = run.outline, lineup_table(running_part(lineup))
    now = msgspec.json.decode(msgspec.json.encode(table)) | msgspec.to_builtins(task)
    then = outline.lineup | msgspec.to_builtins(outline.task)
    free = {"sequential", "truncate"} if lineup.truncate else {"sequential"}
    differing = sorted(name for name in {*now, *then} - free if now.get(name) != then.get(name))
    if differing:
        names = {"panes": "models", "params": "parameters"}
        what = ", ".join(names.get(name, name.replace("_", "-")) for name in differing)
        raise _refusal(run, f"the settings have changed ({what})")
    if rows or data.path != outline.data.path or (data.path and Path(data.path).is_file()):
        with closing(Spool(task, Lineup(mode=run.variants[0].settings.mode), data, rows)) as spool:
            if spool.digest != outline.digest:
                raise _refusal(run, f"the rows of {data.path or 'the data'} have changed")
    elif data.limit != outline.data.limit:
        raise _refusal(run, "the settings have changed (limit)")
    if lineup.truncate and not run.lineup.truncate:
        run.allow_truncation()


async def check_models(run: SetRun, registry: Registry) -> None:
    """Refuse to go on if a model's name stands for something else than when it last answered."""
    identities = dict(run.outline.identities)
    for model in dict.fromkeys(variant.model for variant in run.variants):
        states = run.board.states[:, [variant.model == model for variant in run.variants]]
        if (states > State.FAILED).all():
            continue
        now = await identify(registry, model)
        if (states > State.FAILED).any():
            if then := identities.get(str(model)):
                changed = differences(then, now)
            else:
                then = await run.on_thread(partial(_recorded_address, run, model, registry))
                changed = [ADDRESS] if then else []
            if changed:
                raise _refusal(run, _format_change(model, changed, then, now))
            now = then | now
        identities[str(model)] = now
    await _keep(run, identities)


async def note_downloads(run: SetRun, registry: Registry, model: ModelRef) -> None:
    """Complete the identity of a local model whose files were not here when the run began."""
    if WEIGHTS not in run.outline.identities.get(str(model), {}):
        identity = await identify(registry, model)
        await _keep(run, run.outline.identities | {str(model): identity})


async def _keep(run: SetRun, identities: dict[str, Identity]) -> None:
    if identities != run.outline.identities:
        await run.on_thread(partial(run.change_outline, identities=identities))


def _recorded_address(run: SetRun, model: ModelRef, registry: Registry) -> Identity:
    """For a run that has no identities, return where its answers came from, if not from here."""
    own = np.array([variant.model == model for variant in run.variants])
    answered = (run.board.states > State.FAILED) & own[:, None]
    cell = Cell(*map(int, np.unravel_index(answered.argmax(), answered.shape)))
    (case,) = run.store.cases(range(cell.row, cell.row + 1))
    provider = registry.provider(model.provider)
    # A server on its older default port is the same server, and its key's slot says so.
    older = provider.slot.origin if provider.slot else ""
    here = (provider.address, provider.address if provider.address.startswith(older) else older)
    for reply in run.replies(cell, case):
        if isinstance(sent := reply.request_record, HttpRequestRecord):
            return (
                {} if sent.url.startswith(tuple(f"{at}/" for at in here)) else {ADDRESS: sent.url}
            )
    return {}


def _format_change(model: ModelRef, changed: list[str], then: Identity, now: Identity) -> str:
    if ADDRESS in changed:
        at = now.get(ADDRESS, "this machine")
        return f"the address of {model} has changed, from {then[ADDRESS]} to {at}"
    if SERVED in changed:
        return f"the server of {model} has changed its model, from {then[SERVED]} to {now[SERVED]}"
    if WEIGHTS in changed:
        return f"the files of {model} have changed"
    return f"the config of {model} has changed ({', '.join(changed)})"


def _refusal(run: SetRun, why: str) -> UsageError:
    return UsageError(
        f"Set {run.number} cannot be resumed: {why}. Undo that, or start a new run, with "
        f"--baseline {run.number} to see what changes."
    )
