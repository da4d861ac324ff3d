"""One row of styled pieces, some of which can be clicked."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Region
from textual.strip import Strip

from playground.core.text import one_line
from playground.tui.canvas import Canvas
from playground.tui.context import Context


class Piece(NamedTuple):
    text: str
    style: Style
    action: str = ""
    """The Textual action that a click runs."""


def width_of(pieces: Iterable[Piece]) -> int:
    return sum(cell_len(piece.text) for piece in pieces)


def clip(text: str, width: int) -> str:
    """Any text on one line, cut to fit."""
    text = one_line(text)
    return (
        text
        if cell_len(text) <= width
        else set_cell_size(text, max(0, width - 1)) + "…" * (width > 0)
    )


def spread(left: Sequence[Piece], fill: Piece, right: Sequence[Piece], width: int) -> list[Piece]:
    gap = max(0, width - width_of(left) - width_of(right))
    return [*left, fill._replace(text=fill.text * gap), *right]


def action_at(pieces: Iterable[Piece], column: int) -> str:
    for piece in pieces:
        if (column := column - cell_len(piece.text)) < 0:
            return piece.action
    return ""


def to_strip(pieces: Iterable[Piece], width: int, fill: Style) -> Strip:
    return Strip(
        Segment.adjust_line_length(
            [Segment(p.text, p.style) for p in pieces if p.text], width, fill
        ),
        width,
    )


class Bar(Canvas):
    DEFAULT_CSS = "Bar { height: 1; }"

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.shared = context
        self._shown: list[Piece] = []
        self._strip: Strip | None = None

    def pieces(self, width: int) -> list[Piece]:
        raise NotImplementedError

    def sync(self) -> None:
        if width := self.size.width:
            self._show(self.pieces(width), width)

    def watch_has_focus(self, _has_focus: bool) -> None:
        self.sync()

    def render_lines(self, crop: Region) -> list[Strip]:
        if self._strip is None or self._strip.cell_length != crop.right:
            self._show(self.pieces(self.size.width), self.size.width)
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        return self._strip or Strip.blank(0)

    def _show(self, pieces: list[Piece], width: int) -> None:
        if self._strip is None or (pieces, width) != (self._shown, self._strip.cell_length):
            self._shown, self._strip = pieces, to_strip(pieces, width, self.shared.look.text)
            self.refresh()

    async def on_click(self, event: events.Click) -> None:
        if action := action_at(self._shown, event.x):
            event.stop()
            await self.run_action(action)
