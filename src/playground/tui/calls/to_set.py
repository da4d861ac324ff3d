"""The form that turns calls into rows of a prompt set."""

import asyncio
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from playground.core.reply import Reply
from playground.core.text import excerpt
from playground.importers.data import DataFile
from playground.reports.quantities import format_count
from playground.reports.summary import format_message
from playground.runs.eval.authoring import EXPECTED, append_row, flags_for, row_of
from playground.tui.dialogs.form import Field, Form
from playground.tui.state import AppState

_ABOUT = (
    'The text of the reply, or one tool call on each line, as in refund({"amount": 49.99}). A '
    "tool's name alone takes any arguments. Leave it empty to judge nothing."
)


class CallsForm(Form[str]):
    """Asks what each row should expect, and adds the rows. Its result is the file's path."""

    def __init__(self, state: AppState, path: str, replies: Sequence[Reply]) -> None:
        verb = f"Add {format_count(len(replies), 'row')}"
        super().__init__(state, f"New rows of {Path(path).name}", verb)
        self._path = path
        self._rows = [
            (excerpt(format_message(reply.request.messages[-1]), 50), row_of(reply))
            for reply in replies
        ]
        self.note = "Each row expects what its call answered. Correct those that were wrong."
        if missing := flags_for(replies)[1]:
            self.note += f" A row cannot hold its call's {', '.join(missing)}."

    def fields(self) -> list[Field]:
        fields = []
        for summary, row in self._rows:
            keep = partial(row.__setitem__, EXPECTED)
            change = partial(self.edit, "What is expected", row[EXPECTED], keep, _ABOUT)
            fields.append(Field(summary, row[EXPECTED], change))
        return fields

    async def submit(self) -> str:
        while self._rows:  # one at a time, so that a second try repeats none
            await asyncio.to_thread(append_row, DataFile(self._path), self._rows[0][1])
            del self._rows[0]
        return self._path
