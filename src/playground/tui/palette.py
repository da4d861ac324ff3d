"""The command palette: every action of the table, with its key."""

from collections.abc import Mapping

from playground.tui.chooser import Chooser, Item, narrowed
from playground.tui.context import Context
from playground.tui.keys import ACTIONS, Where


class Palette(Chooser[str]):
    def __init__(self, context: Context) -> None:
        super().__init__("Commands", "Search the commands")
        absent = {f"pane_{n}" for n in range(len(context.workbench.panes) + 1, 10)} | {"palette"}
        self._items = {
            name: Item(
                ("" if action.where is Where.ANYWHERE else f"{action.where}: ")
                + action.description,
                context.keymap.label(name) if context.keymap.keys(name) else "",
            )
            for name, action in ACTIONS.items()
            if name not in absent
        }

    def items(self, query: str) -> Mapping[str, Item]:
        return narrowed(self._items, query)

    def remark(self, query: str) -> str:
        return "" if self.items(query) else "No command matches. Modes are among the parameters."

    def accept(self, chosen: str | None, query: str) -> None:
        if chosen:
            self.dismiss(chosen)
