"""A set's grid. It reads and paints only the rows in view, so it is as quick with any number."""

import asyncio
from functools import partial
from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType

from playground.core.errors import UsageError
from playground.runs.eval.set_run import RowResults, SetRun
from playground.runs.eval.summary import Summary, summarise
from playground.tui.bar import Span
from playground.tui.errors import logged
from playground.tui.open_set import OpenSet
from playground.tui.sets import drawing
from playground.tui.state import AppState
from playground.tui.widgets.row_table import RowTable

_LEAST_ROWS, _ENOUGH_ROWS = 4, 20


class SetGrid(RowTable):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left", "across(-1)", priority=True),
        Binding("right", "across(1)", priority=True),
    ]

    def __init__(self, state: AppState, open_set: OpenSet) -> None:
        super().__init__(state)
        self._first_line = 0
        self._is_reading = False
        self.show(open_set)

    def show(self, open_set: OpenSet) -> None:
        self._run, self._selection = open_set.run, open_set.selection
        self._summary: Summary | None = None
        self._read: dict[int, RowResults] = {}
        self._columns: drawing.Columns | None = None
        self._outdated = True

    def reload(self) -> None:
        """Show the results that have arrived since the last call."""
        self._outdated = True
        self._selection.sift()
        self.draw()

    def draw(self) -> None:
        (width, height), styles = self.size, self._state.styles
        run, selection = self._run, self._selection
        first = self._columns.variants.start if self._columns else 0
        columns = self._columns = drawing.Columns.fitting(width, run, first, selection.variant)
        rule = [Span("─" * width, styles.border)]
        lines = [*drawing.heading(run, self._summary, columns, width, styles), rule]
        self._first_line, room = len(lines), max(1, height - len(lines))
        has_detail = room > _LEAST_ROWS + (detail_rows := drawing.detail_height(run))
        room -= detail_rows + 1 if has_detail else 0
        # The chosen cell gets what the rows leave, and a share of a tall screen in any case.
        spare = max(0, room - run.outline.rows, (room - _ENOUGH_ROWS) // 4) if has_detail else 0
        room -= spare
        self._keep_in_view(selection.place, room, len(selection.rows))
        for row in self._rows_in_view():
            chosen = selection.variant if row == selection.row else None
            lines.append(drawing.grid_row(run, row, self._read.get(row), columns, styles, chosen))
        if selection.row is None:
            lack = "here has these words" if selection.query else "is of this kind"
            lines.append([Span(f" No row {lack}.", styles.muted)])
        elif has_detail and (read := self._read.get(selection.row)):
            lines += [[] for _ in range(self._first_line + room - len(lines))]
            lines.append(drawing.detail_rule(run, selection.variant, width, styles))
            lines += drawing.detail(run, read, selection.variant, width, spare, styles)
        self.show_lines(lines)
        if not self._is_reading and self._has_reading_to_do():
            self._is_reading = True
            self.run_worker(self._catch_up())

    def action_step(self, rows: int) -> None:
        self._selection.choose(self._selection.place + rows)
        self.draw()

    def action_across(self, by: int) -> None:
        last = len(self._run.variants) - 1
        self._selection.variant = max(0, min(last, self._selection.variant + by))
        self.draw()

    async def on_click(self, event: events.Click) -> None:
        selection, place = self._selection, self._in_view.start + event.y - self._first_line
        if place in self._in_view and place < len(selection.rows) and self._columns:
            selection.choose(place)
            if (variant := self._columns.variant_at(event.x)) is not None:
                selection.variant = variant
            self.draw()
            if event.chain == 2:
                await self.run_action("screen.open_row")

    def _scroll(self, rows: int) -> None:
        self._in_view = range(self._in_view.start + rows, self._in_view.stop + rows)
        self.action_step(rows)

    def _rows_in_view(self) -> list[int]:
        return [int(row) for row in self._selection.rows[self._in_view.start : self._in_view.stop]]

    def _has_reading_to_do(self) -> bool:
        return self._outdated or any(row not in self._read for row in self._rows_in_view())

    async def _catch_up(self) -> None:
        """Read every row that is in view. Only one read runs at a time, even in a fast scroll."""
        try:
            while self._has_reading_to_do():
                run, outdated, self._outdated = self._run, self._outdated, False
                read = await run.on_thread(partial(_read_rows, run, self._rows_in_view()))
                summary = self._summary
                if outdated:
                    summary = await asyncio.to_thread(summarise, run, run.board.snapshot())
                if run is self._run:
                    self._read, self._summary = read, summary
                    self.draw()
        except UsageError as error:
            self.notify(logged(error), severity="warning")
        finally:
            self._is_reading = False


def _read_rows(run: SetRun, rows: list[int]) -> dict[int, RowResults]:
    read = {each.row: each for row in rows for each in run.read(range(row, row + 1))}
    if len(read) < len(rows):
        raise UsageError("This set has been deleted from history.")
    return read
