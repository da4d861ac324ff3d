"""One row of styled spans, some of which can be clicked."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Region
from textual.strip import Strip

from playground.core.text import one_line
from playground.tui.state import AppState
from playground.tui.widgets.canvas import Canvas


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


def spread(left: Sequence[Span], fill: Span, right: Sequence[Span], width: int) -> list[Span]:
    """Align `left` and `right` to the ends of a row, with `fill` repeated between them."""
    gap = max(0, width - width_of(left) - width_of(right))
    return [*left, fill._replace(text=fill.text * gap), *right]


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
