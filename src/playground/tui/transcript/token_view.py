"""A transcript on screen: scrolling and repainting, then the cursor, hovering and selection."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import ClassVar

from rich.segment import Segment
from textual import events
from textual.binding import BindingType
from textual.geometry import Offset, Region, Size
from textual.strip import Strip

from playground.client.abilities import why_no_resuming
from playground.core.conversation_tree import Turn
from playground.core.events import Status
from playground.core.token_place import ANSWER
from playground.reports.summary import format_call
from playground.session import branching
from playground.session.pane import Pane
from playground.tui.actions import Where
from playground.tui.background import start_latest
from playground.tui.bar import Canvas
from playground.tui.clipboard import copy
from playground.tui.keymap import bindings
from playground.tui.state import AppState
from playground.tui.transcript.blocks import Block, Mark, StyledBlock, TokenBlock, paint_row
from playground.tui.transcript.layout import Point, TokenPosition, Transcript

MARGIN = 2
"""The cells on each side of the text: the border and one blank."""
_WHEEL_ROWS = 2
_RIGHT_BUTTON = 3


class RowsView(Canvas):
    """A view of a pane's transcript that follows the stream, and repaints only what changed.

    It is not a `ScrollView`, because that lays out the whole screen again for each new row.
    """

    def __init__(self, state: AppState, pane: Pane) -> None:
        super().__init__()
        self.state = state
        self.pane = pane
        self.transcript = Transcript(pane, state)
        self.top = 0
        self._width = self._height = 0
        """The widget's size, cached because Textual is slow to look it up."""
        self.following = True
        self._strips: dict[int, tuple[bool, Strip]] = {}
        """Each visible row as it was last painted, and whether the scroll bar's thumb was on it."""
        self._thumb = range(0)
        self._caret: Block | None = None
        self._turn: Turn | None = None
        self._rendering: object = None

    @property
    def last_top(self) -> int:
        """The top row when the view is scrolled to the end."""
        return max(0, self.transcript.height - self._height)

    def marks(self, block: Block) -> Sequence[Mark]:
        return ()

    def content_changed(self) -> None:
        """React to text that has changed or scrolled. Subclasses override this."""

    def sync(self) -> None:
        # A hidden view still takes keys, so it is kept up to date at its last size.
        if not (size := self.size or Size(self._width, self._height)):
            return
        if size != (self._width, self._height):
            self._width, self._height = size
            self._strips.clear()
        if (turn := self.pane.tree.current) is not self._turn:
            self._turn, self.following = turn, True
        height_before = self.transcript.height
        changed = self.transcript.sync(self._width - 2 * MARGIN)
        writing = turn and turn.reply.status in (Status.WAITING, Status.STREAMING)
        caret = self.transcript.turn_layouts[turn].growing if turn and writing else None
        if caret is not self._caret:
            self._caret, changed = caret, 0
        if self.transcript.markdown:
            self._render_markdown()
        if changed is not None:
            end = max(height_before, self.transcript.height)
            self._strips = {r: strip for r, strip in self._strips.items() if not changed <= r < end}
            self._repaint_rows(range(changed - self.top, end - self.top))
        self._place(self.last_top if self.following else self.top)

    def repaint(self) -> None:
        self._strips.clear()
        self.refresh()

    def scroll_rows(self, top: int) -> None:
        self._place(top)
        self.following = self.top == self.last_top

    def scroll_to_turn(self, turn: Turn) -> None:
        if layout := self.transcript.turn_layouts.get(turn):
            self.scroll_rows(self.transcript.top_of(layout.blocks[0]) + bool(turn.parent))

    def on_resize(self) -> None:
        # Hold the reader's place by its text, since row numbers change with the width.
        place = self.transcript.point_at(self.top, 0)
        self.sync()
        if place and not self.following and place.block in self.transcript.blocks:
            row = place.block.wrapped.row_at(place.offset)
            self._place(self.transcript.top_of(place.block) + row)
        self.repaint()

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._wheel(event, -_WHEEL_ROWS)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._wheel(event, _WHEEL_ROWS)

    def render_line(self, y: int) -> Strip:
        row, thumb = self.top + y, y in self._thumb
        had_thumb, strip = self._strips.get(row, (thumb, None))
        if strip is None or had_thumb != thumb:
            strip = self._frame(list(strip)[1:-1] if strip else self._paint(row), thumb)
            self._strips[row] = thumb, strip
        return strip

    def _frame(self, segments: list[Segment], thumb: bool) -> Strip:
        styles, focused, width = self.state.styles, self.has_focus, self._width
        frame = styles.primary if focused else styles.border
        edge = (
            Segment("┃", styles.primary if focused else styles.muted)
            if thumb
            else Segment("│", frame)
        )
        return Strip([Segment("│ ", frame), *segments, edge], max(width, MARGIN + 1))

    def _render_markdown(self) -> None:
        width_and_styles = (self.transcript.width, self.state.styles)
        finished = (
            each for each in self.transcript.turn_layouts.values() if not each.turn.reply.running
        )
        stale = [
            each
            for each in finished
            if each.rendered is None or each.rendered[0] != width_and_styles
        ]

        def render(text: str) -> StyledBlock:
            from playground.tui.transcript.markdown import render_markdown

            return render_markdown(text, *width_and_styles)

        async def render_all() -> None:
            for layout in stale:
                layout.rendered = width_and_styles, await asyncio.to_thread(render, layout.source)
            self._rendering = None
            self.sync()

        if stale and (width_and_styles, stale) != self._rendering:
            self._rendering = (width_and_styles, stale)
            start_latest(self, "markdown", render_all)

    def _paint(self, row: int) -> list[Segment]:
        styles, segments = self.state.styles, []
        if found := self.transcript.locate(row):
            block, own_row = found
            measure = self.state.measure if self.state.coloured else None
            segments = paint_row(block, own_row, styles, measure, self.marks(block))
            if block is self._caret and own_row == block.height - 1:
                segments.append(Segment("▌", styles.primary))
        return Segment.adjust_line_length(segments, max(0, self._width - MARGIN - 1), styles.text)

    def _place(self, top: int) -> None:
        top, height = min(max(0, top), self.last_top), self._height
        thumb = range(0)
        if self.last_top:
            length = max(1, height * height // self.transcript.height)
            start = (height - length) * top // self.last_top
            thumb = range(start, start + length)
        if (top, thumb) != (self.top, self._thumb):
            self.top, self._thumb = top, thumb
            self._strips = {r: strip for r, strip in self._strips.items() if 0 <= r - top < height}
            self.refresh()
        self.content_changed()

    def _repaint_rows(self, rows: range) -> None:
        start, stop = max(0, rows.start), min(self._height, rows.stop)
        if start < stop:
            self.refresh(Region(0, start, self._width, stop - start))

    def _wheel(self, event: events.MouseEvent, rows: int) -> None:
        if self.last_top:
            event.stop()
            self.scroll_rows(self.top + rows)


class TokenView(RowsView, can_focus=True):
    """A transcript view with a token cursor, hovering and text selection."""

    BINDINGS: ClassVar[list[BindingType]] = bindings(Where.REPLY)

    def __init__(
        self, state: AppState, pane: Pane, inspection_changed: Callable[["TokenView"], None]
    ) -> None:
        """`inspection_changed` is called when the inspected token or its place may have changed."""
        super().__init__(state, pane)
        self._cursor: TokenPosition | None = None
        self.keeps_cursor = False
        """Whether the cursor stays visible without the focus, as it does while a slider is used."""
        self._inspection_changed = inspection_changed
        self._pointer: Offset | None = None
        self._inspected: TokenPosition | None = None
        self._selection: tuple[Point, Point] | None = None
        self._selecting_from: TokenPosition | None = None
        self._pressed: Point | None = None
        self._dragging_thumb = False
        self._clicked: Turn | None = None

    # The rows can be a frame behind the reply, so these two check that their token is still there.

    @property
    def cursor(self) -> TokenPosition | None:
        return self._cursor if self._cursor and self._cursor.is_current else None

    @property
    def inspected(self) -> TokenPosition | None:
        """The token under the pointer, or else under the cursor."""
        return self._inspected if self._inspected and self._inspected.is_current else None

    @property
    def turn(self) -> Turn | None:
        """The turn that an action applies to: the chosen turn, or else the last one."""
        return self.chosen_turn or self.pane.tree.current

    @property
    def chosen_turn(self) -> Turn | None:
        """The turn that is being clicked, or else the one that has the cursor."""
        return self._clicked or (self.cursor.block.turn if self.cursor else None)

    @property
    def can_continue(self) -> bool:
        turn, model = self.turn, self.pane.capabilities
        if turn is None or model is None:
            return False
        return branching.can_continue(turn.reply) and not why_no_resuming(turn.reply.request, model)

    @property
    def pointed_at(self) -> bool:
        return self._pointer is not None

    @property
    def selected_text(self) -> str:
        ranges = self.transcript.between(*self._selection) if self._selection else {}
        return "\n".join(block.text_between(*span) for block, span in ranges.items())

    @property
    def selected_tokens(self) -> tuple[TokenBlock, range] | None:
        """The selected tokens of the first block that has any, or else the cursor's token."""
        ranges = self.transcript.between(*self._selection) if self._selection else {}
        for block, (start, end) in ranges.items():
            if isinstance(block, TokenBlock) and (last := block.token_at(end - 1)) is not None:
                return block, range(block.token_at(start) or 0, last + 1)
        return (
            (self.cursor.block, range(self.cursor.at, self.cursor.at + 1)) if self.cursor else None
        )

    def position(self, turn: Turn, at: int, section: int = ANSWER) -> TokenPosition | None:
        """Return the position nearest to a token of a turn, if its section is displayed."""
        own = (each for each in self.transcript.token_blocks if each.turn is turn)
        block = next((each for each in own if each.start == (section, 0)), None)
        return TokenPosition(block, min(at, block.count - 1)) if block else None

    def token_region(self, position: TokenPosition) -> Region | None:
        """Return a token's region on the screen, if it is in view."""
        corner = self.region.offset + Offset(
            MARGIN, self.transcript.top_of(position.block) - self.top
        )
        parts = [Region(x, y, cells, 1) for y, x, cells in position.block.cells(*position.span)]
        return Region.from_union(parts).translate(corner).intersection(self.region) or None

    def reveal(self, position: TokenPosition) -> None:
        """Scroll a token into view, and stop following the stream."""
        row = self.transcript.row_of(position)
        self.following = False
        self._place(min(max(self.top, row - self.size.height + 1), row))

    def move_cursor(self, position: TokenPosition | None, select: bool = False) -> None:
        if position is None:
            return
        origin = self._selecting_from or self.cursor or position
        self._cursor, self._pointer = position, None
        self.reveal(position)
        if select:
            first, last = sorted(
                (origin, position), key=lambda end: (self.transcript.row_of(end), end.at)
            )
            start, end = first.block.span(first.at)[0], last.block.span(last.at)[1]
            self._select((Point(first.block, start), Point(last.block, end)))
            self._selecting_from = origin
        else:
            self._select(None)

    def point(self, pointer: Offset | None) -> None:
        """Record the mouse's place on the screen, or None when it has left."""
        self._pointer = pointer
        self.content_changed()

    def clear_cursor(self) -> None:
        self._cursor = self._pointer = None
        self._select(None)

    def sync(self) -> None:
        if self.pane.tree.current is not self._turn:
            self._cursor = self._selection = self._selecting_from = None
        super().sync()

    def marks(self, block: Block) -> Sequence[Mark]:
        styles, marks = self.state.styles, []
        if isinstance(block, TokenBlock):
            points = (at for at in block.branch_points if at < block.count)
            marks += [Mark(*block.word_span(at), styles.branch, over=True) for at in points]
            at = self.state.first_differences.get(block.reply, block.count)
            if block.is_answer and at < block.count:
                marks.append(Mark(*block.word_span(at), styles.selected))
        if self._selection and (span := self.transcript.between(*self._selection).get(block)):
            marks.append(Mark(*span, styles.selected))
        if self._inspected and self._inspected.block is block:
            marks.append(Mark(*self._inspected.span, styles.cursor))
        return marks

    def content_changed(self) -> None:
        ends = (self._cursor, self._selecting_from)
        if any(end and end.block not in self.transcript.blocks for end in ends):
            self._cursor = self._selecting_from = None
        position = self._position_under(self._pointer) if self._pointer else None
        if position is None and (self.has_focus or self.keeps_cursor):
            position = self.cursor
        if self._selection:
            position = None
        if position != self._inspected:
            self._inspected = position
            self.repaint()
        self._inspection_changed(self)

    def watch_has_focus(self, _has_focus: bool) -> None:
        self.repaint()
        self.content_changed()

    def action_step(self, by: int, select: bool = False) -> None:
        self.show_tokens()
        if self.cursor is None:
            self.move_cursor(self._first_in_view(by), select)
        else:
            self.move_cursor(
                next(self.transcript.tokens_from(self.cursor, by), self.cursor), select
            )

    def action_doubt(self, by: int) -> None:
        self.show_tokens()
        start, measure = self.cursor or self._first_in_view(by), self.state.measure
        positions: Iterable[TokenPosition] = self.transcript.tokens_from(start, by) if start else ()
        if start and not self.cursor:
            positions = chain([start], positions)
        if position := next(
            (each for each in positions if measure.is_unsure(each.block.tokens, each.at)), None
        ):
            self.move_cursor(position)
        else:
            self.notify(f"No {'later' if by > 0 else 'earlier'} token is unsure.", timeout=2)

    def action_climb(self, by: int) -> None:
        if not self.transcript.token_blocks:
            self.action_page(by)
        elif self.cursor is None:
            self.move_cursor(self._first_in_view(by))
        else:
            block = self.cursor.block
            row, column, cells = list(block.cells(*self.cursor.span))[0 if by < 0 else -1]
            beyond = TokenPosition(block, 0 if by < 0 else block.count - 1)
            position = next(self.transcript.tokens_from(beyond, by), None)
            if 0 <= (row := row + by) < block.height:
                start, (offset, _) = (
                    block.wrapped.starts[row],
                    block.offset_at(row, column + cells // 2),
                )
                row_end = start + len(block.wrapped.rows[row].rstrip(" "))
                found = block.token_at(max(start, min(offset, row_end - 1)))
                position = position if found is None else TokenPosition(block, found)
            if position is None:
                self.scroll_rows(self.top + by)  # there may be a prompt or notices to read
            else:
                self.move_cursor(position)

    def action_page(self, by: int) -> None:
        self._cursor = None
        self.scroll_rows(self.top + by * max(1, self.size.height - 1))

    def action_first_token(self) -> None:
        self.scroll_rows(0)
        self.move_cursor(self._first_in_view(1))

    def action_follow(self) -> None:
        self.clear_cursor()
        self.scroll_rows(self.last_top)

    def action_fold(self) -> None:
        if self.turn and (layout := self.transcript.turn_layouts.get(self.turn)):
            layout.toggle_reasoning()
        self.following = self.following and self.pane.running
        self.sync()

    def action_copy(self) -> None:
        reply = self.turn.reply if self.turn else None
        if text := self.selected_text:
            copy(self, text, "the selection")
        elif reply and reply.tokens:
            copy(self, reply.text, "the reply")
        elif reply and reply.tool_calls:
            copy(self, "\n".join(map(format_call, reply.tool_calls)), "the tool call")
        elif error := (reply and reply.error) or self.pane.problem:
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

    async def on_mouse_up(self, event: events.MouseUp) -> None:
        pressed = None if self._selection else self._pressed
        self.release_mouse()
        self.on_mouse_release()
        if pressed is None:
            return
        block, offset = pressed
        action = block.action_at(offset) if isinstance(block, StyledBlock) else ""
        if action and (layout := self.transcript.turn_layout_of(block)):
            self._clicked = layout.turn
            await self.run_action(f"screen.perform('{action}')")
            self._clicked = None
        elif position := self._position_under(event.screen_offset):
            self.move_cursor(position)
            if event.button == _RIGHT_BUTTON:
                await self.run_action("screen.perform('token_menu')")
        else:
            self.clear_cursor()

    def on_mouse_release(self) -> None:
        """End a drag. This also runs when a dialog takes the mouse before the button is up."""
        self._pressed, self._dragging_thumb = None, False

    def _drag(self, pointer: Offset) -> None:
        y, last = pointer.y - self.region.y, self.size.height - 1
        if self._dragging_thumb:
            self.scroll_rows(round(self.last_top * y / max(1, last)))
        elif self._pressed and (here := self._point_under(pointer)):
            self._place(self.top + min(0, y) + max(0, y - last))
            self._cursor = None
            self._select(None if here == self._pressed else (self._pressed, here))

    def show_tokens(self) -> None:
        if self.transcript.markdown:
            self.transcript.markdown = False
            self.sync()

    def _select(self, selection: tuple[Point, Point] | None) -> None:
        self._selecting_from = None
        if selection != self._selection:
            self._selection = selection
            self.repaint()
        if selection:
            self.following = False
        elif self.cursor is None:
            self.following = self.top == self.last_top
        self.content_changed()

    def _first_in_view(self, direction: int) -> TokenPosition | None:
        """Return the first token in view going forward, or the last one going backward."""
        edge = self.top + (self.size.height if direction < 0 else 0)
        token_blocks = self.transcript.token_blocks[::direction]
        for block in token_blocks:
            row = edge - self.transcript.top_of(block)
            if (row < block.height if direction > 0 else row > 0) or block is token_blocks[-1]:
                if row >= block.height:
                    return TokenPosition(block, block.count - 1)
                offset = block.wrapped.starts[max(0, row)] - (2 if direction < 0 else 0)
                return TokenPosition(block, block.token_at(offset) or 0)
        return None

    def _position_under(self, pointer: Offset) -> TokenPosition | None:
        inside = self.region.contains(*pointer)
        return self.transcript.position_at(*self._cell(pointer)) if inside else None

    def _point_under(self, pointer: Offset) -> Point | None:
        return self.transcript.point_at(*self._cell(pointer))

    def _cell(self, pointer: Offset) -> tuple[int, int]:
        x, y = pointer - self.region.offset
        return self.top + y, x - MARGIN
