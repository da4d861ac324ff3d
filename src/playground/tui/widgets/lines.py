"""A few rows of spans, as tall as they are."""

from collections.abc import Callable

from textual import events
from textual.strip import Strip

from playground.tui.state import AppState
from playground.tui.widgets.bar import Span, action_at, to_strip
from playground.tui.widgets.canvas import Canvas


class Lines(Canvas):
    def __init__(self, state: AppState, draw: Callable[[int], list[list[Span]]]) -> None:
        """`draw` is given the width."""
        super().__init__()
        self._state, self._draw = state, draw
        self._lines: list[list[Span]] = []
        self.styles.height = 0

    def sync(self) -> None:
        if (lines := self._draw(self.app.size.width)) != self._lines:
            self._lines, self.styles.height = lines, len(lines)
            self.refresh()

    def render_line(self, y: int) -> Strip:
        spans = self._lines[y] if y < len(self._lines) else []
        return to_strip(spans, self.size.width, self._state.styles.text)

    async def on_click(self, event: events.Click) -> None:
        self.sync()  # an action may name a row that has just gone
        if event.y < len(self._lines) and (action := action_at(self._lines[event.y], event.x)):
            await self.run_action(action)
