"""What the app starts with: the run that `--open` names, or the last session."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from playground.cli.history import open_history
from playground.cli.main import REQUESTS_SCREEN
from playground.cli.parser import Flags
from playground.core.errors import UsageError
from playground.core.request import LOGGED_PROVIDER
from playground.history.entries import History
from playground.history.sessions import SessionSlot
from playground.runs import find_run
from playground.session.recorder import Recorder
from playground.session.workbench import Workbench
from playground.tui.state import Startup


def resume(flags: Flags, workbench: Workbench, saves: bool) -> tuple[Recorder | None, Startup]:
    history, startup = open_history(), Startup()
    slot = SessionSlot(history.database)
    recorder = Recorder(workbench, history, slot) if saves else None

    def reopen(number: int) -> None:
        comparison, tracker = history.load(number)
        workbench.open(comparison)
        if recorder:
            recorder.tracker = tracker

    if flags["open"] not in (None, REQUESTS_SCREEN):
        if workbench.panes:
            raise UsageError("--open brings its own panes. Leave out -m and --lineup.")
        startup.command = _open(flags["open"], history, workbench, reopen)
    try:
        if not saves or (saved := slot.take()) is None:
            return recorder, startup
        startup.draft, named = saved.draft, [pane.model for pane in workbench.panes]
        startup.stale = saved.clean_exit and bool(saved.draft) and not flags["file"]
        before = [pane.model for pane in saved.lineup.panes] if saved.lineup else []
        same = set(named) <= set(before) if flags["lineup"] is None else named == before
        interrupted = not saved.clean_exit and flags["open"] is None and same
        interrupted = interrupted and not flags["name"]
        if saved.lineup and (interrupted or not named) and not (flags["sweep"] or flags["own"]):
            usable = [p for p in saved.lineup.panes if p.model.provider != LOGGED_PROVIDER]
            workbench.line_up(replace(saved.lineup, panes=tuple(usable)))
            if interrupted and saved.comparison:
                reopen(saved.comparison)
                startup.news = "playground was cut off last time. This is where you were."
        elif not saved.clean_exit and saved.comparison and flags["open"] is None:
            startup.news = (
                f"The conversation that was cut off is entry {saved.comparison} of history."
            )
    except UsageError as error:
        startup.warning = str(error)
    return recorder, startup


def _open(
    source: str, history: History, workbench: Workbench, reopen: Callable[[int], None]
) -> tuple[str, list[Any]] | None:
    """Open a run's panes, if it has any, and return the command that shows the rest."""
    if source.lower().endswith(".toml"):
        return "sets:open_suite", [source]
    run = find_run(source, history)
    if run.kind.opens_in_panes:
        reopen(run.number) if run.number else workbench.open(run.record)
    return (run.kind.screen, [run]) if run.kind.screen else None
