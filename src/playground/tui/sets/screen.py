"""The screen of a set: its grid, with its progress above and its keys below."""

import asyncio
from functools import partial
from typing import ClassVar

from rich.style import Style
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from playground.core.errors import UsageError
from playground.core.prompt_set import Cell
from playground.sets.reports import REPORTS, report
from playground.sets.reports.words import activity_words, count_words
from playground.sets.scoreboard import RowFilter
from playground.sets.summary import summarise
from playground.tui.background import start_latest
from playground.tui.dialogs.dialog import Dialog
from playground.tui.dialogs.export import ExportDialog
from playground.tui.dialogs.help import HelpScreen
from playground.tui.dialogs.palette import Palette
from playground.tui.errors import logged
from playground.tui.keymap import ACTIONS, Task, Where, bindings
from playground.tui.screens.chrome import hint_spans, tabs
from playground.tui.screens.main import MainScreen
from playground.tui.sets.choosers import SearchDialog
from playground.tui.sets.grid import SetGrid
from playground.tui.sets.open_set import OpenSet
from playground.tui.sets.summary_dialog import SummaryDialog
from playground.tui.sets.votes import VoteDialog, rows_to_vote_on
from playground.tui.state import AppState
from playground.tui.widgets.bar import Bar, Span, clip, spread, width_of

# The actions of the main screen that work here too, and what they do here.
_SHARED = {"sets": "dismiss", "help": "help", "palette": "palette", "export": "export"}
_BAR_CELLS = 10


def _open_set(state: AppState) -> OpenSet:
    assert state.open_set
    return state.open_set


class SetBar(Bar):
    def spans(self, width: int) -> list[Span]:
        styles, open_set = self.state.styles, _open_set(self.state)
        run, board, selection = open_set.run, open_set.run.board, open_set.selection
        left = [Span(" playground ", styles.primary + Style(bold=True)), *tabs(self.state, True)]
        if kinds := [*filter(None, [selection.filter, selection.query and f'"{selection.query}"'])]:
            words = clip(f"{' '.join(kinds)}: {count_words(len(selection.rows), 'row')}", 32)
            left.append(Span(f"  {words}", styles.warning, "screen.back"))
        done, total = board.answered + board.failed, board.states.size
        if runner := open_set.runner:
            cells = _BAR_CELLS * done // total
            right = [
                Span(f"{done:,}/{total:,} ", styles.text),
                Span("━" * cells, styles.primary),
                Span("─" * (_BAR_CELLS - cells), styles.border),
                Span(f" {clip(activity_words(runner), 30)} ", styles.muted),
            ]
        elif done < total:
            right = [Span(f"stopped at {done:,}/{total:,} ", styles.warning)]
        else:
            right = [Span(f"{count_words(run.outline.rows, 'row')} ", styles.muted)]
        name = f"set {run.number} · {run.title} ·" if run.number else f"{run.title} ·"
        title = Span(clip(name, width - width_of([*left, *right]) - 3) + " ", styles.muted)
        return spread(left, Span(" ", styles.text), [title, *right], width)


class SetHints(Bar):
    def spans(self, width: int) -> list[Span]:
        open_set = _open_set(self.state)
        run, task = open_set.run, open_set.run.outline.task
        hints = {
            ("stop_set", "stop"): open_set.runner,
            ("resume_set", "go on"): open_set.lacking and not open_set.runner,
            ("open_row", "open"): True,
            ("changed_rows", "changed"): run.before is not None,
            ("wrong_rows", "wrong"): task.judges,
            ("failed_rows", "failed"): run.board.failed,
            ("unsure_rows", "unsure"): True,
            ("disagreeing_rows", "disagree"): run.board.states[0].size > 1,
            ("set_summary", "summary"): True,
            ("edit_set", "rerun"): True,
            ("vote", "vote"): len(run.variants) > 1 and not task.scores,
            ("search_rows", "search"): True,
            ("export", "export"): True,
            ("other_set", "other sets"): True,
            ("sets", "panes"): True,
        }
        more = hint_spans(self.state, [("palette", "more")], width)
        shown = [hint for hint, applies in hints.items() if applies]
        left = hint_spans(self.state, shown, width - width_of(more))
        return spread(left, Span(" ", self.state.styles.text), more, width)


class SetScreen(Dialog[Cell]):
    """Shows the open set. Its result is the cell to open in the panes."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "back", priority=True),
        *bindings(Where.SET),
        *(Binding(ACTIONS[n].keys, call, priority=True, id=n) for n, call in _SHARED.items()),
    ]

    def __init__(self, main: MainScreen) -> None:
        super().__init__()
        self._main, self._state = main, main.state
        self._set = _open_set(main.state)
        self._bars = SetBar(main.state), SetHints(main.state)
        self._grid = SetGrid(main.state, self._set)

    def compose(self) -> ComposeResult:
        yield from (self._bars[0], self._grid, self._bars[1])

    def on_mount(self) -> None:
        self.sync()

    def sync(self) -> None:
        if self._set is not _open_set(self._state):
            self._set = _open_set(self._state)
            self.workers.cancel_group(self, "search")
            self._grid.show(self._set)
        self._grid.reload()
        for bar in self._bars:
            bar.sync()

    async def action_perform(self, name: str) -> None:
        await self.run_action(_SHARED.get(name) or ACTIONS[name].call or name)

    async def action_command(self, name: str) -> None:
        await self._main.action_command(name)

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
            self.dismiss(Cell(selection.row, selection.variant))
        else:
            self._warn("There is no result to open here yet.")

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
                self._warn(logged(error))
            self.sync()

        def chosen(sought: int | str) -> None:
            if isinstance(sought, int):
                selection.go_to(sought)
                self.sync()
            else:
                start_latest(self, "search", partial(search, sought))

        self._main.ask(SearchDialog(selection.query, self._set.run.outline.rows), chosen)

    async def action_set_summary(self) -> None:
        run = self._set.run
        summary = await asyncio.to_thread(summarise, run, run.board.snapshot())
        self.app.push_screen(SummaryDialog(run, summary))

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
            self._warn(logged(error))

    async def action_stop_set(self) -> None:
        await self._set.stop()

    def action_resume_set(self) -> None:
        try:
            self._set.start()
        except UsageError as error:
            self._warn(logged(error))

    def action_export(self) -> None:
        run, board = self._set.run, self._set.run.board.snapshot()
        title = f"{run.title.rpartition('.')[0] or run.title} results"
        self.app.push_screen(
            ExportDialog(
                title, REPORTS, lambda name: report(run, summarise(run, board), name), run.on_thread
            )
        )

    def action_help(self) -> None:
        self.app.push_screen(HelpScreen(self._state, Task.SETS))

    def action_palette(self) -> None:
        own = {name for name, action in ACTIONS.items() if action.where is Where.SET}
        self._main.ask(Palette(self._state, {*own, *_SHARED}), self.action_perform)

    def _warn(self, text: str) -> None:
        self.app.clear_notifications()
        self.notify(text, severity="warning", timeout=4)
