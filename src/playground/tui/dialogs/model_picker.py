"""The dialogs for choosing a model, and for entering its provider's API key."""

from collections.abc import Mapping

from textual.app import ComposeResult
from textual.widgets import Input

from playground.client.directory import Models, ProviderStatus, models_of, probability_mark, survey
from playground.core.errors import UsageError
from playground.core.request import ModelRef
from playground.providers.registry import Registry
from playground.tui.dialogs.chooser import Chooser, Item, filter_items
from playground.tui.dialogs.dialog import Dialog, Note, frame
from playground.tui.errors import logged
from playground.tui.state import AppState
from playground.tui.widgets.text_input import text_input


class ModelPicker(Chooser[ModelRef]):
    """Chooses a model from the providers' lists, or takes any name that is typed."""

    def __init__(self, state: AppState, title: str) -> None:
        super().__init__(title, "Search, or type provider:name")
        self._registry = state.workbench.registry
        self._statuses: dict[str, ProviderStatus] = {}
        self._lists: dict[str, Models | None] = {}
        """Each provider's models, or None while they are being fetched."""

    def on_mount(self) -> None:
        self.run_worker(self._survey())

    def items(self, query: str) -> Mapping[str, Item]:
        known = {
            f"{provider}:{model.name}": Item(f"{provider}:{model.name}", probability_mark(model))
            for provider in self._statuses
            for model in (self._lists.get(provider) or Models([])).models
        }
        known |= {f"{s.name}:": Item(f"{s.name}:", s.remark) for s in self._statuses.values()}
        provider, colon, name = query.partition(":")
        if not colon or provider not in self._statuses:
            return filter_items(known, query)
        self._start_fetching(provider)
        own = {n: item for n, item in known.items() if n.startswith(f"{provider}:")}
        if not self._statuses[provider].lacks_key:
            del own[f"{provider}:"]
        items = filter_items(own, query)
        if not name:
            return items
        # A name that is typed in full wins over a listed one that only resembles it.
        typed = {query: known.get(query, Item(query, "as typed"))}
        containing = {n: item for n, item in items.items() if name.lower() in n.lower()}
        return (typed if query in known else {}) | containing | typed | items

    def status_message(self, query: str) -> str:
        provider = query.partition(":")[0]
        if ":" not in query or provider not in self._lists:
            return ""
        models = self._lists[provider]
        return models.problem if models else f"Asking {provider} for its models…"

    def accept(self, chosen: str | None, query: str) -> None:
        text = chosen or query
        status = self._statuses.get(text.partition(":")[0])
        if status and status.lacks_key:
            self._ask_for_key(status.name, text)
        elif status and text == f"{status.name}:":
            self.search_for(text)
        else:
            try:
                self.dismiss(self._registry.resolve(text))
            except UsageError as error:
                self.show_error(logged(error))

    def _ask_for_key(self, provider: str, text: str) -> None:
        async def entered(saved: bool | None) -> None:
            if saved:
                self._lists.pop(provider, None)
                self.search_for(text)
                await self._survey()

        self.app.push_screen(ApiKeyDialog(self._registry, provider), entered)

    async def _survey(self) -> None:
        self._statuses = {status.name: status for status in await survey(self._registry)}
        for status in self._statuses.values():
            if status.set_up:
                self._start_fetching(status.name)
        self.refill()

    def _start_fetching(self, provider: str) -> None:
        if provider not in self._lists and not self._statuses[provider].lacks_key:
            self._lists[provider] = None
            self.run_worker(self._fetch(provider))

    async def _fetch(self, provider: str) -> None:
        self._lists[provider] = await models_of(self._registry, provider)
        self.refill()


class ApiKeyDialog(Dialog[bool]):
    """Asks for a provider's API key and saves it. Its result is True once that is done."""

    def __init__(self, registry: Registry, provider: str) -> None:
        super().__init__()
        self._registry = registry
        self._provider = provider

    def compose(self) -> ComposeResult:
        address = self._registry.provider(self._provider).address or "this plugin"
        field = text_input("Paste the key")
        field.password = True
        about = Note(
            "about",
            f"It is sent only to {address}. It is kept in the system keyring, or else in a file "
            "that only you can read. To forget a saved key, save an empty one.",
        )
        yield frame(f"Key for {self._provider}", "enter save · esc close", field, about)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.run_worker(self._save(event.value), description="saving a key", exclusive=True)

    async def _save(self, secret: str) -> None:
        try:
            outcome = await self._registry.save_key(self._provider, secret)
        except UsageError as error:
            self.notify(logged(error), severity="error")
        else:
            self.notify(outcome)
            self.dismiss(True)
