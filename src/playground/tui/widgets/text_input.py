"""Text fields of one line or several, which show control characters as symbols."""

from typing import ClassVar

from rich.highlighter import Highlighter
from rich.text import Text
from textual import events
from textual.binding import BindingType
from textual.widgets import Input

from playground.core.errors import UsageError
from playground.core.limits import check_length
from playground.core.text import one_line, printable
from playground.tui.compat import PatchedInput, PatchedTextArea, pasted_text
from playground.tui.errors import logged
from playground.tui.keymap import binding


class _Printable(Highlighter):
    """Draws control characters as visible symbols."""

    def highlight(self, text: Text) -> None:
        text.plain = one_line(text.plain)


def text_input(placeholder: str) -> Input:
    """Return a one-line field that shows a pasted control character instead of obeying it."""
    field = PatchedInput(placeholder=one_line(placeholder), highlighter=_Printable(), compact=True)
    field.cursor_blink = False
    return field


class TextBox(PatchedTextArea):
    """The multi-line editor of the prompt box and the edit dialog."""

    BINDINGS: ClassVar[list[BindingType]] = [binding("select_all")]

    def __init__(self, text: str = "") -> None:
        super().__init__(text, highlight_cursor_line=False)
        self.cursor_blink = False  # an idle app should draw nothing

    def on_paste(self, event: events.Paste) -> None:
        try:
            check_length(len(pasted_text(event)))
        except UsageError as error:
            event.stop().prevent_default()
            self.notify(logged(error), severity="warning")

    def get_line(self, line_index: int) -> Text:
        return Text(printable(self.document.get_line(line_index)), end="", no_wrap=True)

    def rewrite(self, text: str) -> None:
        """Replace the whole text, as one step that can be undone."""
        self.replace(text, (0, 0), self.document.end, maintain_selection_offset=False)

    def write(self, text: str) -> None:
        """Insert text at the cursor, in place of any selection."""
        self.replace(text, *self.selection, maintain_selection_offset=False)

    def action_select_all(self) -> None:
        self.screen.set_focus(self)  # the palette may have been opened from a pane
        self.select_all()

    def action_new_line(self) -> None:
        self.write("\n")
