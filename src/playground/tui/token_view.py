"""A reply that can be pointed at: hover, the token cursor, selection and copying."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from textual import events
from textual.binding import BindingType
from textual.geometry import Offset, Region

from playground.engine.pane import Pane
from playground.tui.blocks import Block
from playground.tui.clipboard import copy
from playground.tui.context import Context
from playground.tui.keys import Where, bindings
from playground.tui.paint import Mark
from playground.tui.rows_view import MARGIN, RowsView
from playground.tui.transcript import Point


class TokenView(RowsView, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = bindings(Where.REPLY)

    def __init__(self, context: Context, pane: Pane, attend: Callable[["TokenView"], None]) -> None:
        """`attend` is told whenever the token to inspect, or its place, may have changed."""
        super().__init__(context, pane)
        self.cursor: int | None = None
        self._attend = attend
        self._pointer: Offset | None = None
        self._inspected: int | None = None
        self._selection: tuple[Point, Point] | None = None
        self._selecting_from: int | None = None
        self._pressed: Point | None = None
        self._dragging_thumb = False

    @property
    def inspected(self) -> int | None:
        """The token under the pointer, or else under the cursor."""
        return self._inspected

    @property
    def pointed_at(self) -> bool:
        return self._pointer is not None

    @property
    def selected_text(self) -> str:
        spans = self.transcript.between(*self._selection) if self._selection else {}
        return "\n".join(block.wrapped.slice(*span) for block, span in spans.items())

    def token_region(self, index: int) -> Region | None:
        """Where a token is on the screen, if it is in view."""
        if (answer := self.transcript.answer) is None:
            return None
        corner = self.region.offset + Offset(MARGIN, self.transcript.top_of(answer) - self.top)
        parts = [Region(x, y, cells, 1) for y, x, cells in answer.cells(*answer.word_span(index))]
        return Region.from_union(parts).translate(corner).intersection(self.region) or None

    def point(self, pointer: Offset | None) -> None:
        """The mouse is at this place on the screen, or has gone."""
        self._pointer = pointer
        self.moved()

    def clear_cursor(self) -> None:
        self.cursor = self._pointer = None
        self._select(None)

    def sync(self) -> None:
        if self.pane.reply is not self.transcript.reply:
            self.cursor = self._inspected = self._selection = self._selecting_from = None
        super().sync()

    def marks(self, block: Block) -> Sequence[Mark]:
        look, marks = self.shared.look, []
        if self._selection and (span := self.transcript.between(*self._selection).get(block)):
            marks.append(Mark(*span, look.selected))
        if (answer := self.transcript.answer) is block and answer and self._inspected is not None:
            marks.append(Mark(*answer.word_span(self._inspected), look.cursor))
        return marks

    def moved(self) -> None:
        token = self._token_under(self._pointer) if self._pointer else None
        if token is None and self.has_focus:
            token = self.cursor
        if self._selection:
            token = None
        if token != self._inspected:
            self._inspected = token
            self.repaint()
        self._attend(self)

    def watch_has_focus(self, _has_focus: bool) -> None:
        self.refresh()
        self.moved()

    def action_step(self, by: int, select: bool = False) -> None:
        start = self.cursor
        self._go(self._first_in_view(by) if start is None else start + by, select)

    def action_climb(self, by: int) -> None:
        answer = self.transcript.answer
        if answer is None or not answer.count:
            self.action_page(by)
        elif self.cursor is None:
            self._go(self._first_in_view(by))
        else:
            places = list(answer.cells(*answer.word_span(self.cursor)))
            row, column, cells = places[0 if by < 0 else -1]
            token = None
            if 0 <= (row := row + by) < answer.height:
                offset, _ = answer.offset_at(row, column + cells // 2)
                row_end = answer.wrapped.starts[row] + len(answer.wrapped.rows[row].rstrip(" "))
                token = answer.token_at(max(answer.wrapped.starts[row], min(offset, row_end - 1)))
            if token is None:
                self.scroll_rows(self.top + by)  # there may be a prompt or notices to read
            else:
                self._go(token)

    def action_page(self, by: int) -> None:
        self.cursor = None
        self.scroll_rows(self.top + by * max(1, self.size.height - 1))

    def action_first_token(self) -> None:
        self.scroll_rows(0)
        self._go(0)

    def action_follow(self) -> None:
        self.clear_cursor()
        self.scroll_rows(self.last_top)

    def action_fold(self) -> None:
        self.transcript.toggle_reasoning()
        self.following = self.following and self.pane.running
        self.sync()

    def action_copy(self) -> None:
        if text := self.selected_text:
            copy(self, text, "the selection")
        elif self.pane.reply and self.pane.reply.tokens:
            copy(self, self.pane.reply.text, "the reply")
        elif error := (self.pane.reply and self.pane.reply.error) or self.pane.problem:
            copy(self, error.message, "the message")

    def on_leave(self) -> None:
        self.point(None)

    def on_hide(self) -> None:
        self.point(None)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self.press(event.screen_offset)

    def press(self, pointer: Offset) -> None:
        self.capture_mouse()
        self._select(None)
        self._dragging_thumb = bool(self.last_top) and pointer.x == self.region.right - 1
        if self._dragging_thumb:
            self._drag(pointer)
        else:
            self._pressed = self._point_under(pointer)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._dragging_thumb or self._pressed:
            self._drag(event.screen_offset)
        else:
            self.point(event.screen_offset)

    def on_mouse_up(self, event: events.MouseUp) -> None:
        self.release_mouse()
        if self._pressed and not self._selection:
            if self.transcript.folds_reasoning(self._pressed.block):
                self.action_fold()
            elif (token := self._token_under(event.screen_offset)) is None:
                self.clear_cursor()
            else:
                self._go(token)
        self.on_mouse_release()

    def on_mouse_release(self) -> None:
        """Also when a dialog takes the mouse, and the button's release will never come."""
        self._pressed, self._dragging_thumb = None, False

    def _drag(self, pointer: Offset) -> None:
        y, last = pointer.y - self.region.y, self.size.height - 1
        if self._dragging_thumb:
            self.scroll_rows(round(self.last_top * y / max(1, last)))
        elif self._pressed and (here := self._point_under(pointer)):
            self._place(self.top + min(0, y) + max(0, y - last))
            self.cursor = None
            self._select(None if here == self._pressed else (self._pressed, here))

    def _go(self, token: int, select: bool = False) -> None:
        answer = self.transcript.answer
        if answer is None or not answer.count:
            return
        token = min(max(0, token), answer.count - 1)
        origin = next(t for t in (self._selecting_from, self.cursor, token) if t is not None)
        self.cursor, self._pointer, self.following = token, None, False
        row = self.transcript.top_of(answer) + answer.wrapped.row_at(answer.word_span(token)[0])
        self._place(min(max(self.top, row - self.size.height + 1), row))
        if select:
            first, last = sorted((origin, token))
            self._select(
                (Point(answer, answer.span(first)[0]), Point(answer, answer.span(last)[1]))
            )
            self._selecting_from = origin
        else:
            self._select(None)

    def _select(self, selection: tuple[Point, Point] | None) -> None:
        self._selecting_from = None
        if selection != self._selection:
            self._selection = selection
            self.repaint()
        if selection:
            self.following = False
        elif self.cursor is None:
            self.following = self.top == self.last_top
        self.moved()

    def _first_in_view(self, direction: int) -> int:
        """The cursor appears at the top if it moves on, and at the bottom if it goes back."""
        if (answer := self.transcript.answer) is None:
            return 0
        row = self.top - self.transcript.top_of(answer) + (self.size.height if direction < 0 else 0)
        if row >= answer.height:
            return answer.count - 1
        return answer.token_at(answer.wrapped.starts[max(0, row)] - 2 * (direction < 0)) or 0

    def _token_under(self, pointer: Offset) -> int | None:
        return (
            self.transcript.token_at(*self._cell(pointer))
            if self.region.contains(*pointer)
            else None
        )

    def _point_under(self, pointer: Offset) -> Point | None:
        return self.transcript.point_at(*self._cell(pointer))

    def _cell(self, pointer: Offset) -> tuple[int, int]:
        x, y = pointer - self.region.offset
        return self.top + y, x - MARGIN
