"""How a reply came about: its request, its usage and its cost."""

import asyncio
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Static

from playground.core.reply import Reply
from playground.core.request_record import HttpRequestRecord, LocalPromptRecord
from playground.core.text import one_line, printable
from playground.formatting.details import as_curl, cost_words, facts
from playground.tui.clipboard import copy
from playground.tui.dialogs.dialog import Dialog
from playground.tui.keymap import ACTIONS
from playground.tui.state import AppState

_LONGEST_SHOWN = 20_000
_LABEL_CELLS = 12


class DetailsDialog(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(ACTIONS["copy"].keys, "copy", priority=True, id="copy"),
        Binding(ACTIONS["details"].keys, "dismiss", priority=True, id="details"),
    ]

    def __init__(self, state: AppState, reply: Reply) -> None:
        super().__init__()
        self._state = state
        self._reply = reply
        self._cost = Static(_fact("cost", ""))
        self._request = Static(id="request")

    def compose(self) -> ComposeResult:
        heading = {
            HttpRequestRecord: "The request, as curl",
            LocalPromptRecord: "What the model read",
        }.get(type(self._reply.request_record), "No request was recorded.")
        with VerticalScroll(classes="dialog") as dialog:
            dialog.border_title = "Details"
            hint = Content(f"{self._state.keymap.label('copy')} copy").stylize("@click=screen.copy")
            dialog.border_subtitle = hint + " · ↑↓ scroll · esc close"
            yield from (Static(_fact(*pair)) for pair in facts(self._reply).items())
            yield self._cost
            yield Static(heading, classes="heading")
            yield self._request

    def on_mount(self) -> None:
        self.run_worker(self._fill_in())

    async def action_copy(self) -> None:
        if text := await self._request_text():
            copy(
                self,
                text,
                "the command"
                if isinstance(self._reply.request_record, HttpRequestRecord)
                else "the prompt",
            )

    async def _request_text(self) -> str:
        if isinstance(record := self._reply.request_record, HttpRequestRecord):
            return await asyncio.to_thread(as_curl, record)
        return record.prompt if record else ""

    async def _fill_in(self) -> None:
        text = await self._request_text()
        if (more := len(text) - _LONGEST_SHOWN) > 0:
            text = f"{text[:_LONGEST_SHOWN]}\n… and {more:,} more characters, which a copy has."
        self._request.update(Content(printable(text)))
        if known := await self._state.workbench.client.cost(self._reply):
            self._cost.update(_fact("cost", cost_words(known)))


def _fact(label: str, value: str) -> Content:
    return Content.assemble((label.ljust(_LABEL_CELLS), "$text-muted"), one_line(value))
