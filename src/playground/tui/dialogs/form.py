"""A dialog that lists some settings, each of which opens a dialog of its own."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import ClassVar, NamedTuple, TypeVar

from textual.binding import Binding, BindingType

from playground.core.errors import UsageError
from playground.tui.dialogs.chooser import Chooser, Item
from playground.tui.dialogs.dialog import Dialog
from playground.tui.dialogs.edit import EditDialog
from playground.tui.errors import logged
from playground.tui.state import AppState

Result = TypeVar("Result")
Answer = TypeVar("Answer")
_SUBMIT = "submit"
_LONGEST_SHOWN = 400
_BORDER_ROWS, _MESSAGE_ROWS = 2, 3


class Field(NamedTuple):
    """One setting of a form. `change` opens the dialog that edits it."""

    name: str
    value: str
    change: Callable[[], None]
    detail: str = ""


class Form(Chooser[Result]):
    """Subclasses define `fields` and `submit`. If `submit` fails, the form stays open as it is."""

    HINTS = "↑↓ choose · enter change · esc close"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("home", "list('first')", priority=True),
        Binding("end", "list('last')", priority=True),
    ]

    def __init__(self, state: AppState, title: str, verb: str) -> None:
        super().__init__(title, "")
        self.state = state
        self.note = ""
        self._verb = verb
        self._submitting = self._is_edited = False

    def fields(self) -> list[Field]:
        raise NotImplementedError

    async def submit(self) -> Result:
        """Return the dialog's result, or raise `UsageError` to say what must change."""
        raise NotImplementedError

    def items(self, query: str) -> Mapping[str, Item]:
        return {_SUBMIT: Item(f"▸ {self._verb}")} | {
            str(at): Item(f"  {field.name}", field.value[:_LONGEST_SHOWN], field.detail)
            for at, field in enumerate(self.fields())
        }

    def status_message(self, query: str) -> str:
        return self.note

    def refill(self) -> None:
        super().refill()
        rows = sum(1 + bool(item.detail) for item in self.items("").values())
        for box in self.query(".dialog"):
            box.styles.height = rows + _BORDER_ROWS + _MESSAGE_ROWS

    def action_close(self) -> None:
        if self._is_edited:
            self._is_edited = False
            self.show_error("Press esc again to drop these changes.")
        else:
            self.dismiss()

    def accept(self, chosen: str | None, query: str) -> None:
        if self._submitting or not chosen:
            return
        if chosen == _SUBMIT:
            self._submitting = True
            self.run_worker(self._submit())
        else:
            self.fields()[int(chosen)].change()

    def ask(self, dialog: Dialog[Answer], then: Callable[[Answer], object]) -> None:
        def answered(answer: Answer | None) -> None:
            if answer is not None:
                self._is_edited = True
                then(answer)
                self.show_error("")
                self.refill()

        self.app.push_screen(dialog, answered)

    def edit(self, title: str, text: str, then: Callable[[str], object], about: str = "") -> None:
        self.ask(EditDialog(self.state, title, text, str, "keep", about), then)

    def edit_count(
        self, title: str, count: int | None, then: Callable[[int | None], object], about: str = ""
    ) -> None:
        """Ask for a whole number. `then` is given None if it is left empty."""
        dialog = EditDialog(self.state, title, str(count or ""), _read_count, "keep", about)
        self.ask(dialog, lambda typed: then(typed or None))

    def count_field(
        self,
        title: str,
        count: int | None,
        unset: str,
        then: Callable[[int | None], object],
        about: str = "",
    ) -> Field:
        edit = partial(self.edit_count, title, count, then, about)
        return Field(title, f"{count:,}" if count else unset, edit)

    async def _submit(self) -> None:
        self.show_error("One moment…")
        try:
            self.dismiss(await self.submit())
        except UsageError as error:
            self.show_error(logged(error))
        finally:
            self._submitting = False


def _read_count(text: str) -> int:
    digits = text.strip().replace(",", "")
    if digits and not (digits.isdecimal() and len(digits) < 10 and int(digits)):
        raise UsageError("Type a whole number from 1, or nothing for the default.")
    return int(digits or 0)
