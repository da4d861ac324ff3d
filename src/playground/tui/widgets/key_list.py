"""The keys of some actions, under a heading for each task, in one column or two."""

from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from textwrap import wrap

from textual.content import Content
from textual.geometry import Size
from textual.widget import Widget

from playground.tui.actions import ACTIONS, Action, Task, Where
from playground.tui.keymap import Keymap, key_label

_PLACE_CELLS = 10
_KEY_CELLS = 13
_GAP_CELLS = 3
_NARROWEST_TEXT = 10
_NARROWEST_OF_TWO_COLUMNS = 63
_PLACES = {Where.REPLY: "pane", Where.SIDEBAR: "sidebar"}
_PANE_NUMBERS = [f"pane_{n}" for n in range(1, 10)]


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
            return [Content.styled("No key matches. Try fewer words, or others.", "$text-muted")]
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
