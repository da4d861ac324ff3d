"""The dialog that shows a reply's request, usage and cost."""

import asyncio
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Static

from playground.core.reply import Reply
from playground.core.request_record import LocalPromptRecord
from playground.core.text import one_line, printable
from playground.reports.details import facts, format_cost
from playground.reports.request_code import FORMS
from playground.tui.background import start_latest
from playground.tui.clipboard import copy
from playground.tui.dialogs.dialog import Dialog
from playground.tui.keymap import binding
from playground.tui.state import AppState

_LONGEST_SHOWN = 20_000
_LABEL_CELLS = 12
_AS_READ = "as the model read it"


class DetailsDialog(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        binding("copy"),
        binding("details", "dismiss"),
        Binding("right,tab", "turn(1)", priority=True),
        Binding("left,shift+tab", "turn(-1)", priority=True),
    ]

    def __init__(self, state: AppState, reply: Reply) -> None:
        super().__init__()
        self._state = state
        self._reply = reply
        self._forms = dict(FORMS)
        if isinstance(record := reply.request_record, LocalPromptRecord):
            self._forms = {_AS_READ: lambda _: record.prompt, **FORMS}
        self._form = next(iter(self._forms))
        self._cost = Static(_fact("cost", ""))
        self._tabs = Static(classes="heading")
        self._request = Static(id="request")

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog") as dialog:
            dialog.border_title = "Details"
            hint = Content(f"{self._state.keymap.label('copy')} copy").stylize("@click=screen.copy")
            dialog.border_subtitle = hint + " · ←→ format · ↑↓ scroll · esc close"
            yield from (Static(_fact(*pair)) for pair in facts(self._reply).items())
            yield from (self._cost, self._tabs, self._request)

    def on_mount(self) -> None:
        self._tabs.auto_links = False
        self.action_turn(0)
        self.run_worker(self._show_cost())

    def action_turn(self, by: int) -> None:
        self.action_form((list(self._forms).index(self._form) + by) % len(self._forms))

    def action_form(self, number: int) -> None:
        self._form = list(self._forms)[number]
        tabs = (
            Content(f" {name} ")
            .stylize("reverse" if at == number else "$text-muted")
            .stylize(f"@click=screen.form({at})")
            for at, name in enumerate(self._forms)
        )
        self._tabs.update(Content("The request ") + Content(" ").join(tabs))
        start_latest(self, "request", self._show_request)

    async def action_copy(self) -> None:
        what = {_AS_READ: "the prompt", "curl": "the command"}.get(self._form, f"the {self._form}")
        copy(self, await asyncio.to_thread(self._forms[self._form], self._reply), what)

    async def _show_request(self) -> None:
        text = await asyncio.to_thread(self._forms[self._form], self._reply)
        if (more := len(text) - _LONGEST_SHOWN) > 0:
            text = f"{text[:_LONGEST_SHOWN]}\n… and {more:,} more characters, which are copied too."
        self._request.update(Content(printable(text)))

    async def _show_cost(self) -> None:
        if known := await self._state.workbench.client.cost(self._reply):
            self._cost.update(_fact("cost", format_cost(known)))


def _fact(label: str, value: str) -> Content:
    return Content.assemble((label.ljust(_LABEL_CELLS), "$text-muted"), one_line(value))
