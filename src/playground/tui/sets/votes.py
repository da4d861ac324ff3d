"""Blind votes: a row's replies with no names, in a new order each time."""

import random
from functools import partial
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Grid, VerticalScroll
from textual.content import Content
from textual.widgets import Static

from playground.core.errors import UsageError
from playground.core.text import printable
from playground.reports.summary import format_message
from playground.runs.eval.record import Cell
from playground.runs.eval.scoreboard import State
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.templates import cell_text
from playground.tui.dialogs.dialog import Dialog
from playground.tui.errors import logged

_MOST_VARIANTS, _LONGEST_SHOWN, _NARROWEST_REPLY = 9, 20_000, 36


def rows_to_vote_on(run: SetRun, among: NDArray[np.intp]) -> list[int]:
    """Return, shuffled, the rows that have no vote and whose first replies differ."""
    if run.outline.task.scores or not 2 <= len(run.variants) <= _MOST_VARIANTS:
        raise UsageError(
            f"A vote is between the written replies of 2 to {_MOST_VARIANTS} variants."
        )
    states, answers = run.board.states[among, :, 0], run.board.answers[among, :, 0]
    ready = (states >= State.UNJUDGED).all(axis=1) & (answers != answers[:, :1]).any(axis=1)
    if not (rows := [int(row) for row in among[ready] if row not in run.votes]):
        raise UsageError(
            "No row on screen is waiting for a vote: each has one, or no replies that differ."
        )
    return random.sample(rows, len(rows))


class VoteDialog(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(str(n + 1), f"vote({n})", priority=True) for n in range(_MOST_VARIANTS)),
        Binding("t", "vote(None)", priority=True),
        Binding("s", "skip", priority=True),
        Binding("u", "undo", priority=True),
    ]

    def __init__(self, run: SetRun, rows: list[int]) -> None:
        super().__init__()
        self._run, self._rows, self._place = run, rows, 0
        self._order: list[int] = []
        """The variant in each position. It is empty while no row is on screen."""
        self._page = VerticalScroll(classes="dialog")
        self._prompt = Static(id="prompt")
        self._replies = [Static(classes="reply") for _ in run.variants]
        self._grid = Grid(*self._replies)

    def compose(self) -> ComposeResult:
        with self._page:
            keys = "1 or 2" if len(self._replies) == 2 else f"1–{len(self._replies)}"
            self._page.border_subtitle = f"{keys} is better · t tie · s skip · u undo · esc finish"
            yield from (self._prompt, self._grid)

    async def on_mount(self) -> None:
        for number, reply in enumerate(self._replies, 1):
            reply.border_title = str(number)
        await self._go_to(0)

    def on_resize(self) -> None:
        fitting = self.size.width // _NARROWEST_REPLY
        self._grid.styles.grid_size_columns = max(1, min(len(self._replies), fitting))

    async def action_vote(self, position: int | None) -> None:
        if self._order and (position or 0) < len(self._order):
            row, winner = (
                self._rows[self._place],
                None if position is None else self._order[position],
            )
            if await stored(self, self._run, partial(self._run.store.vote, row, winner)):
                self._run.votes[row] = winner
                await self._go_to(self._place + 1)

    async def action_skip(self) -> None:
        await self._go_to(self._place + 1)

    async def action_undo(self) -> None:
        row = self._rows[self._place - 1]
        withdraw = partial(self._run.store.withdraw_vote, row)
        if self._place and await stored(self, self._run, withdraw):
            self._run.votes.pop(row, None)
            await self._go_to(self._place - 1)

    async def _go_to(self, place: int) -> None:
        self._order, run = [], self._run
        self._grid.display = place < len(self._rows)
        if not self._grid.display:  # it stays open, so that the last vote can be undone too
            self._place = len(self._rows)
            self._page.border_title = "That was the last row"
            self._prompt.update("Press esc for the win rates, or u to go back.")
            return
        self._place, row = place, self._rows[place]
        try:
            (read,) = await run.on_thread(partial(run.read, range(row, row + 1)))
        except ValueError:  # history cannot be read, or has lost the run
            self.notify("This row cannot be read from history.", severity="warning")
            return
        self._order = random.sample(range(len(self._replies)), len(self._replies))
        self._page.border_title = f"Which reply is better? · {place + 1:,} of {len(self._rows):,}"
        if any(variant.edits.prompt for variant in run.variants):
            # One variant's wording would favour its reply, so show the cells that all of them read.
            text = "\n".join(f"{name}: {cell_text(cell)}" for name, cell in read.case.cells.items())
        else:
            text = "\n\n".join(map(format_message, read.case.messages))
        self._prompt.update(shown(text))
        for box, variant in zip(self._replies, self._order, strict=True):
            box.update(shown(read.results[Cell(row, variant)].answer))
        self._page.scroll_home(animate=False)


def shown(text: str) -> Content:
    return Content(printable(text[:_LONGEST_SHOWN]) + "…" * (len(text) > _LONGEST_SHOWN))


async def stored(dialog: Dialog[None], run: SetRun, change: partial[None]) -> bool:
    """Make a change to a saved set, or warn that it failed. Return whether it was made."""
    try:
        await run.on_thread(change)
    except UsageError as error:
        dialog.notify(logged(error), severity="warning")
        return False
    return True
