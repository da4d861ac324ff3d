"""The dialog for writing a longer text: a prompt, a message, a tool's result, or JSON."""

import asyncio
from collections.abc import Callable
from typing import ClassVar, TypeVar

from textual.app import ComposeResult
from textual.binding import BindingType

from playground.core.errors import UsageError
from playground.core.text import well_formed
from playground.tui.dialogs.dialog import Dialog, Note, frame
from playground.tui.editor import edit_outside
from playground.tui.errors import logged
from playground.tui.keymap import binding
from playground.tui.state import AppState
from playground.tui.widgets.text_input import TextBox

Result = TypeVar("Result")


class EditDialog(Dialog[Result]):
    """Edits a text, and returns it as parsed by `read`. If parsing fails, it stays open."""

    BINDINGS: ClassVar[list[BindingType]] = [*map(binding, ("run", "new_line", "editor"))]

    def __init__(
        self,
        state: AppState,
        title: str,
        text: str,
        read: Callable[[str], Result],
        verb: str = "run",
        about: str = "",
    ) -> None:
        """`read` runs on a thread, and may raise `UsageError`. `about` is shown above the text."""
        super().__init__()
        self._read = read
        hints = {"run": verb, "new_line": "new line", "editor": "editor"}
        keys = [f"{state.keymap.label(name)} {words}" for name, words in hints.items()]
        self._error = Note("message")
        self._box = TextBox(text)
        notes = Note("about", about), self._error
        self._frame = frame(title, " · ".join([*keys, "esc close"]), *notes, self._box)
        self._may_drop = self._box.text
        """The text that closing discards without a warning: the original, or one warned about."""

    def compose(self) -> ComposeResult:
        yield self._frame

    def on_mount(self) -> None:
        self._box.move_cursor(self._box.document.end)

    async def action_run(self) -> None:
        try:
            self.dismiss(await asyncio.to_thread(self._read, well_formed(self._box.text)))
        except UsageError as error:
            self._error.show(logged(error))

    def action_close(self) -> None:
        if self._box.text == self._may_drop:
            self.dismiss()
        else:
            self._may_drop = self._box.text
            self._error.show("Press esc again to drop this change.")

    def action_new_line(self) -> None:
        self._box.action_new_line()

    def action_editor(self) -> None:
        edit_outside(self, self._box.text, self._box.rewrite)


def not_blank(text: str) -> str:
    if not text.strip():
        raise UsageError("This cannot be empty. Type some text, or close it.")
    return text
