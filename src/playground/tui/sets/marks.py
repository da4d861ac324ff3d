"""Marking replies, to measure a judge: its questions in a random order, without its answers."""

from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.widgets import Static

from playground.checks import Verdict
from playground.core.errors import UsageError
from playground.reports.summary import format_message
from playground.runs.eval.record import Cell
from playground.runs.eval.scoreboard import State
from playground.runs.eval.set_run import SetRun
from playground.tui.dialogs.dialog import Dialog
from playground.tui.errors import logged
from playground.tui.sets.votes import shown, stored


class _Asked(NamedTuple):
    verdict: Verdict
    question: str
    conversation: str
    reply: str


class MarkDialog(Dialog[None]):
    """It draws from all rows, whatever the grid shows, since a filter would bias the agreement."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "mark(True)", priority=True),
        Binding("n", "mark(False)", priority=True),
        Binding("s", "skip", priority=True),
        Binding("u", "undo", priority=True),
    ]

    def __init__(self, run: SetRun) -> None:
        super().__init__()
        self._run = run
        self._cells = iter(np.random.permutation(np.flatnonzero(run.board.states > State.FAILED)))
        self._asked: list[_Asked] = []
        self._keys = set(run.outline.marks)
        """The questions that are marked or have come up, which another variant may repeat."""
        self._place = 0
        self._page = VerticalScroll(classes="dialog")
        self._question = Static(id="prompt")
        self._reply, self._conversation = Static(classes="reply"), Static(classes="reply")

    def compose(self) -> ComposeResult:
        with self._page:
            self._page.border_subtitle = "y yes · n no · s skip · u undo · esc finish"
            yield from (self._question, self._reply, self._conversation)

    async def on_mount(self) -> None:
        self._reply.border_title, self._conversation.border_title = "the reply", "what it answers"
        await self._go_to(0)

    async def action_mark(self, yes: bool) -> None:
        if self._place < len(self._asked) and await self._stored(self._place, yes):
            await self._go_to(self._place + 1)

    async def action_skip(self) -> None:
        await self._go_to(min(self._place + 1, len(self._asked)))

    async def action_undo(self) -> None:
        if self._place and await self._stored(self._place - 1, None):
            await self._go_to(self._place - 1)

    async def _stored(self, place: int, yes: bool | None) -> bool:
        mark = partial(self._run.mark, self._asked[place].verdict, yes)
        return await stored(self, self._run, mark)

    async def _go_to(self, place: int) -> None:
        try:
            if place == len(self._asked):
                self._asked += await self._run.on_thread(self._next_questions)
        except UsageError as error:
            self.notify(logged(error), severity="warning")
        self._place, has_more = place, place < len(self._asked)
        self._reply.display = self._conversation.display = has_more
        self._page.border_title = (
            f"What is the right answer? · {len(self._run.outline.marks):,} marked"
        )
        if not has_more:
            self._question.update("No other reply is waiting for a mark. Press esc.")
            return
        _, question, conversation, reply = self._asked[place]
        self._question.update(shown(question))
        self._reply.update(shown(reply))
        self._conversation.update(shown(conversation))
        self._page.scroll_home(animate=False)

    def _next_questions(self) -> list[_Asked]:
        """Return those of the next cell that has any which the judge answered and no label does."""
        run = self._run
        for place in self._cells:
            cell = Cell(*map(int, np.unravel_index(place, run.board.states.shape)))
            for _, case, results in run.read(range(cell.row, cell.row + 1)):
                self._keys |= {e.opinion.key for each in results.values() for e in each.labelled}
                conversation = "\n\n".join(map(format_message, case.messages))
                reply = run.variants[cell.variant].asked(case).prefill + results[cell].answer
                asked = []
                for check, verdict in zip(case.checks, results[cell].checks, strict=False):
                    opinion = verdict.opinion
                    if opinion and opinion.yes is not None and opinion.key not in self._keys:
                        self._keys.add(opinion.key)
                        asked.append(_Asked(verdict, check.texts[0], conversation, reply))
                if asked:
                    return asked
        return []
