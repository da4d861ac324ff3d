"""The summary of a set, as the command line prints it."""

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.widgets import Static

from playground.core.text import printable
from playground.sets.reports.tables import findings
from playground.sets.reports.terminal import summary_view
from playground.sets.set_run import SetRun
from playground.sets.summary import Summary
from playground.tui.dialogs.dialog import Dialog


class SummaryDialog(Dialog[None]):
    def __init__(self, run: SetRun, summary: Summary) -> None:
        super().__init__()
        self._tables = summary_view(run, summary)
        self._notes = [*run.outline.notices, *findings(run, summary)]

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog") as dialog:
            dialog.border_title, dialog.border_subtitle = "Summary", "↑↓ scroll · esc close"
            yield Static(self._tables)
            if self._notes:
                yield Static(Text(printable("\n".join(self._notes))), id="notes")
