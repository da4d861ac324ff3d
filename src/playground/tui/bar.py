"""Styled spans of text, and the widgets that paint rows of them and run their actions."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from playground.core.text import one_line
from playground.tui.state import AppState


class Canvas(Widget):
    """A widget that draws each row in `render_line`, without CSS borders, padding or opacity."""

    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self.auto_links = False  # or every move of the mouse would repaint it

    def render_lines(self, crop: Region) -> list[Strip]:
        # Textual's version copies each row several times, which is most of a frame's cost.
        rows = [self.render_line(y) for y in crop.line_range]
        return [
            row if row.cell_length == crop.width else row.crop(*crop.column_span) for row in rows
        ]


class Span(NamedTuple):
    """A run of text in one style."""

    text: str
    style: Style
    action: str = ""
    """The Textual action that a click runs."""


def width_of(spans: Iterable[Span]) -> int:
    return sum(cell_len(span.text) for span in spans)


def clip(text: str, width: int) -> str:
    """Return `text` on one line, cut with an ellipsis to fit `width` cells."""
    text = one_line(text)
    if cell_len(text) <= width:
        return text
    return set_cell_size(text, width - 1) + "…" if width > 0 else ""


def padded(text: str, width: int, gap: int = 2) -> str:
    """Return `text` as a column of `width` cells, of which the last `gap` are blank."""
    return set_cell_size(clip(text, width - gap), max(0, width))


def wrap_line(text: str, width: int) -> list[str]:
    return textwrap.wrap(one_line(text), max(1, width))


def paragraph(text: str, style: Style, width: int) -> list[list[Span]]:
    """Return `text` as rows of `width` cells, with a margin of one on each side."""
    return [[Span(f" {line}", style)] for line in wrap_line(text, width - 2)]


def spread(left: Sequence[Span], fill: Span, right: Sequence[Span], width: int) -> list[Span]:
    """Align `left` and `right` to the ends of a row, with `fill` repeated between them."""
    gap = max(0, width - width_of(left) - width_of(right))
    return [*left, fill._replace(text=fill.text * gap), *right]


def border(
    corners: str, left: Sequence[Span], right: Sequence[Span], style: Style, width: int
) -> list[Span]:
    """Return the top or bottom edge of a box, with labels next to its two `corners`."""
    start, end = (Span(corner, style) for corner in corners)
    return spread([start, *left], Span("─", style), [*right, end], width)


def framed(line: Sequence[Span], style: Style, fill: Style, width: int) -> list[Span]:
    """Return a row inside a box, between its two sides."""
    side, blank = Span("│", style), Span(" ", fill)
    return spread([side, blank, *line], blank, [side], width)


def action_at(spans: Iterable[Span], column: int) -> str:
    for span in spans:
        if (column := column - cell_len(span.text)) < 0:
            return span.action
    return ""


def to_strip(spans: Iterable[Span], width: int, fill: Style) -> Strip:
    return Strip(
        Segment.adjust_line_length(
            [Segment(span.text, span.style) for span in spans if span.text], width, fill
        ),
        width,
    )


class Bar(Canvas):
    """A one-row widget that draws its `spans`, and repaints only when they change."""

    DEFAULT_CSS = "Bar { height: 1; }"

    def __init__(self, state: AppState) -> None:
        super().__init__()
        self.state = state
        self._shown: list[Span] = []
        self._strip: Strip | None = None

    def spans(self, width: int) -> list[Span]:
        raise NotImplementedError

    def sync(self) -> None:
        if width := self.size.width:
            self._show(self.spans(width), width)

    def watch_has_focus(self, _has_focus: bool) -> None:
        self.sync()

    def render_lines(self, crop: Region) -> list[Strip]:
        if self._strip is None or self._strip.cell_length != crop.right:
            self._show(self.spans(self.size.width), self.size.width)
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        return self._strip or Strip.blank(0)

    def _show(self, spans: list[Span], width: int) -> None:
        if self._strip is None or (spans, width) != (self._shown, self._strip.cell_length):
            self._shown, self._strip = spans, to_strip(spans, width, self.state.styles.text)
            self.refresh()

    async def on_click(self, event: events.Click) -> None:
        self.sync()  # an action may name a pane that has just closed
        if action := action_at(self._shown, event.x):
            event.stop()
            await self.run_action(action)


class SpanRows(Canvas):
    """A widget that keeps its rows as spans, and repaints only when they change."""

    def __init__(self, state: AppState) -> None:
        super().__init__()
        self._state = state
        self._lines: list[list[Span]] = []

    def render_line(self, y: int) -> Strip:
        spans = self._lines[y] if y < len(self._lines) else []
        return to_strip(spans, self.size.width, self._state.styles.text)

    def show_lines(self, lines: list[list[Span]]) -> None:
        if lines != self._lines:
            self._lines = lines
            self.refresh()


class Lines(SpanRows):
    """Clickable rows from a function of the screen's width. The widget is as tall as they are."""

    def __init__(self, state: AppState, draw: Callable[[int], list[list[Span]]]) -> None:
        super().__init__(state)
        self._draw = draw
        self.styles.height = 0

    def sync(self) -> None:
        lines = self._draw(self.app.size.width)
        if len(lines) != len(self._lines):
            self.styles.height = len(lines)
        self.show_lines(lines)

    async def on_click(self, event: events.Click) -> None:
        self.sync()  # an action may name a row or a pane that has just gone
        if event.y < len(self._lines) and (action := action_at(self._lines[event.y], event.x)):
            await self.run_action(action)
