"""Using, saving and deleting presets and line-ups."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeAlias

from textual.binding import Binding, BindingType

from playground.config.loading import Config
from playground.config.presets import NamedStore, lineups_of, presets_of
from playground.core.comparison import Lineup
from playground.core.errors import UsageError
from playground.core.params import Value, describe_params
from playground.session.parameter_scope import ParameterScope
from playground.tui.dialogs.chooser import Finder, Item
from playground.tui.errors import logged

Choice: TypeAlias = Lineup | Mapping[str, Value]


class PresetsDialog(Finder[Choice]):
    HINTS = "enter accept · ctrl+d delete · esc close"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+d", "delete", priority=True)]

    def __init__(self, config: Config, scope: ParameterScope) -> None:
        title = "Presets and line-ups" + (f", for {scope.pane.title}" if scope.pane else "")
        super().__init__(title, "Search, or type a name to save under")
        stores: list[NamedStore[Any]] = [presets_of(config), lineups_of(config)]
        self._stores = {store.noun: store for store in stores}
        self._present: dict[str, Choice] = {
            "preset": dict(scope.values()),
            "line-up": scope.workbench.lineup,
        }

    async def find(self, query: str) -> Mapping[str, Item]:
        items = await asyncio.to_thread(self._offer, query.lower())
        if not items:
            raise UsageError("Type a name, to save these parameters or these panes under it.")
        return items

    def accept(self, chosen: str | None, query: str) -> None:
        if chosen:
            self.run_worker(self._do(*chosen.split(" ", 2)), group="doing", exclusive=True)

    async def action_delete(self) -> None:
        verb, noun, name = (await self.current_choice() or "  ").split(" ", 2)
        question = f'Press ctrl+d again to delete the {noun} "{name}".'
        if verb == "use" and self.confirmed((noun, name), question):
            await self.change(self._tell(lambda: self._stores[noun].delete(name)))

    async def _do(self, verb: str, noun: str, name: str) -> None:
        store = self._stores[noun]
        try:
            if verb == "use":
                self.dismiss(await asyncio.to_thread(store.load, name))
            else:
                await self._tell(lambda: store.save(name, self._present[noun]))
                self.dismiss()
        except UsageError as error:
            self.show_error(logged(error))

    async def _tell(self, work: Callable[[], str]) -> None:
        self.app.notify(await asyncio.to_thread(work))

    def _offer(self, query: str) -> dict[str, Item]:
        saved, saving = {}, {}
        for noun, store in self._stores.items():
            for name in (name for name in store.names() if query in name):
                try:
                    words = _describe(store.load(name))
                except UsageError as error:
                    words = logged(error)
                saved[f"use {noun} {name}"] = Item(name, noun, words)
            if query:
                label = f'{"Replace" if query in store.names() else "Save as"} {noun} "{query}"'
                saving[f"save {noun} {query}"] = Item(label, "", _describe(self._present[noun]))
        return saved | saving


def _describe(choice: Choice) -> str:
    if isinstance(choice, Lineup):
        return ", ".join(str(pane.model).rpartition("/")[2] for pane in choice.panes)
    return " · ".join(describe_params(choice)) or "every parameter unset"
