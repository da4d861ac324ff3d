"""A one-line text field for dialogs and the sidebar."""

from rich.highlighter import Highlighter
from rich.text import Text
from textual.widgets import Input

from playground.core.text import one_line
from playground.tui.compat import PatchedInput


class _Printable(Highlighter):
    """Draws control characters as visible symbols."""

    def highlight(self, text: Text) -> None:
        text.plain = one_line(text.plain)


def text_input(placeholder: str) -> Input:
    """Return a one-line field that shows a pasted control character instead of obeying it."""
    field = PatchedInput(placeholder=one_line(placeholder), highlighter=_Printable(), compact=True)
    field.cursor_blink = False
    return field
