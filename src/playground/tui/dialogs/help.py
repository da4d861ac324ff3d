"""The help screen: what the colours mean, and every key, with a search."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.widgets import Input, Static

from playground.tui.actions import ACTIONS, Task
from playground.tui.dialogs.dialog import Dialog
from playground.tui.key_search import search_actions
from playground.tui.keymap import binding
from playground.tui.screens.chrome import legend
from playground.tui.state import AppState
from playground.tui.widgets.key_list import KeyList
from playground.tui.widgets.text_input import text_input

_INTRODUCTION = (
    "A token's {mark} shows its {measure}; {unrated} italics have none. Point at a token, or press "
    "the arrows in a pane, to see its alternatives. Press {menu} on it, or right-click it, for its "
    "menu. Under each reply are its time to first token, speed, length and perplexity."
)
_SCROLL_KEYS = {
    "up": "scroll_up",
    "down": "scroll_down",
    "pageup": "page_up",
    "pagedown": "page_down",
    "home": "scroll_home",
    "end": "scroll_end",
}


class HelpScreen(Dialog[None]):
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (136, "-wide")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        binding("help", "dismiss"),
        *(Binding(key, f"scroll('{how}')", priority=True) for key, how in _SCROLL_KEYS.items()),
    ]

    def __init__(self, state: AppState, first: Task | None = None) -> None:
        """Given a task, it lists only that one's keys until something is typed."""
        super().__init__()
        self._state = state
        self._introduction = Static(_introduction(state), id="introduction")
        self._keys = KeyList(state.keymap)
        if first:
            self._introduction.display = False
            self._keys.show([action for action in ACTIONS.values() if action.task is first])
        self._page = VerticalScroll(self._introduction, self._keys, can_focus=False)

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as dialog:
            dialog.border_title, dialog.border_subtitle = "Help", "↑↓ scroll · esc close"
            yield text_input("Search for a key, or for what you want to do")
            yield self._page

    def on_input_changed(self, event: Input.Changed) -> None:
        self._introduction.display = not event.value.strip()
        self._keys.show(search_actions(self._state.keymap, event.value))
        self._page.scroll_home(animate=False, immediate=True)

    async def action_scroll(self, how: str) -> None:
        await self._page.run_action(how)


def _introduction(state: AppState) -> Text:
    mark, unrated = ("tint", "grey") if state.styles.tinted else ("underline", "faint")
    menu = state.keymap.label("token_menu")
    words = _INTRODUCTION.format(mark=mark, measure=state.measure, unrated=unrated, menu=menu)
    return Text.assemble(words, "\n\n", *(span[:2] for span in legend(state)))
