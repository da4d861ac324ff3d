"""The sidebar's controls: sliders, text fields and rows of options.

A slider can be dragged, nudged or typed into, and its left end means "unset".
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.message import Message
from textual.widgets import Input, Label

from playground.core.capabilities import Support
from playground.core.errors import UsageError
from playground.core.params import Kind, Param, SliderRange
from playground.session.parameter_scope import ParameterScope
from playground.tui.actions import Where
from playground.tui.bar import Bar, Span, width_of
from playground.tui.errors import logged
from playground.tui.keymap import bindings
from playground.tui.state import AppState
from playground.tui.widgets.text_input import text_input

LABEL_CELLS = 12
_VALUE_CELLS = 7
_COUNTS = (0, 1, 2, 3, 4, 5, 8, 10, 16, 20, 32, 40, 50, 64, 100, 128, 200, 256, 400, 512, 768)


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


def stops(extent: SliderRange, support: Support) -> list[float]:
    """Return the values that a slider can rest on, within the range that the models accept."""
    low, high = max(extent.low, support.low), min(extent.high, support.high)
    if extent.step is None:
        inner: list[float] = [*_COUNTS, *(base << n for n in range(12) for base in (1024, 1536))]
    else:
        count = round((extent.high - extent.low) / extent.step)
        inner = [round(extent.low + extent.step * n, 6) for n in range(count)]
    return sorted({low, high, *(value for value in inner if low < value < high)})


class Slider(Bar, Control, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = bindings(Where.SLIDER)

    def __init__(
        self, state: AppState, param: Param, extent: SliderRange, scope: ParameterScope
    ) -> None:
        super().__init__(state)
        self.param = param
        self._extent = extent
        self._scope = scope
        self._typed: str | None = None
        self._dragging = False

    def explain(self) -> str:
        return f"{self._scope.remark(self.param)} {self.param.help}".strip()

    def spans(self, width: int) -> list[Span]:
        styles, support, value = self.state.styles, self._scope.support(self.param), self._value
        label = self.param.label.ljust(LABEL_CELLS)
        cells = self._track_cells
        if support is None:
            track = Span(" " + "┄" * cells, styles.border)
            return [
                Span(label, styles.primary if self.has_focus else styles.muted),
                track,
                Span("n/a".rjust(_VALUE_CELLS), styles.muted),
            ]

        own = self._scope.is_own(self.param)
        style = (styles.warning if self._scope.pane else styles.primary) if own else styles.muted
        if value is None:
            track_spans = [Span("○", style), Span("─" * cells, styles.border)]
            text = "unset" if support.default is None else f"({self.param.format(support.default)})"
        else:
            values = stops(self._extent, support)
            index = min(bisect_left(values, value), len(values) - 1)
            at = round(index / max(1, len(values) - 1) * (cells - 1))
            rest = Span("─" * (cells - at - 1), styles.border)
            track_spans = [Span("·", styles.border), Span("━" * at + "●", style), rest]
            text = self.param.format(value)
        figure = Span(text.rjust(_VALUE_CELLS), styles.strong if own else styles.muted)
        if self._typed is not None:
            typed = f"{self._typed[1 - _VALUE_CELLS :]}▏".rjust(_VALUE_CELLS)
            figure = Span(typed, (styles.error if self.problem else styles.strong) + styles.surface)
        return [
            Span(label, styles.primary if self.has_focus else styles.text),
            *track_spans,
            figure,
        ]

    def finish_typing(self, keep: bool) -> bool:
        """Apply or discard the number being typed. Return whether there was one."""
        if self._typed is None:
            return False
        if keep and self.problem:
            self.notify(self.problem, severity="warning")
        elif keep and self._typed:
            self._scope.set(self.param, self.param.parse(self._typed))
        self._typed, self.problem = None, ""
        self.post_message(Adjusted())
        return True

    def action_nudge(self, by: int) -> None:
        self.finish_typing(keep=True)
        if (support := self._scope.support(self.param)) is None:
            return
        values, value = stops(self._extent, support), self._value
        if value is None:
            start = (
                support.default if isinstance(support.default, int | float) else self._extent.start
            )
            self._set(min(max(start, support.low), support.high))
        elif by > 0:
            self._set(
                max(value, values[min(bisect_right(values, value) + by - 1, len(values) - 1)])
            )
        elif below := bisect_left(values, value):
            self._set(values[max(0, below + by)])
        else:
            self._set(None)

    def action_unset(self) -> None:
        if self._typed:
            self._type(self._typed[:-1])
        else:
            self.finish_typing(keep=False)
            self._scope.reset(self.param)
            self.post_message(Adjusted())

    def on_key(self, event: events.Key) -> None:
        if event.character and event.character in "0123456789.,-":
            event.stop()
            if self._scope.support(self.param):
                self._type((self._typed or "") + event.character.replace(",", "."))

    def on_blur(self) -> None:
        self.finish_typing(keep=True)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if 0 <= event.x - LABEL_CELLS <= self._track_cells:
            self.finish_typing(keep=False)
            self._dragging = True
            self.capture_mouse()
            self._drag(event.x)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._dragging:
            self._drag(event.x)

    def on_mouse_up(self) -> None:
        self._dragging = False
        self.release_mouse()

    def on_mouse_release(self) -> None:
        self._dragging = False

    @property
    def _value(self) -> float | None:
        value = self._scope.value(self.param)
        return value if isinstance(value, int | float) else None

    @property
    def _track_cells(self) -> int:
        return max(2, self.size.width - LABEL_CELLS - _VALUE_CELLS - 1)

    def _drag(self, x: int) -> None:
        if support := self._scope.support(self.param):
            values, cell = stops(self._extent, support), x - LABEL_CELLS - 1
            share = min(1, cell / (self._track_cells - 1))
            self._set(None if cell < 0 else values[round(share * (len(values) - 1))])

    def _set(self, value: float | None) -> None:
        if value is not None:
            value = int(value) if self.param.kind is Kind.INT else float(value)
        self._scope.set(self.param, value)
        self.post_message(Adjusted())

    def _type(self, text: str) -> None:
        self._typed, self.problem = text, ""
        try:
            if text.strip("-."):
                self.param.parse(text)
            elif text:
                self.problem = "Type the rest of the number."
        except UsageError as error:
            self.problem = logged(error)
        self.post_message(Adjusted())
