"""One row of styled pieces, some of which can be clicked."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.strip import Strip
from textual.widget import Widget

from playground.core.text import one_line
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
    return Strip([Segment(p.text, p.style) for p in pieces]).adjust_cell_length(width, fill)


class Bar(Widget):
    ALLOW_SELECT = False
    DEFAULT_CSS = "Bar { height: 1; }"

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.auto_links = False
        self.shared = context
        self._shown: list[Piece] = []

    def pieces(self, width: int) -> list[Piece]:
        raise NotImplementedError

    def sync(self) -> None:
        if self.size and self.pieces(self.size.width) != self._shown:
            self.refresh()

    def render_line(self, y: int) -> Strip:
        self._shown = self.pieces(self.size.width)
        return to_strip(self._shown, self.size.width, self.shared.look.text)

    async def on_click(self, event: events.Click) -> None:
        if action := action_at(self._shown, event.x):
            event.stop()
            await self.run_action(action)
