"""What `run` writes to standard error: progress, notices and failures."""

import sys
from collections import Counter

from playground.cli.printers import Printer, pane_name
from playground.cli.views import CLEAR_LINE
from playground.core.events import Status
from playground.core.notices import texts_of
from playground.core.text import format_bytes, printable
from playground.reports.summary import call_lines
from playground.session.pane import Pane
from playground.session.workbench import Workbench

_HOW_TO_TRUNCATE = "Shorten it, or have its start cut off with --truncate."


class ProgressLog:
    def __init__(self, workbench: Workbench, printer: Printer) -> None:
        self._workbench = workbench
        self._printer = printer
        self._terminal = sys.stderr.isatty()
        self._queued: list[str] = []
        self._noticed: Counter[Pane] = Counter()
        self._announced: set[tuple[Pane, Status]] = set()
        self._ticker = ""
        self.activity = ""
        """What is being done once the replies have ended."""

    def clear_ticker(self) -> None:
        self._show_ticker("")

    def update(self, pane: Pane) -> None:
        if (reply := pane.reply) is None:
            return
        news = texts_of(reply.notices[self._noticed[pane] :])
        self._noticed[pane] = len(reply.notices)
        if (pane, reply.status) not in self._announced:
            self._announced.add((pane, reply.status))
            if reply.status is Status.DOWNLOADING:
                news.append(f"Downloading {format_bytes(reply.progress.total)}.")
            elif not reply.running:
                news += call_lines(reply)
                if reply.refusal:
                    news.append(f"Refused: {reply.refusal}")
                if reply.error:
                    news.append(reply.error.copy(_HOW_TO_TRUNCATE).message)
        self._queued += [f"{pane_name(self._workbench, pane)}: {printable(text)}" for text in news]
        if self._printer.mid_line:
            return
        for line in self._queued:
            print(line, file=sys.stderr)
        self._queued.clear()
        if self._terminal:
            busy = (each for each in self._workbench.panes if each.running)
            self._show_ticker((self.activity or " · ".join(each.status_text for each in busy))[:78])

    def _show_ticker(self, text: str) -> None:
        if text or self._ticker:
            sys.stderr.write(CLEAR_LINE + text)
            sys.stderr.flush()
        self._ticker = text
