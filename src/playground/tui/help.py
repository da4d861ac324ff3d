"""The help screen: what the colours mean, and every key."""

from collections.abc import Iterator
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Static

from playground.tui.chrome import legend
from playground.tui.context import Context
from playground.tui.dialog import Dialog
from playground.tui.keys import ACTIONS, Where, key_label

_KEY_CELLS = 21
_INTRODUCTION = (
    "A token's tint is the probability that the model gave it. Point at a token, or press "
    "the arrows in a pane, to see what else it might have been. Under each reply are the time "
    "to its first token, its speed, its length and its perplexity. Grey italics have no "
    "probability."
)


class HelpScreen(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q", "dismiss"),
        Binding(ACTIONS["help"].keys, "dismiss", id="help"),
    ]

    def __init__(self, context: Context) -> None:
        super().__init__()
        self._shared = context

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog") as dialog:
            dialog.border_title, dialog.border_subtitle = "Help", "↑↓ scroll · esc close"
            yield Static(_INTRODUCTION)
            swatches = Text.assemble(*(piece[:2] for piece in legend(self._shared)))
            yield Static(swatches, id="legend")
            for where in Where:
                yield Static(where.value, classes="heading")
                yield Static(Content("\n").join(self._rows(where)))

    def _rows(self, where: Where) -> Iterator[Content]:
        keymap = self._shared.keymap
        for name, action in ACTIONS.items():
            keys, what = ", ".join(map(key_label, keymap.keys(name))), action.description
            if name == "pane_1":
                keys, what = f"{keys} … {keymap.label('pane_9')}", "Go to that pane"
            if action.where is where and not (name[-1].isdigit() and name != "pane_1"):
                yield Content.assemble((keys.ljust(_KEY_CELLS), "$primary"), what)
