"""The help screen: what the colours mean, and every key."""

from collections.abc import Iterator
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Static

from playground.tui.dialogs.dialog import Dialog
from playground.tui.keymap import ACTIONS, Where, key_label
from playground.tui.screens.chrome import legend
from playground.tui.state import AppState

_KEY_CELLS = 21
_INTRODUCTION = (
    "A token's tint is the probability that the model gave it. Point at a token, or press "
    "the arrows in a pane, to see what else it might have been. Under each reply are the time "
    "to its first token, its speed, its length and its perplexity. Grey italics have no "
    "probability."
)


class HelpScreen(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q", "dismiss", priority=True),
        Binding(ACTIONS["help"].keys, "dismiss", priority=True, id="help"),
    ]

    def __init__(self, state: AppState) -> None:
        super().__init__()
        self._state = state

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog") as dialog:
            dialog.border_title, dialog.border_subtitle = "Help", "↑↓ scroll · esc close"
            yield Static(_INTRODUCTION)
            swatches = Text.assemble(*(span[:2] for span in legend(self._state)))
            yield Static(swatches, id="legend")
            for where in Where:
                yield Static(where.value, classes="heading")
                yield Static(Content("\n").join(self._rows(where)))

    def _rows(self, where: Where) -> Iterator[Content]:
        keymap = self._state.keymap
        for name, action in ACTIONS.items():
            keys, what = ", ".join(map(key_label, keymap.keys(name))), action.description
            if name == "pane_1":
                keys, what = f"{keys} … {keymap.label('pane_9')}", "Go to that pane"
            if action.where is where and not (name[-1].isdigit() and name != "pane_1"):
                yield Content.assemble((keys.ljust(_KEY_CELLS), "$primary"), what)
