"""The screen of a set: its grid, with its progress above and its keys below."""

import asyncio
from functools import partial
from typing import ClassVar, NamedTuple

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from playground.core.comparison import Comparison
from playground.core.errors import UsageError
from playground.reports.formats import VERDICT_FORMATS
from playground.reports.quantities import format_count
from playground.runs.eval.panes import open_judge
from playground.runs.eval.record import Cell
from playground.runs.eval.reports.records import SetReport
from playground.runs.eval.reports.tables import findings, summary_view
from playground.runs.eval.reports.text import format_activity
from playground.runs.eval.scoreboard import RowFilter
from playground.runs.eval.summary import summarise
from playground.tui.actions import Task, Where
from playground.tui.background import start_latest
from playground.tui.bar import Span, clip, spread, width_of
from playground.tui.dialogs.export import ExportDialog
from playground.tui.dialogs.summary import SummaryDialog
from playground.tui.errors import logged
from playground.tui.open_set import OpenSet
from playground.tui.screens.main import MainScreen
from playground.tui.screens.tool_screen import (
    SHARED,
    HintTable,
    ToolScreen,
    own_tab,
    progress_spans,
    screen_bindings,
)
from playground.tui.sets.choosers import SearchDialog
from playground.tui.sets.grid import SetGrid
from playground.tui.sets.marks import MarkDialog
from playground.tui.sets.votes import VoteDialog, rows_to_vote_on
from playground.tui.state import AppState

_SHARED = {"sets": "dismiss", **SHARED}


def _open_set(state: AppState) -> OpenSet:
    assert state.open_set
    return state.open_set


class Opening(NamedTuple):
    cell: Cell
    of_judge: Comparison | None = None
    """The judge's replies about the cell, if those are to be opened in place of its row."""


