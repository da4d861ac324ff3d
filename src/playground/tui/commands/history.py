"""Commands that open the history, export and presets dialogs."""

import asyncio
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from playground.core.comparison import Lineup
from playground.core.errors import UsageError
from playground.history.entries import History, history_path
from playground.runs import SavedRun, find_run
from playground.runs.compare.report import ComparisonReport
from playground.tui.dialogs.chooser import Item
from playground.tui.dialogs.export import ExportDialog
from playground.tui.dialogs.history_browser import HistoryBrowser
from playground.tui.dialogs.presets import Choice, PresetsDialog
from playground.tui.screens.main import MainScreen


def browse(
    screen: MainScreen,
    kind: str = "",
    title: str = "History",
    new: tuple[Item, Callable[[str], object]] | None = None,
) -> None:
    """Choose a run of one kind or of any, and show it.

    `new` offers to start one instead, and is given what was typed.
    """

    def chosen(source: int | Path | str) -> object:
        return new[1](source) if new and isinstance(source, str) else open_run(screen, str(source))

    screen.ask(HistoryBrowser(screen.state.recorder, kind, title, new[0] if new else None), chosen)


async def open_run(screen: MainScreen, source: str) -> None:
    """Show the run that an ID or the path of a JSON export names, on the screen of its kind."""

    def find() -> SavedRun:
        with closing((saved := History(history_path())).database):
            return find_run(source, saved)

    run, state = await asyncio.to_thread(find), screen.state
    if run.kind.opens_in_panes:
        if run.number and state.recorder:
            await state.recorder.open(run.number)
        else:
            state.workbench.open(await asyncio.to_thread(run.load))
        await screen.show_other_panes()
    if run.kind.screen:
        await screen.action_command(run.kind.screen, [run])


def export(screen: MainScreen) -> None:
    comparison = screen.state.workbench.comparison
    if not any(comparison.replies()):
        raise UsageError("There is nothing to export yet.")
    report = ComparisonReport(comparison)
    screen.app.push_screen(ExportDialog(report.title, lambda: report))


def presets(screen: MainScreen) -> None:
    workbench, scope = screen.state.workbench, screen.sidebar.scope

    async def use(choice: Choice) -> None:
        if isinstance(choice, Lineup):
            workbench.line_up(choice)
            await screen.show_other_panes()
        else:
            scope.replace_all(choice)

    screen.ask(PresetsDialog(screen.state.config, scope), use)
