"""A widget that keeps its rows as spans, and paints again only when they change."""

from textual.strip import Strip

from playground.tui.state import AppState
from playground.tui.widgets.bar import Span, to_strip
from playground.tui.widgets.canvas import Canvas


class SpanRows(Canvas):
    def __init__(self, state: AppState) -> None:
        super().__init__()
        self._state = state
        self._lines: list[list[Span]] = []

    def render_line(self, y: int) -> Strip:
        spans = self._lines[y] if y < len(self._lines) else []
        return to_strip(spans, self.size.width, self._state.styles.text)

    def _show_lines(self, lines: list[list[Span]]) -> None:
        if lines != self._lines:
            self._lines = lines
            self.refresh()
