"""A transcript on screen: scrolling, following the stream, and repainting only what changed.

It scrolls by itself rather than as a `ScrollView`, whose every new row lays the screen out again.
"""

import asyncio
from collections.abc import Sequence

from rich.segment import Segment
from textual import events
from textual.geometry import Region, Size
from textual.strip import Strip

from playground.core.conversation_tree import Turn
from playground.core.events import Status
from playground.session.pane import Pane
from playground.tui.background import start_latest
from playground.tui.state import AppState
from playground.tui.transcript.blocks import Block, StyledBlock
from playground.tui.transcript.layout import Transcript
from playground.tui.transcript.paint import Mark, paint_row
from playground.tui.widgets.bar import Canvas

MARGIN = 2
"""The cells on each side of the text: the border and one blank."""
_WHEEL_ROWS = 2


class RowsView(Canvas):
    """A scrolling view of a pane's transcript."""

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
        """Each row in view as it was painted, and whether the scroll bar's thumb was on it."""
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
        # A view with no room still takes keys, so it keeps up at the size that it last had.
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
