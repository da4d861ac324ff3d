"""Commands that keep things, and bring them back."""

import asyncio
from pathlib import Path

from playground.core.comparison import Lineup
from playground.core.errors import UsageError
from playground.store.document import open_document
from playground.tui.export_dialog import ExportDialog
from playground.tui.history_browser import HistoryBrowser
from playground.tui.main_screen import MainScreen
from playground.tui.presets_dialog import Choice, PresetsDialog


def history(screen: MainScreen) -> None:
    shared = screen.shared

    async def reopen(source: int | Path) -> None:
        if isinstance(source, Path):
            shared.workbench.open(await asyncio.to_thread(open_document, source))
        elif shared.recorder:
            await shared.recorder.open(source)
        await screen.show_other_panes()

    screen.ask(HistoryBrowser(shared.recorder), reopen)


def export(screen: MainScreen) -> None:
    comparison = screen.shared.workbench.comparison
    if not any(comparison.replies()):
        raise UsageError("There is nothing to export yet.")
    screen.app.push_screen(ExportDialog(comparison))


def presets(screen: MainScreen) -> None:
    workbench, scope = screen.shared.workbench, screen.sidebar.scope

    async def use(choice: Choice) -> None:
        if isinstance(choice, Lineup):
            workbench.line_up(choice)
            await screen.show_other_panes()
        else:
            scope.take_all(choice)

    screen.ask(PresetsDialog(screen.shared.config, scope), use)
