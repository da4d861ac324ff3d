"""The summary of a set or a diff, as the command line prints it."""

from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.widgets import Static

from playground.core.text import printable
from playground.tui.dialogs.dialog import Dialog


class SummaryDialog(Dialog[None]):
    def __init__(self, tables: RenderableType, notes: list[str]) -> None:
        super().__init__()
        self._tables = tables
        self._notes = notes

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog") as dialog:
            dialog.border_title, dialog.border_subtitle = "Summary", "↑↓ scroll · esc close"
            yield Static(self._tables)
            if self._notes:
                yield Static(Text(printable("\n".join(self._notes))), id="notes")
