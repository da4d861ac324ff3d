"""Commands that open the history, export and presets dialogs."""

import asyncio
from pathlib import Path

from playground.core.comparison import Lineup
from playground.core.errors import UsageError
from playground.reports.exports import FORMATS, render
from playground.reports.exports.document import open_document
from playground.tui.dialogs.export import ExportDialog
from playground.tui.dialogs.history_browser import HistoryBrowser
from playground.tui.dialogs.presets import Choice, PresetsDialog
from playground.tui.screens.main import MainScreen


def history(screen: MainScreen) -> None:
    state = screen.state

    async def reopen(source: int | Path) -> None:
        if isinstance(source, Path):
            state.workbench.open(await asyncio.to_thread(open_document, source))
        elif state.recorder:
            await state.recorder.open(source)
        await screen.show_other_panes()

    screen.ask(HistoryBrowser(state.recorder), reopen)


def export(screen: MainScreen) -> None:
    comparison = screen.state.workbench.comparison
    if not any(comparison.replies()):
        raise UsageError("There is nothing to export yet.")
    dialog = ExportDialog(comparison.title, FORMATS, lambda name: [render(comparison, name)])
    screen.app.push_screen(dialog)


def presets(screen: MainScreen) -> None:
    workbench, scope = screen.state.workbench, screen.sidebar.scope

    async def use(choice: Choice) -> None:
        if isinstance(choice, Lineup):
            workbench.line_up(choice)
            await screen.show_other_panes()
        else:
            scope.replace_all(choice)

    screen.ask(PresetsDialog(screen.state.config, scope), use)
