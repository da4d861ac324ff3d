"""The sidebar's controls other than sliders, and what all of them have in common."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.message import Message
from textual.widgets import Input, Label

from playground.core.errors import UsageError
from playground.core.params import Kind, Param
from playground.session.parameter_scope import ParameterScope
from playground.tui.actions import Where
from playground.tui.errors import logged
from playground.tui.keymap import bindings
from playground.tui.state import AppState
from playground.tui.widgets.bar import Bar, Span, width_of
from playground.tui.widgets.text_input import text_input

LABEL_CELLS = 12


class Adjusted(Message):
    """A control has changed a setting, or its explanation has changed."""


class Control:
    """A row of the sidebar."""

    problem = ""

    def explain(self) -> str:
        """Return the help text to show under the controls."""
        raise NotImplementedError

    def sync(self) -> None:
        raise NotImplementedError


class Choice(Bar, Control, can_focus=True):
    """A control that offers a few options on one row."""

    BINDINGS: ClassVar[list[BindingType]] = [
        binding
        for binding in bindings(Where.SLIDER)
        if isinstance(binding, Binding) and binding.id != "unset"
    ]

    def __init__(
        self,
        state: AppState,
        label: str,
        options: Callable[[], tuple[Sequence[str], int]],
        choose: Callable[[int], None],
        explain: Callable[[], str],
    ) -> None:
        """`options` returns the options' names and the index of the selected one."""
        super().__init__(state)
        self._label = label
        self._options = options
        self._choose = choose
        self._explain = explain

    def explain(self) -> str:
        return self._explain()

    def spans(self, width: int) -> list[Span]:
        styles, (names, chosen) = self.state.styles, self._options()
        chips = [
            Span(
                f" {name} ",
                styles.selected if number == chosen else styles.muted,
                f"pick({number})",
            )
            for number, name in enumerate(names)
        ]
        first, end, room = 0, len(chips), width - LABEL_CELLS
        while (
            end - first > 1 and width_of(chips[first:end]) + (first > 0) + (end < len(chips)) > room
        ):
            if end > chosen + 2 or first == chosen:
                end -= 1
            else:
                first += 1
        before = [Span("‹", styles.muted, f"pick({first - 1})")] if first > 0 else []
        after = [Span("›", styles.muted, f"pick({end})")] if end < len(chips) else []
        label = Span(
            self._label.ljust(LABEL_CELLS), styles.primary if self.has_focus else styles.text
        )
        return [label, *before, *chips[first:end], *after]

    def action_pick(self, number: int) -> None:
        self._choose(number)
        self.post_message(Adjusted())

    def action_nudge(self, by: int) -> None:
        names, chosen = self._options()
        self.action_pick((chosen + by) % len(names))


class Field(Horizontal, Control):
    """A labelled text field whose value takes effect as it is typed."""

    def __init__(
        self,
        label: str,
        placeholder: str,
        read: Callable[[], str],
        write: Callable[[str], None],
        explain: Callable[[], str],
    ) -> None:
        super().__init__()
        self.input = text_input(placeholder)
        self._label = label
        self._read = read
        self._write = write
        self._explain = explain
        self.unused: Callable[[], bool] = lambda: False
        self._known: str | None = None
        self._committed = ""

    def compose(self) -> ComposeResult:
        yield Label(self._label)
        yield self.input

    def explain(self) -> str:
        return self._explain()

    def sync(self) -> None:
        # Only on a change from elsewhere: what the user typed may be spelt differently.
        if (value := self._read()) != self._known:
            self._known, self._committed, self.problem = value, value, ""
            with self.input.prevent(Input.Changed):
                self.input.value = value
        self.set_class(bool(self.problem), "-wrong")
        self.set_class(self.unused(), "-unused")
        self.set_class(self.screen.focused is self.input, "-current")

    def reload(self) -> None:
        """Make the next `sync` discard what was typed, even if the setting has not changed."""
        self._known = None

    def action_unset(self) -> None:
        self.input.clear()

    def commit(self) -> None:
        if self.input.value == self._committed:
            return
        self._committed = self.input.value
        try:
            self._write(self.input.value)
            self.problem = ""
        except UsageError as error:
            self._write("")
            self.problem = f"{logged(error)} Until then it is unset."
        self._known = self._read()
        self.post_message(Adjusted())

    def on_input_changed(self) -> None:
        self.commit()


def param_field(param: Param, scope: ParameterScope) -> Field:
    def read() -> str:
        value = scope.value(param)
        return "" if value is None else param.format(value)

    def write(text: str) -> None:
        value = param.parse(text) if text.strip() else None
        scope.set(param, None if value in ((), {}) else value)

    syntax = ' Separate several with commas; \\n is a new line; "quotes" keep spaces.'
    help_text = param.help + (syntax if param.kind in (Kind.STRINGS, Kind.TEXT_BIASES) else "")
    field = Field(
        param.label, "unset", read, write, lambda: f"{scope.remark(param)} {help_text}".strip()
    )
    field.unused = lambda: scope.support(param) is None
    return field


class ParamChoice(Choice):
    """A choice among a parameter's values, shown only if some model has that parameter."""

    def __init__(self, state: AppState, param: Param, scope: ParameterScope) -> None:
        super().__init__(
            state,
            param.label,
            lambda: (["unset", *self._values[1:]], self._values.index(self._value)),
            lambda number: scope.set(param, self._values[number] or None),
            lambda: f"{scope.remark(param)} {param.help}".strip(),
        )
        self._param = param
        self._scope = scope

    def sync(self) -> None:
        self.display = len(self._values) > 1
        super().sync()

    @property
    def _value(self) -> str:
        return str(self._scope.value(self._param) or "")

    @property
    def _values(self) -> list[str]:
        support = self._scope.support(self._param)
        return list(dict.fromkeys(["", *(support.choices if support else ()), self._value]))
