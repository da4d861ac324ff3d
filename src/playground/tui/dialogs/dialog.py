"""The base class of dialogs."""

from typing import ClassVar, TypeVar

from textual import on
from textual.await_complete import AwaitComplete
from textual.binding import Binding, BindingType
from textual.events import Click, Mount

from playground.tui.compat import PatchedModalScreen

Result = TypeVar("Result")


class Dialog(PatchedModalScreen[Result | None]):
    """A modal screen that closes, with the result None, on escape or a click outside it."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "close", priority=True)]

    def dismiss(self, result: Result | None = None) -> AwaitComplete:
        # A second click may already be queued, and would close the screen beneath.
        return super().dismiss(result) if self.is_active else AwaitComplete()

    @on(Mount)
    def _clear_toasts(self) -> None:
        self.app.clear_notifications()

    def on_click(self, event: Click) -> None:
        if event.widget is self:
            self.action_close()

    def action_close(self) -> None:
        """Close the dialog. One that holds changes overrides this, to warn first."""
        self.dismiss()
