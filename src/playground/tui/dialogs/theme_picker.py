"""Choosing a theme, which is put on as it is highlighted."""

import asyncio
from collections.abc import Callable, Mapping

from textual.theme import Theme as TextualTheme
from textual.widgets import OptionList

from playground.core.errors import UsageError
from playground.tui.dialogs.chooser import Chooser, Item, narrowed
from playground.tui.styles import Styles
from playground.tui.themes import Themes


class ThemePicker(Chooser[str]):
    def __init__(
        self, themes: Themes, current: str, wear: Callable[[TextualTheme, Styles], None]
    ) -> None:
        super().__init__("Themes", "Search the themes")
        self._themes = themes
        self._wear = wear
        self._items = {
            n: Item(n, themes.origin(n)) for n in dict.fromkeys([current, *themes.names])
        }

    def items(self, query: str) -> Mapping[str, Item]:
        return narrowed(self._items, query)

    def accept(self, chosen: str | None, query: str) -> None:
        if chosen:
            self.run_worker(self._put_on(chosen, keep=True), exclusive=True)

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        self.call_later(self._put_on, event.option.id, keep=False)

    async def _put_on(self, name: str, keep: bool) -> None:
        try:
            theme, styles = await asyncio.to_thread(self._themes.load, name)
        except UsageError as error:
            self.complain(str(error))
            return
        if self.is_active:
            self.complain("")
            self._wear(theme, styles)
            if keep:
                self.dismiss(name)
