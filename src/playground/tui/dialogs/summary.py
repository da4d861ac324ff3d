"""The summary of a run, as the command line prints it."""

from rich.console import RenderableType
from textual.app import ComposeResult
from textual.widgets import Static

from playground.tui.dialogs.dialog import Dialog, Note, frame


class SummaryDialog(Dialog[None]):
    def __init__(self, tables: RenderableType, notes: list[str]) -> None:
        super().__init__()
        self._parts = Static(tables), Note("notes", "\n".join(notes))

    def compose(self) -> ComposeResult:
        yield frame("Summary", "↑↓ scroll · esc close", *self._parts, scrolls=True)