class SetScreen(ToolScreen[Opening]):
    """Shows the open set. Its result is the cell to open in the panes."""

    WHERE, TASK, SHARED = Where.SET, Task.SETS, _SHARED
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "back", priority=True),
        *screen_bindings(Where.SET, _SHARED),
    ]

    def __init__(self, main: MainScreen) -> None:
        super().__init__(main)
        self._set = _open_set(main.state)
        self._grid = SetGrid(main.state, self._set)

    def compose(self) -> ComposeResult:
        yield from (self._bars[0], self._grid, self._bars[1])

    def on_mount(self) -> None:
        self.sync()

    def sync(self) -> None:
        if self._set is not _open_set(self.state):
            self._set = _open_set(self.state)
            self.workers.cancel_group(self, "search")
            self._grid.show(self._set)
        self._grid.reload()
        for bar in self._bars:
            bar.sync()

    def action_back(self) -> None:
        """Show all the rows again, or else go back to the panes."""
        selection = self._set.selection
        if selection.filter or selection.query:
            selection.go_to(selection.row or 0)
            self.sync()
        else:
            self.dismiss()

    def action_open_row(self) -> None:
        selection = self._set.selection
        if selection.row is not None and self._set.run.board.states[selection.row].any():
            self.dismiss(Opening(Cell(selection.row, selection.variant)))
        else:
            self.warn("There is no result to open here yet.")

    async def action_judge_reply(self) -> None:
        run, selection = self._set.run, self._set.selection
        cell = Cell(selection.row or 0, selection.variant)
        try:
            self._check_has_judge()
            if selection.row is not None:
                self.dismiss(Opening(cell, await run.on_thread(partial(open_judge, run, cell))))
        except UsageError as error:
            self.warn(logged(error))

    def action_mark(self) -> None:
        async def marked(_: None) -> None:
            self.sync()
            if run.outline.marks != before:
                await self.action_set_summary()

        run, before = self._set.run, self._set.run.outline.marks
        try:
            self._check_has_judge()
            self.app.push_screen(MarkDialog(run), marked)
        except UsageError as error:
            self.warn(logged(error))

    def _check_has_judge(self) -> None:
        if not self._set.run.outline.task.judge:
            key = self.state.keymap.label("edit_set")
            raise UsageError(f"This set has no judge. Press {key}, and add a judge: check.")

    def action_sift(self, kind: str) -> None:
        selection = self._set.selection
        selection.filter = None if selection.filter == kind else RowFilter(kind)
        self.sync()

    def action_search_rows(self) -> None:
        selection = self._set.selection

        async def search(query: str) -> None:
            try:
                await selection.search(query)
            except UsageError as error:
                self.warn(logged(error))
            self.sync()

        def chosen(sought: int | str) -> None:
            if isinstance(sought, int):
                selection.go_to(sought)
                self.sync()
            else:
                start_latest(self, "search", partial(search, sought))

        self.main.ask(SearchDialog(selection.query, self._set.run.outline.rows), chosen)

    async def action_set_summary(self) -> None:
        run = self._set.run
        summary = await asyncio.to_thread(summarise, run, run.board.snapshot())
        notes = [*run.outline.notices, *findings(run, summary)]
        self.app.push_screen(SummaryDialog(summary_view(run, summary), notes))

    def action_vote(self) -> None:
        async def voted(_: None) -> None:
            self.sync()
            if run.votes != before:
                await self.action_set_summary()

        run, before = self._set.run, dict(self._set.run.votes)
        try:
            self.app.push_screen(
                VoteDialog(run, rows_to_vote_on(run, self._set.selection.rows)), voted
            )
        except UsageError as error:
            self.warn(logged(error))

    async def action_stop_set(self) -> None:
        await self._set.stop()

    def action_resume_set(self) -> None:
        try:
            self._set.start()
        except UsageError as error:
            self.warn(logged(error))

    def action_export(self) -> None:
        run, board = self._set.run, self._set.run.board.snapshot()
        title = f"{run.title.rpartition('.')[0] or run.title} results"
        self.app.push_screen(
            ExportDialog(
                title, lambda: SetReport(run, summarise(run, board)), run.on_thread, VERDICT_FORMATS
            )
        )

    def _draw_top(self, width: int) -> list[Span]:
        styles, open_set = self.state.styles, _open_set(self.state)
        run, board, selection = open_set.run, open_set.run.board, open_set.selection
        left = own_tab(self.state, "set")
        if kinds := [*filter(None, [selection.filter, selection.query and f'"{selection.query}"'])]:
            words = clip(f"{' '.join(kinds)}: {format_count(len(selection.rows), 'row')}", 32)
            left.append(Span(f"  {words}", styles.warning, "screen.back"))
        done, total = board.answered + board.failed, board.states.size
        if runner := open_set.runner:
            right = [
                Span(f"{done:,}/{total:,} ", styles.text),
                *progress_spans(self.state, done / total),
                Span(f"{clip(format_activity(runner), 30)} ", styles.muted),
            ]
        elif done < total:
            right = [Span(f"stopped at {done:,}/{total:,} ", styles.warning)]
        else:
            right = [Span(f"{format_count(run.outline.rows, 'row')} ", styles.muted)]
        if reused := sum(totals.reused for totals in board.totals):
            right.insert(0, Span(f"{reused:,} reused · ", styles.muted))
        name = f"set {run.number} · {run.title} ·" if run.number else f"{run.title} ·"
        title = Span(clip(name, width - width_of([*left, *right]) - 3) + " ", styles.muted)
        return spread(left, Span(" ", styles.text), [title, *right], width)

    def _hints(self) -> HintTable:
        open_set = _open_set(self.state)
        run, task = open_set.run, open_set.run.outline.task
        return {
            ("stop_set", "stop"): open_set.runner,
            ("resume_set", "resume"): open_set.lacking and not open_set.runner,
            ("open_row", "open in panes"): True,
            ("changed_rows", "changed"): run.before is not None,
            ("wrong_rows", "wrong"): task.judges,
            ("shrink_row", "shrink"): task.judges and not task.scores,
            ("failed_rows", "failed"): run.board.failed,
            ("judge_reply", "judge"): task.judge,
            ("mark", "mark"): task.judge,
            ("unsure_rows", "unsure"): True,
            ("disagreeing_rows", "disagree"): run.board.states[0].size > 1,
            ("set_summary", "summary"): True,
            ("edit_set", "rerun"): True,
            ("save_suite", "save suite"): True,
            ("vote", "vote"): len(run.variants) > 1 and not task.scores,
            ("search_rows", "search"): True,
            ("export", "export"): True,
            ("other_set", "other sets"): True,
            ("sets", "panes"): True,
        }
