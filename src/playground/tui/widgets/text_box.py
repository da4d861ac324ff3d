"""A text area that takes any text safely, and keys in the order that they were typed."""

from dataclasses import replace
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Offset
from textual.widgets import TextArea

from playground.core.errors import UsageError
from playground.core.limits import check_length
from playground.core.text import printable


class TextBox(TextArea):
    # TextArea's own, with priority like ours, so that fast typing stays in order.
    BINDINGS: ClassVar[list[BindingType]] = [
        replace(binding, priority=True)
        for binding in Binding.make_bindings(TextArea.BINDINGS)
        if binding.key not in ("up", "down")
    ]

    def __init__(self, text: str = "") -> None:
        super().__init__(text, highlight_cursor_line=False)
        self.cursor_blink = False  # an idle app should draw nothing

    def on_paste(self, event: events.Paste) -> None:
        # Terminals paste line breaks as \r, and TextArea would keep them so.
        event.text = event.text.replace("\r\n", "\n").replace("\r", "\n")
        try:
            check_length(len(event.text))
        except UsageError as error:
            event.stop().prevent_default()
            self.notify(str(error), severity="warning", markup=False)

    def get_line(self, line_index: int) -> Text:
        return Text(printable(self.document.get_line(line_index)), end="", no_wrap=True)

    def scroll_cursor_visible(self, center: bool = False, animate: bool = False) -> Offset:
        # Undo shortens the text before it moves the cursor, and TextArea comes here in between.
        if self.cursor_location[0] >= self.document.line_count:
            return Offset(0, 0)
        return super().scroll_cursor_visible(center, animate)

    def rewrite(self, text: str) -> None:
        """As one step that can be undone."""
        self.replace(text, (0, 0), self.document.end, maintain_selection_offset=False)

    def write(self, text: str) -> None:
        self.replace(text, *self.selection, maintain_selection_offset=False)

    def action_new_line(self) -> None:
        self.write("\n")
