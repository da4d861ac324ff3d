"""The dialog for entering a provider's API key, which is never shown."""

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import Input, Static

from playground.core.errors import UsageError
from playground.providers.registry import Registry
from playground.tui.dialogs.dialog import Dialog
from playground.tui.errors import logged
from playground.tui.widgets.text_input import text_input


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
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = Content(f"Key for {self._provider}")
            dialog.border_subtitle = "enter save · esc close"
            yield field
            yield Static(
                Content(
                    f"It is sent only to {address}, and kept in the system keyring, or else in a "
                    "file that only you can read. Saving nothing forgets a saved key."
                )
            )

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
