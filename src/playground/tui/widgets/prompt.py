"""The prompt box."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import ClassVar

from textual import events
from textual.binding import BindingType
from textual.content import Content
from textual.message import Message

from playground.core.errors import UsageError
from playground.core.request import Mode
from playground.core.text import excerpt, one_line, well_formed
from playground.history.entries import History
from playground.session.conversation import follow_up, latest_turn, run_again
from playground.session.tool_results import waiting_calls
from playground.tui.actions import Where
from playground.tui.compat import pasted_text
from playground.tui.errors import logged
from playground.tui.keymap import bindings
from playground.tui.state import AppState
from playground.tui.widgets.text_input import TextBox

_MAY_BE_A_REQUEST = re.compile(r"[\s\ufeff]*([\[{`]|([$%>] *)?curl)")


class Prompt(TextBox):
    """The text box that sends a prompt to every enabled pane, and recalls earlier prompts."""

    BINDINGS: ClassVar[list[BindingType]] = bindings(Where.PROMPT)

    @dataclass
    class RequestPasted(Message):
        text: str = field(repr=False)

    def __init__(self, state: AppState) -> None:
        super().__init__(state.startup.draft)
        self._state = state
        self._history = [state.startup.earlier] if state.startup.earlier else []
        self._is_empty = True
        self._steps_back = 0
        """How many steps back in the prompt history the box is. The new draft is at 0."""
        self._drafts: dict[int, str] = {}
        """The text at each step of the history, with any edits made since the last run."""

    @property
    def draft(self) -> str:
        """The unsent text to save. Typed text comes before text that history or a file has."""
        startup = self._state.startup
        safe = {*self._history, startup.earlier and startup.draft} - {startup.earlier}
        texts = (self.text, self._drafts.get(0, ""), startup.earlier)
        return next((text for text in texts if text and text not in safe), self.text)

    def on_mount(self) -> None:
        self.move_cursor(self.document.end)
        if self._state.startup.stale:  # typing replaces it, and ↑ still has it
            self.remember(self.text)
            self.select_all()
        self.sync()
        self.call_after_refresh(self.run_worker, self._load_history)
        if recorder := self._state.recorder:
            recorder.on_delete = self._forget_history

    async def _on_paste(self, event: events.Paste) -> None:
        """Open a pasted request instead of typing it, because it may contain an API key."""
        text = pasted_text(event)
        may_be_one = self.selected_text == self.text and bool(_MAY_BE_A_REQUEST.match(text))
        if may_be_one and await asyncio.to_thread(_is_request, text):
            event.stop().prevent_default()
            self.post_message(self.RequestPasted(text))

    def on_text_area_changed(self) -> None:
        self._state.touch()
        was_empty, self._is_empty = self._is_empty, not self.text
        if was_empty and not self._is_empty:
            for pane in self._state.workbench.panes:
                pane.warm_up()

    def sync(self) -> None:
        workbench, keymap = self._state.workbench, self._state.keymap
        chat = workbench.mode is Mode.CHAT
        text = "Type a prompt for every pane" if chat else "Type a text for every pane to continue"
        if latest_turn(workbench):
            text = (
                "Follow up"
                if chat
                else f"Type another text, or {keymap.label('earlier_prompt')} for the last"
            )
            text = "Follow up now, which stops the replies" if chat and workbench.running else text
            text += f" · {keymap.label('run')} alone runs the last prompt again"
        if call := next(iter(waiting_calls(workbench)), None):
            name = excerpt(one_line(call.name), 24)
            text = f"{keymap.label('run')} alone gives {name} its result · or type a follow-up"
        self.placeholder = Content(text)  # a key may be a bracket, which is not markup

    def remember(self, prompt: str) -> None:
        if prompt == self._state.startup.earlier:
            self._state.startup.earlier = ""
        self._history = [*(other for other in self._history if other != prompt), prompt]

    async def action_run(self) -> None:
        workbench = self._state.workbench
        try:
            self._state.check_enabled()
            if self.text.strip() or workbench.images:
                follow_up(workbench, well_formed(self.text))
                self.remember(self.text)
                self._steps_back, self._drafts = 0, {}
                self.clear()
            elif waiting_calls(workbench):
                await self.run_action("screen.command('tools:give_results')")
            elif latest_turn(workbench):
                run_again(workbench)
        except UsageError as error:
            self.notify(logged(error), severity="warning")

    def action_cancel_all(self) -> None:
        self._state.workbench.cancel_all()

    def action_earlier_prompt(self) -> None:
        at_start = self.navigator.is_first_wrapped_line(self.cursor_location)
        if at_start and self._steps_back < len(self._history):
            self._recall(self._steps_back + 1)
        else:
            self.action_cursor_up()

    def action_later_prompt(self) -> None:
        if self._steps_back and self.navigator.is_last_wrapped_line(self.cursor_location):
            self._recall(self._steps_back - 1)
        else:
            self.action_cursor_down()

    def _recall(self, steps_back: int) -> None:
        self._drafts[self._steps_back] = self.text
        self._steps_back = steps_back
        self.rewrite(
            self._drafts[steps_back] if steps_back in self._drafts else self._history[-steps_back]
        )

    def _forget_history(self) -> None:
        """Recall only what history still has, so that a deleted prompt is not saved again."""
        if self._steps_back:
            self._recall(0)
        self._history, self._drafts = [*filter(None, [self._state.startup.earlier])], {}
        self.history.clear()  # or undo would bring it back
        self.run_worker(self._load_history())

    async def _load_history(self) -> None:
        if recorder := self._state.recorder:
            with suppress(UsageError):  # the recorder has said what is wrong
                saved = await recorder.query(History.prompts)
                self._history[:0] = [prompt for prompt in saved if prompt not in self._history]


def _is_request(text: str) -> bool:
    from playground.importers.reading import looks_like_request

    return looks_like_request(text)
