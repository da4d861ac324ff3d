"""Choosing a theme, with a preview of the highlighted one."""

import asyncio
from collections.abc import Callable, Mapping

from textual.theme import Theme as TextualTheme
from textual.widgets import OptionList

from playground.core.errors import UsageError
from playground.tui.dialogs.chooser import Chooser, Item, filter_items
from playground.tui.errors import logged
from playground.tui.themes import Styles, Themes


class ThemePicker(Chooser[str]):
    def __init__(
        self, themes: Themes, current: str, apply_theme: Callable[[TextualTheme, Styles], None]
    ) -> None:
        super().__init__("Themes", "Search the themes")
        self._themes = themes
        self._apply_theme = apply_theme
        self._items = {
            n: Item(n, themes.origin(n)) for n in dict.fromkeys([current, *themes.names])
        }

    def items(self, query: str) -> Mapping[str, Item]:
        return filter_items(self._items, query)

    def accept(self, chosen: str | None, query: str) -> None:
        if chosen:
            self.run_worker(self._load_and_apply(chosen, keep=True), exclusive=True)

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        self.call_later(self._load_and_apply, event.option.id, keep=False)

    async def _load_and_apply(self, name: str, keep: bool) -> None:
        try:
            theme, styles = await asyncio.to_thread(self._themes.load, name)
        except UsageError as error:
            self.show_error(logged(error))
            return
        if self.is_active:
            self.show_error("")
            self._apply_theme(theme, styles)
            if keep:
                self.dismiss(name)
