"""The command palette: every action in the keymap, with its key."""

from collections.abc import Mapping

from playground.tui.dialogs.chooser import Chooser, Item, filter_items
from playground.tui.keymap import ACTIONS, Where
from playground.tui.state import AppState


class Palette(Chooser[str]):
    def __init__(self, state: AppState) -> None:
        super().__init__("Commands", "Search the commands")
        absent = {f"pane_{n}" for n in range(len(state.workbench.panes) + 1, 10)} | {"palette"}
        self._items = {
            name: Item(
                ("" if action.where is Where.ANYWHERE else f"{action.where}: ")
                + action.description,
                state.keymap.label(name) if state.keymap.keys(name) else "",
            )
            for name, action in ACTIONS.items()
            if name not in absent
        }

    def items(self, query: str) -> Mapping[str, Item]:
        return filter_items(self._items, query)

    def status_message(self, query: str) -> str:
        return "" if self.items(query) else "No command matches. Modes are among the parameters."

    def accept(self, chosen: str | None, query: str) -> None:
        if chosen:
            self.dismiss(chosen)
