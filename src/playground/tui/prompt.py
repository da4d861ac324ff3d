"""Where the prompt is typed."""

from dataclasses import replace
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Offset
from textual.widgets import TextArea

from playground.core.text import printable, well_formed
from playground.tui.context import Context
from playground.tui.keys import Where, bindings


class Prompt(TextArea):
    BINDINGS: ClassVar[list[BindingType]] = [
        # TextArea's own, with priority like ours, so that fast typing stays in order.
        *(
            replace(binding, priority=True)
            for binding in Binding.make_bindings(TextArea.BINDINGS)
            if binding.key not in ("up", "down")
        ),
        *bindings(Where.PROMPT),
    ]

    def __init__(self, context: Context) -> None:
        super().__init__(highlight_cursor_line=False)
        self.cursor_blink = False  # an idle app should draw nothing
        self._shared = context
        self._history: list[str] = []
        self._recalled = 0
        self._drafts: dict[int, str] = {}
        """What was typed at each place of the history, and after it, since the last run."""

    def on_mount(self) -> None:
        self.placeholder = "Type a prompt for every pane"

    def on_paste(self, event: events.Paste) -> None:
        # Terminals paste line breaks as \r, and TextArea would keep them so.
        event.text = event.text.replace("\r\n", "\n").replace("\r", "\n")

    def get_line(self, line_index: int) -> Text:
        return Text(printable(self.document.get_line(line_index)), end="", no_wrap=True)

    def scroll_cursor_visible(self, center: bool = False, animate: bool = False) -> Offset:
        # Undo shortens the text before it moves the cursor, and TextArea comes here in between.
        if self.cursor_location[0] >= self.document.line_count:
            return Offset(0, 0)
        return super().scroll_cursor_visible(center, animate)

    def action_run(self) -> None:
        workbench, keymap = self._shared.workbench, self._shared.keymap
        typed = well_formed(self.text) if self.text.strip() else ""
        if not any(pane.enabled for pane in workbench.panes):
            text = f"Every pane is disabled. Press {keymap.label('enable')} in one to enable it."
            self.notify(text, severity="warning", markup=False)
        elif typed or workbench.prompt:
            workbench.run(typed or workbench.prompt)
            if self._history[-1:] != [workbench.prompt]:
                self._history.append(workbench.prompt)
            self._recalled, self._drafts = len(self._history), {}
            self.clear()
            self.placeholder = (
                f"Type a new prompt · {keymap.label('run')} runs the last one again · "
                f"{keymap.label('earlier_prompt')} edits it"
            )

    def action_new_line(self) -> None:
        self.replace("\n", *self.selection, maintain_selection_offset=False)

    def action_cancel_all(self) -> None:
        self._shared.workbench.cancel_all()

    def action_earlier_prompt(self) -> None:
        if self._recalled and self.navigator.is_first_wrapped_line(self.cursor_location):
            self._recall(self._recalled - 1)
        else:
            self.action_cursor_up()

    def action_later_prompt(self) -> None:
        at_end = self.navigator.is_last_wrapped_line(self.cursor_location)
        if at_end and self._recalled < len(self._history):
            self._recall(self._recalled + 1)
        else:
            self.action_cursor_down()

    def _recall(self, number: int) -> None:
        self._drafts[self._recalled] = self.text
        self._recalled = number
        text = self._drafts[number] if number in self._drafts else self._history[number]
        self.replace(text, (0, 0), self.document.end, maintain_selection_offset=False)
