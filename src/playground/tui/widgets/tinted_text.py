"""A framed text whose spans are tinted and can be pointed at. It paints only the rows in view."""

from collections.abc import Callable, Sequence
from itertools import accumulate, groupby, pairwise

import numpy as np
from numpy.typing import ArrayLike
from rich.style import Style
from textual import events
from textual.strip import Strip

from playground.tui.bar import Canvas, Span, border, clip, framed, to_strip, width_of
from playground.tui.state import AppState
from playground.tui.transcript.wrap import Wrapped, glyphs

_FRAME_CELLS, _FRAME_ROWS, _WHEEL_ROWS = 4, 2, 2


class TintedText(Canvas):
    """The long text on a study's screen."""

    def __init__(
        self,
        state: AppState,
        style_of: Callable[[int], Style],
        on_point: Callable[[int, bool], None],
    ) -> None:
        """`on_point` is given the span under a click, and whether the mouse was dragged to it."""
        super().__init__()
        self.heading = ""
        self.legend: list[Span] = []
        self._state, self._style_of, self._on_point = state, style_of, on_point
        self._revealed: int | None = None
        self.show("", [])

    def show(self, text: str, spans: ArrayLike) -> None:
        """Show a text. Its spans are in order, and whatever lies between them is muted."""
        self._starts, self._ends = np.asarray(spans, np.int64).reshape(-1, 2).T.copy()
        self._text, self._top, self._revealed = text, 0, None
        self._wrapped: Wrapped | None = None
        self.refresh()

    def show_pieces(self, texts: Sequence[str]) -> None:
        """Show texts one after another, each as a span."""
        self.show("".join(texts), [*pairwise(accumulate(map(len, texts), initial=0))])

    @property
    def wrapped(self) -> Wrapped:
        width = max(2, (self.size.width or self.app.size.width) - _FRAME_CELLS)
        if self._wrapped is None or self._wrapped.width != width:
            self._wrapped = Wrapped(width, self._text)
        return self._wrapped

    @property
    def room(self) -> int:
        return max(1, self.size.height - _FRAME_ROWS)

    def reveal(self, span: int) -> None:
        """Scroll a span into view, to the middle if it is far."""
        self._revealed = span
        first, last = (self.wrapped.row_at(at) for at in self._bounds(span))
        if not self._top - 1 <= first <= self._top + self.room:
            self._top = first - self.room // 2
        self.scroll_rows(min(first, max(self._top, last - self.room + 1)) - self._top)

    def scroll_rows(self, by: int) -> None:
        self._top = max(0, min(self._top + by, len(self.wrapped.rows) - self.room))
        self.refresh()

    def span_beside(self, span: int, rows: int) -> int:
        """Return the span that is so many rows under one, or the nearest that way."""
        wrapped, start = self.wrapped, self._bounds(span)[0]
        row = max(0, min((own := wrapped.row_at(start)) + rows, len(wrapped.rows) - 1))
        offset = wrapped.starts[row] + min(
            start - wrapped.starts[own], max(0, len(wrapped.rows[row]) - 1)
        )
        found = int(np.searchsorted(self._starts, offset, "right")) - 1
        found = max(found, span + 1) if rows > 0 else min(found, span - 1)
        return max(0, min(found, len(self._starts) - 1))

    def render_line(self, y: int) -> Strip:
        styles, (width, height) = self._state.styles, self.size
        if y == 0:
            heading = Span(f" {clip(self.heading, width - _FRAME_CELLS)} ", styles.strong)
            legend = self.legend if width_of([heading, *self.legend]) < width - 2 else []
            line = border("╭╮", [heading], legend, styles.border, width)
        elif y == height - 1:
            above, below = self._top, len(self.wrapped.rows) - self._top - self.room
            more = [
                Span(f" {mark} {n:,} ", styles.muted)
                for mark, n in (("↑", above), ("↓", below))
                if n > 0
            ]
            line = border("╰╯", [], more, styles.border, width)
        else:
            line = framed(self._row(self._top + y - 1), styles.border, styles.text, width)
        return to_strip(line, width, styles.text)

    def on_resize(self) -> None:
        self.scroll_rows(0)
        if self._revealed is not None:
            self.reveal(self._revealed)

    def on_mouse_scroll_up(self) -> None:
        self.scroll_rows(-_WHEEL_ROWS)

    def on_mouse_scroll_down(self) -> None:
        self.scroll_rows(_WHEEL_ROWS)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._point(event, dragged=False)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if event.button:
            self._point(event, dragged=True)

    def _bounds(self, span: int) -> tuple[int, int]:
        """Return a span's first and last character, less a space that may end the row before."""
        start, end = int(self._starts[span]), int(self._ends[span])
        hangs = end - start > 1 and self._text[start] == " "
        return start + 1 if hangs else start, max(start, end - 1)

    def _spans_in(self, row: int) -> list[int]:
        """Return the span of each character of a row, or -1."""
        offsets = self.wrapped.starts[row] + np.arange(len(self.wrapped.rows[row]))
        if not len(self._starts):
            return [-1] * len(offsets)
        found = np.searchsorted(self._starts, offsets, "right") - 1
        return [int(span) for span in np.where(offsets < self._ends[found], found, -1)]

    def _row(self, row: int) -> list[Span]:
        if row >= len(self.wrapped.rows):
            return []
        shown, muted = (
            glyphs(self.wrapped.rows[row], self.wrapped.width).shown,
            self._state.styles.muted,
        )
        return [
            Span("".join(glyph for _, glyph in run), muted if span < 0 else self._style_of(span))
            for span, run in groupby(
                zip(self._spans_in(row), shown, strict=True), lambda pair: pair[0]
            )
        ]

    def _point(self, event: events.MouseEvent, dragged: bool) -> None:
        row, column = self._top + event.y - 1, event.x - _FRAME_CELLS // 2
        if 0 < event.y <= self.room and row < len(self.wrapped.rows) and column >= 0:
            edges = np.cumsum(glyphs(self.wrapped.rows[row], self.wrapped.width).widths)
            spans = self._spans_in(row)[int(np.searchsorted(edges, column, "right")) :]
            if spans and spans[0] >= 0:
                self._on_point(spans[0], dragged)
