"""What the screens of a set, of why and of a diff share: help, the palette, and their two bars."""

from collections.abc import Callable, Mapping
from typing import ClassVar, TypeVar

from rich.style import Style
from textual.binding import Binding, BindingType

from playground.tui.actions import ACTIONS, Task, Where
from playground.tui.dialogs.dialog import Dialog
from playground.tui.dialogs.help import HelpScreen
from playground.tui.dialogs.palette import Palette
from playground.tui.keymap import bindings
from playground.tui.screens.chrome import hint_spans
from playground.tui.screens.main import MainScreen
from playground.tui.state import AppState
from playground.tui.widgets.bar import Bar, Span, spread, width_of

Result = TypeVar("Result")
SHARED = {"help": "help", "palette": "palette", "export": "export"}
"""The actions of the main screen that work here too, and what they do here."""
_BAR_CELLS = 10


def screen_bindings(where: Where, shared: Mapping[str, str] = SHARED) -> list[BindingType]:
    own = (
        Binding(ACTIONS[name].keys, call, priority=True, id=name) for name, call in shared.items()
    )
    return [*bindings(where), *own]


def product_name(state: AppState) -> Span:
    return Span(" playground ", state.styles.primary + Style(bold=True))


def own_tab(state: AppState, name: str) -> list[Span]:
    """Return a screen's name, after the way back to the panes."""
    back = Span(" panes ", state.styles.muted, "screen.dismiss")
    return [product_name(state), back, Span(f" {name} ", state.styles.selected)]


def progress_spans(state: AppState, share: float) -> list[Span]:
    cells, styles = int(_BAR_CELLS * share), state.styles
    return [Span("━" * cells, styles.primary), Span("─" * (_BAR_CELLS - cells), styles.border)]


def hints_row(state: AppState, hints: Mapping[tuple[str, str], object], width: int) -> list[Span]:
    """Return the hints that apply, as many as fit, and the way to the rest."""
    more = hint_spans(state, [("palette", "more")], width)
    left = hint_spans(state, [hint for hint in hints if hints[hint]], width - width_of(more))
    return spread(left, Span(" ", state.styles.text), more, width)


class DrawnBar(Bar):
    """A bar whose spans come from a function of its width."""

    def __init__(self, state: AppState, draw: Callable[[int], list[Span]]) -> None:
        super().__init__(state)
        self._draw = draw

    def spans(self, width: int) -> list[Span]:
        return self._draw(width)


class ToolScreen(Dialog[Result]):
    WHERE: ClassVar[Where]
    TASK: ClassVar[Task]
    SHARED: ClassVar[Mapping[str, str]] = SHARED

    def __init__(self, main: MainScreen) -> None:
        super().__init__()
        self.main, self.state = main, main.state

    async def action_perform(self, name: str) -> None:
        await self.run_action(self.SHARED.get(name) or ACTIONS[name].call or name)

    async def action_command(self, name: str) -> None:
        await self.main.action_command(name)

    def action_help(self) -> None:
        self.app.push_screen(HelpScreen(self.state, self.TASK))

    def action_palette(self) -> None:
        own = {name for name, action in ACTIONS.items() if action.where is self.WHERE}
        self.main.ask(Palette(self.state, {*own, *self.SHARED}), self.action_perform)

    def warn(self, text: str) -> None:
        self.app.clear_notifications()
        self.notify(text, severity="warning", timeout=4)
