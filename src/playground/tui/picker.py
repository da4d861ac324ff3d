"""Choosing a model: from the providers' lists, or by typing any name."""

from collections.abc import Mapping

from playground.core.errors import UsageError
from playground.core.request import ModelRef
from playground.tui.chooser import Chooser, Item, narrowed
from playground.tui.context import Context


class ModelPicker(Chooser[ModelRef]):
    def __init__(self, context: Context, title: str) -> None:
        super().__init__(title, "Search, or type provider:name")
        self._workbench = context.workbench
        self._lists: dict[str, list[ModelRef]] = {n: [] for n in self._workbench.registry.names}

    def on_mount(self) -> None:
        for provider in self._lists:
            self.run_worker(self._fetch(provider))

    def items(self, query: str) -> Mapping[str, Item]:
        known = {
            str(model): Item(str(model)) for models in self._lists.values() for model in models
        }
        items = narrowed(known, query)
        provider, _, name = query.partition(":")
        if provider in self._lists and name:
            # A name that is typed in full wins over a listed one that only resembles it.
            typed = {query: known.get(query, Item(query, "as typed"))}
            prefixes = {n: item for n, item in items.items() if n.startswith(query)}
            return (typed if query in known else {}) | prefixes | typed | items
        return items

    def accept(self, chosen: str | None, query: str) -> None:
        try:
            self.dismiss(self._workbench.registry.resolve(chosen or query))
        except UsageError as error:
            self.complain(str(error))

    async def _fetch(self, provider: str) -> None:
        self._lists[provider] = await self._workbench.list_models(provider)
        self.refill()
