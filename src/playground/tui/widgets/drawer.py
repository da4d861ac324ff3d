"""The drawer under the panes, which shows a report on request."""

from typing import Protocol

from playground.tui.bar import (
    Lines,
    Span,
    border,
    clip,
    framed,
)
from playground.tui.state import AppState


class Report(Protocol):
    """A table for the drawer. Its `lines` are asked for again whenever the panes change."""

    title: str

    def lines(self, width: int) -> list[list[Span]]: ...

    def close(self) -> None: ...


class Drawer(Lines):
    """Shows one report at a time in a scrolling frame, and is hidden without one."""

    def __init__(self, state: AppState) -> None:
        super().__init__(state, self._draw_report)
        self.display = False
        self.report: Report | None = None
        self._top = 0

    def show(self, report: Report | None) -> None:
        if self.report:
            self.report.close()
        self.report, self.display, self._top = report, report is not None, 0
        self.sync()

    def _draw_report(self, width: int) -> list[list[Span]]:
        if self.report is None:
            return []
        styles = self._state.styles
        body, room = self.report.lines(width - 4), max(1, self.app.size.height // 2 - 2)
        self._top = max(0, min(self._top, len(body) - room))
        more = Span(" scroll for more " if len(body) > room else "", styles.muted)
        close = Span(" × close ", styles.text + styles.surface, "close")
        title = Span(f" {clip(self.report.title, width - len(close.text) - 4)} ", styles.strong)
        return [
            border("╭╮", [title], [close], styles.border, width),
            *(framed(line, styles.border, styles.text, width) for line in body[self._top :][:room]),
            border("╰╯", [more], [], styles.border, width),
        ]

    def action_close(self) -> None:
        self.show(None)

    def on_resize(self) -> None:
        self.sync()

    def on_mouse_scroll_up(self) -> None:
        self._top -= 1
        self.sync()

    def on_mouse_scroll_down(self) -> None:
        self._top += 1
        self.sync()
