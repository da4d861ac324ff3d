"""Printing tables, and a line of progress."""

import shutil
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from playground.core.events import Event, Progress
from playground.core.text import one_line

if TYPE_CHECKING:
    from rich.console import RenderableType

CLEAR_LINE = "\r\x1b[K"
_BAR_CELLS = 20
_LOGGED_EVERY_S = 10
_WIDTH_IN_A_PIPE = 160


def print_view(view: "RenderableType") -> None:
    from rich.console import Console  # `run` seldom needs it, and it is slow to import

    console = Console(width=None if sys.stdout.isatty() else _WIDTH_IN_A_PIPE)
    with console.capture() as captured:  # Rich would exit by itself on a closed pipe
        console.print(view)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


class ProgressLine:
    """One line that is redrawn on a terminal, or a new line now and then in a log."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._logged_at = time.monotonic()

    def show(self, share: float, words: str) -> None:
        line = one_line(words)
        if self._terminal:
            bar = ("━" * int(_BAR_CELLS * share)).ljust(_BAR_CELLS, "─")
            self.write(CLEAR_LINE + f"{bar} {line}"[: shutil.get_terminal_size().columns - 1])
        elif time.monotonic() - self._logged_at >= _LOGGED_EVERY_S:
            self._logged_at = time.monotonic()
            self.write(f"{line}\n")

    def show_loading(self, event: Event) -> None:
        if isinstance(event, Progress) and event.status.is_loading:
            self.show(event.done / (event.total or 1), event.status)

    def close(self) -> None:
        if self._terminal:
            self.write(CLEAR_LINE)

    def write(self, text: str) -> None:
        with suppress(OSError):  # the run matters more than its progress
            print(text, end="", file=sys.stderr, flush=True)
