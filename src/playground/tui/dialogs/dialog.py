"""The base class of dialogs, and the parts that they share."""

from typing import ClassVar, TypeVar

from textual import on
from textual.await_complete import AwaitComplete
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.events import Click, Mount
from textual.widget import Widget
from textual.widgets import Static

from playground.core.text import one_line, printable
from playground.tui.compat import PatchedModalScreen

Result = TypeVar("Result")


def frame(title: str, hints: str, *children: Widget, scrolls: bool = False) -> Widget:
    """Return a dialog's box, with a title on its top border and hints on its bottom one."""
    box = (VerticalScroll if scrolls else Vertical)(*children, classes="dialog")
    box.border_title, box.border_subtitle = Content(one_line(title)), Content(hints)
    return box


class Note(Static):
    """Plain text in a dialog, which takes no room while it is empty."""

    def __init__(self, name: str, text: str = "") -> None:
        super().__init__(Content(printable(text)), id=name)
        self.display = bool(text)

    def show(self, text: str) -> None:
        self.update(Content(printable(text)))
        self.display = bool(text)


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
