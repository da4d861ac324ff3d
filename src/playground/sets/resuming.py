"""Checking that a run which is to go on is still the same run."""

from contextlib import closing
from pathlib import Path

import msgspec

from playground.config.lineups import lineup_table
from playground.core.comparison import Lineup
from playground.core.errors import UsageError
from playground.core.prompt_set import DataFile, Task
from playground.sets.set_run import SetRun, running_part
from playground.sets.spool import RowSource, Spool


def check_unchanged(
    run: SetRun, lineup: Lineup, task: Task, data: DataFile, rows: RowSource | None = None
) -> None:
    """Refuse other settings or other rows. If the file has gone, history's rows are used."""
    outline, table = run.outline, lineup_table(running_part(lineup))
    now = msgspec.json.decode(msgspec.json.encode(table)) | msgspec.to_builtins(task)
    then = outline.lineup | msgspec.to_builtins(outline.task)
    differing = sorted(
        name for name in {*now, *then} - {"sequential"} if now.get(name) != then.get(name)
    )
    if differing:
        names = {"panes": "models", "params": "parameters"}
        what = ", ".join(names.get(name, name.replace("_", "-")) for name in differing)
        raise _refusal(run, f"the settings have changed ({what})")
    if rows or data.path != outline.data.path or (data.path and Path(data.path).is_file()):
        with closing(Spool(task, lineup.mode, data, rows)) as spool:
            if spool.digest != outline.digest:
                raise _refusal(run, f"the rows of {data.path or 'the data'} have changed")
    elif data.limit != outline.data.limit:
        raise _refusal(run, "the settings have changed (limit)")


def _refusal(run: SetRun, why: str) -> UsageError:
    return UsageError(
        f"Set {run.number} cannot be resumed: {why}. Put them back, or start a new run, with "
        f"--baseline {run.number} to see what changes."
    )
