"""The command palette: every action in the keymap, with its key."""

from collections.abc import Container, Mapping

from playground.tui.actions import ACTIONS, OWN_SCREENS, Where
from playground.tui.dialogs.chooser import Chooser, Item, filter_items
from playground.tui.state import AppState


class Palette(Chooser[str]):
    def __init__(self, state: AppState, offered: Container[str] | None = None) -> None:
        """`offered` has the ids of the actions to list. The default is those of the main screen."""
        super().__init__("Commands", "Search the commands")
        absent = {f"pane_{n}" for n in range(len(state.workbench.panes) + 1, 10)} | {"palette"}
        if offered is None:
            offered = {name for name, action in ACTIONS.items() if action.where not in OWN_SCREENS}
        self._items = {
            name: Item(
                ("" if action.where is Where.ANYWHERE else f"{action.where}: ")
                + action.description,
                state.keymap.label(name) if state.keymap.keys(name) else "",
            )
            for name, action in ACTIONS.items()
            if name in offered and name not in absent
        }

    def items(self, query: str) -> Mapping[str, Item]:
        by_label = filter_items(self._items, query)
        sought = query.lower().split()
        # Whole words of the description first, then its other words, then scattered letters.
        exact = [n for n, item in by_label.items() if all(w in item.label.lower() for w in sought)]
        by_words = [
            name
            for name, item in self._items.items()
            if all(word in f"{item.label.lower()} {ACTIONS[name].words}" for word in sought)
        ]
        return {name: self._items[name] for name in (*exact, *by_words, *by_label)}

    def status_message(self, query: str) -> str:
        return "" if self.items(query) else "No command matches. Modes are among the parameters."

    def accept(self, chosen: str | None, query: str) -> None:
        if chosen:
            self.dismiss(chosen)
