"""The base of the tables of a set, the calls and a trace, in which one row is chosen."""

from typing import ClassVar

from textual.binding import Binding, BindingType

from playground.tui.bar import SpanRows
from playground.tui.state import AppState

_WHEEL_ROWS, _FAR = 3, 10**9
_MOVES = {
    "up": "step(-1)", "down": "step(1)", "pageup": "page(-1)", "pagedown": "page(1)",
    "home": f"step(-{_FAR})", "end": f"step({_FAR})",
}  # fmt: skip


class RowTable(SpanRows, can_focus=True):
    """It draws only the rows that are in view, so its cost does not grow with their number."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(key, action, priority=True) for key, action in _MOVES.items()
    ]

    def __init__(self, state: AppState) -> None:
        super().__init__(state)
        self._in_view = range(0)
        """The places of the rows that are in view."""

    def draw(self) -> None:
        raise NotImplementedError

    def action_step(self, rows: int) -> None:
        """Choose the row that is so far below the chosen one, or the nearest to it."""
        raise NotImplementedError

    def action_page(self, pages: int) -> None:
        self._scroll(pages * len(self._in_view))

    def on_resize(self) -> None:
        self.draw()

    def on_mouse_scroll_up(self) -> None:
        self._scroll(-_WHEEL_ROWS)

    def on_mouse_scroll_down(self) -> None:
        self._scroll(_WHEEL_ROWS)

    def _scroll(self, rows: int) -> None:
        self.action_step(rows)

    def _keep_in_view(self, place: int, room: int, count: int) -> None:
        """Scroll as little as it takes to show `place`, with `room` for some of `count` rows."""
        top = max(0, min(max(self._in_view.start, place - room + 1), place, count - room))
        self._in_view = range(top, top + room)
