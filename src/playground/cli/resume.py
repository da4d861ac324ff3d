"""What the app opens with, when there is something to go back to."""

import argparse
from pathlib import Path

from playground.core.errors import UsageError
from playground.session.recorder import Recorder
from playground.session.workbench import Workbench
from playground.storage.history import History, history_path
from playground.storage.sessions import SessionSlot
from playground.tui.state import Startup


def resume(
    arguments: argparse.Namespace, workbench: Workbench, saves: bool
) -> tuple[Recorder | None, Startup]:
    history, welcome = History(history_path()), Startup()
    slot = SessionSlot(history.database)
    recorder = Recorder(workbench, history, slot) if saves else None

    def reopen(number: int) -> None:
        comparison, tracker = history.load(number)
        workbench.open(comparison)
        if recorder:
            recorder.tracker = tracker

    if arguments.open is not None:
        from playground.cli.export import entry_number
        from playground.formatting.exports.document import open_document

        if workbench.panes:
            raise UsageError("--open brings its own panes. Leave out -m and --lineup.")
        if (number := entry_number(arguments.open, history)) is None:
            workbench.open(open_document(Path(arguments.open)))
        else:
            reopen(number)
    try:
        if not saves or (left := slot.take()) is None:
            return recorder, welcome
        welcome.draft, named = left.draft, [pane.model for pane in workbench.panes]
        welcome.stale = left.tidy and bool(left.draft) and not arguments.file
        before = [pane.model for pane in left.lineup.panes] if left.lineup else []
        same = set(named) <= set(before) if arguments.lineup is None else named == before
        cut_off = not left.tidy and arguments.open is None and same
        if left.lineup and (cut_off or not named) and not arguments.sweep:
            workbench.line_up(left.lineup)
            if cut_off and left.comparison:
                reopen(left.comparison)
                welcome.news = "playground was cut off last time. This is where you were."
        elif not left.tidy and left.comparison and arguments.open is None:
            welcome.news = (
                f"The conversation that was cut off is entry {left.comparison} of history."
            )
    except UsageError as error:
        welcome.warning = str(error)
    return recorder, welcome
