"""A few rows of spans, as tall as they are."""

from collections.abc import Callable

from textual import events

from playground.tui.state import AppState
from playground.tui.widgets.bar import Span, action_at
from playground.tui.widgets.span_rows import SpanRows


class Lines(SpanRows):
    def __init__(self, state: AppState, draw: Callable[[int], list[list[Span]]]) -> None:
        """`draw` is given the width."""
        super().__init__(state)
        self._draw = draw
        self.styles.height = 0

    def sync(self) -> None:
        lines = self._draw(self.app.size.width)
        if len(lines) != len(self._lines):
            self.styles.height = len(lines)
        self._show_lines(lines)

    async def on_click(self, event: events.Click) -> None:
        self.sync()  # an action may name a row that has just gone
        if event.y < len(self._lines) and (action := action_at(self._lines[event.y], event.x)):
            await self.run_action(action)
