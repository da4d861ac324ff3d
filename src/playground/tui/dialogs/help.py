"""The help screen, which explains the colours and lists every key, with a search."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from textwrap import wrap
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.geometry import Size
from textual.widget import Widget
from textual.widgets import Input, Static

from playground.tui.actions import ACTIONS, Action, Task, Where
from playground.tui.dialogs.dialog import Dialog, frame
from playground.tui.keymap import Keymap, binding, key_label
from playground.tui.state import AppState
from playground.tui.widgets.legend import legend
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
_PLACE_CELLS = 10
_KEY_CELLS = 13
_GAP_CELLS = 3
_NARROWEST_TEXT = 10
_NARROWEST_OF_TWO_COLUMNS = 63
_PLACES = {Where.REPLY: "pane", Where.SIDEBAR: "sidebar"}
_PANE_NUMBERS = [f"pane_{n}" for n in range(1, 10)]
_FILLERS = {"a", "an", "the", "to", "of", "in", "my", "i", "how", "do", "can", "this"}
_MODIFIERS = {"ctrl", "shift", "alt", "super"}
_ALIASES = {"return": "enter", "pgup": "pageup", "pgdn": "pagedown"}


class HelpScreen(Dialog[None]):
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (136, "-wide")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        binding("help", "dismiss"),
        *(Binding(key, f"scroll('{how}')", priority=True) for key, how in _SCROLL_KEYS.items()),
    ]

    def __init__(self, state: AppState, first: Task | None = None) -> None:
        """With `first`, only the keys of that task are listed until something is typed."""
        super().__init__()
        self._state = state
        self._introduction = Static(_introduction(state), id="introduction")
        self._keys = KeyList(state.keymap)
        if first:
            self._introduction.display = False
            self._keys.show([action for action in ACTIONS.values() if action.task is first])
        self._page = VerticalScroll(self._introduction, self._keys, can_focus=False)

    def compose(self) -> ComposeResult:
        search = text_input("Search for a key, or for what you want to do")
        yield frame("Help", "↑↓ scroll · esc close", search, self._page)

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


class KeyList(Widget):
    """Rows of where a key works, the key, and what it does."""

    def __init__(self, keymap: Keymap) -> None:
        super().__init__()
        self._keymap = keymap
        self._actions: Sequence[Action] = list(ACTIONS.values())

    def show(self, actions: Sequence[Action]) -> None:
        self._actions = actions
        self.refresh(layout=True)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._lines(width))

    def render(self) -> Content:
        return Content("\n").join(self._lines(self.size.width))

    def _lines(self, width: int) -> list[Content]:
        if not self._actions:
            return [Content.styled("No key matches. Try fewer or different words.", "$text-muted")]
        half = (width - _GAP_CELLS) // 2
        two_columns = half >= _NARROWEST_OF_TWO_COLUMNS
        groups = [
            [Content.styled(task, "bold"), *rows, Content()]
            for task in Task
            if (rows := list(self._rows(task, half if two_columns else width)))
        ]
        if not two_columns:
            return list(chain(*groups))[:-1]
        left, right = min(
            (
                (list(chain(*groups[:n])), list(chain(*groups[n:])))
                for n in range(len(groups), 0, -1)
            ),
            key=lambda columns: max(map(len, columns)),
        )
        return [
            one.pad_right(half + _GAP_CELLS - one.cell_length) + other
            for one, other in zip_longest(left, right, fillvalue=Content())
        ][:-1]

    def _rows(self, task: Task, width: int) -> Iterator[Content]:
        room = width - _PLACE_CELLS - _KEY_CELLS
        for place, keys, description in self._entries(task):
            cells = (
                [place],
                wrap(keys, _KEY_CELLS - 1),
                wrap(description, max(room, _NARROWEST_TEXT)),
            )
            for where, key, text in zip_longest(*cells, fillvalue=""):
                yield Content.assemble(
                    (where.ljust(_PLACE_CELLS), "$text-muted"),
                    (key.ljust(_KEY_CELLS), "$primary"),
                    text,
                )

    def _entries(self, task: Task) -> Iterator[tuple[str, str, str]]:
        """Yield the place, the keys and the description of each of a task's actions."""
        actions = {action.id: action for action in self._actions if action.task is task}
        numbered = all(
            name in actions and self._keymap.keys(name) == [ACTIONS[name].keys]
            for name in _PANE_NUMBERS
        )
        for action in sorted(actions.values(), key=lambda action: list(Where).index(action.where)):
            place = _PLACES.get(action.where, action.where.lower())
            if not numbered or action.id not in _PANE_NUMBERS:
                keys = ", ".join(map(key_label, self._keymap.keys(action.id)))
                yield place, keys or "(palette)", action.description
            elif action.id == _PANE_NUMBERS[0]:
                yield place, "1 … 9", "Go to that pane"


def search_actions(keymap: Keymap, query: str) -> list[Action]:
    """Return the actions that `query` finds, in the table's order."""
    actions = list(ACTIONS.values())
    if not (query := query.strip().lower()):
        return actions
    key = _as_key(query)
    pressed = [action for action in actions if key in _spellings(keymap, action)]
    if pressed and (len(key) == 1 or "+" in key):  # as words, these would find nearly everything
        return pressed
    if key.partition("+")[0] in _MODIFIERS and (
        held := [a for a in actions if any(s.startswith(key) for s in _spellings(keymap, a))]
    ):
        return held
    words = _words(query)
    words = [word for word in words if word not in _FILLERS] or words
    found = [a for a in actions if a in pressed or _has_words(_text(keymap, a), words)]
    # Headings come last, or "copy" would find all of "Copy, save and export".
    return found or [
        a for a in actions if _has_words(f"{a.task} {a.where} {_text(keymap, a)}", words)
    ]


def _as_key(query: str) -> str:
    """Spell a query as a key: "control-r", "ctrl r" and "^r" are all ctrl+r."""
    *modifiers, name = re.split(r"(?<=\w)\s*[\s+-]\s*(?=\S)", re.sub(r"^\^(?=.)", "ctrl+", query))
    modifiers = ["ctrl" if modifier == "control" else modifier for modifier in modifiers]
    return "+".join([*sorted(modifiers), _ALIASES.get(name, name)])


def _spellings(keymap: Keymap, action: Action) -> set[str]:
    return {each.lower() for key in keymap.keys(action.id) for each in (key, key_label(key))}


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())


def _text(keymap: Keymap, action: Action) -> str:
    labels = [key_label(key) for key in keymap.keys(action.id)]
    arrow = "arrow" if {"←", "→", "↑", "↓"} & set(labels) else ""
    return " ".join([action.id, action.description, action.words, *labels, arrow])


def _has_words(text: str, words: list[str]) -> bool:
    """Return whether each of `words` starts a word of `text`, or is the plural of one."""
    own = _words(text)
    return bool(words) and all(
        any(each.startswith(word) or f"{each}s" == word for each in own) for word in words
    )
