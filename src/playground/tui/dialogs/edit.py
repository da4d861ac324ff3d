"""The dialog for editing a prompt that has been sent."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content

from playground.core.text import well_formed
from playground.tui.dialogs.dialog import Dialog
from playground.tui.editor import edit_outside
from playground.tui.keymap import ACTIONS
from playground.tui.state import AppState
from playground.tui.widgets.text_box import TextBox

_KEYS = {"run": "run", "new_line": "new line", "editor": "editor"}


class EditDialog(Dialog[str]):
    """Edits an earlier prompt. Its result is the new text."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(ACTIONS[name].keys, name, priority=True, id=name) for name in _KEYS
    ]

    def __init__(self, state: AppState, title: str, text: str) -> None:
        super().__init__()
        self._heading = title
        self._hints = [f"{state.keymap.label(name)} {words}" for name, words in _KEYS.items()]
        self._box = TextBox(text)

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = self._heading
            dialog.border_subtitle = Content(" · ".join([*self._hints, "esc close"]))
            yield self._box

    def on_mount(self) -> None:
        self._box.move_cursor(self._box.document.end)

    def action_run(self) -> None:
        if self._box.text.strip():
            self.dismiss(well_formed(self._box.text))

    def action_new_line(self) -> None:
        self._box.action_new_line()

    def action_editor(self) -> None:
        edit_outside(self, self._box.text, self._box.rewrite)
