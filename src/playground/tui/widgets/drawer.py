"""The drawer under the panes, which shows a report on request."""

from typing import Protocol

from textual import events
from textual.strip import Strip

from playground.tui.state import AppState
from playground.tui.widgets.bar import Span, action_at, clip, spread, to_strip, width_of
from playground.tui.widgets.canvas import Canvas


class Report(Protocol):
    """A table for the drawer. Its `lines` are asked for again whenever the panes change."""

    title: str

    def lines(self, width: int) -> list[list[Span]]: ...

    def close(self) -> None: ...


class Drawer(Canvas):
    """Shows one report at a time in a scrolling frame, and is hidden without one."""

    def __init__(self, state: AppState) -> None:
        super().__init__()
        self.display = False
        self.report: Report | None = None
        self._state = state
        self._lines: list[list[Span]] = []
        self._strips: list[Strip] = []
        self._top = 0

    def show(self, report: Report | None) -> None:
        if self.report:
            self.report.close()
        self.report, self.display, self._top = report, report is not None, 0
        self.sync()

    def sync(self) -> None:
        if self.report is None:
            return
        styles, (width, height) = self._state.styles, self.screen.size
        body, room = self.report.lines(width - 4), max(1, height // 2 - 2)
        self._top = max(0, min(self._top, len(body) - room))
        more = " scroll for more " if len(body) > room else ""
        rule, side, blank = (
            Span("─", styles.border),
            Span("│", styles.border),
            Span(" ", styles.text),
        )
        end = [Span(" × close ", styles.text + styles.surface, "close"), Span("╮", styles.border)]
        title = Span(f" {clip(self.report.title, width - width_of(end) - 3)} ", styles.strong)
        lines = [
            spread([Span("╭", styles.border), title], rule, end, width),
            *(
                spread([side, blank, *line], blank, [side], width)
                for line in body[self._top :][:room]
            ),
            spread(
                [Span("╰", styles.border), Span(more, styles.muted)],
                rule,
                [Span("╯", styles.border)],
                width,
            ),
        ]
        if lines != self._lines:
            self._lines, self.styles.height = lines, len(lines)
            self._strips = [to_strip(line, width, styles.text) for line in lines]
            self.refresh()

    def render_line(self, y: int) -> Strip:
        return self._strips[y] if y < len(self._strips) else Strip.blank(self.size.width)

    def action_close(self) -> None:
        self.show(None)

    async def on_click(self, event: events.Click) -> None:
        self.sync()  # an action may name a pane that has just closed
        if event.y < len(self._lines) and (action := action_at(self._lines[event.y], event.x)):
            await self.run_action(action)

    def on_resize(self) -> None:
        self.sync()

    def on_mouse_scroll_up(self) -> None:
        self._top -= 1
        self.sync()

    def on_mouse_scroll_down(self) -> None:
        self._top += 1
        self.sync()
