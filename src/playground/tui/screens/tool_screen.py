"""The base of the screens of a set, why, a diff and the calls: help, the palette and two bars."""

from collections.abc import Callable, Mapping
from typing import ClassVar, TypeVar

from rich.style import Style
from textual.binding import BindingType

from playground.tui.actions import ACTIONS, Task, Where
from playground.tui.bar import Bar, Span, spread, width_of
from playground.tui.dialogs.dialog import Dialog
from playground.tui.dialogs.help import HelpScreen
from playground.tui.dialogs.palette import Palette
from playground.tui.errors import warn
from playground.tui.keymap import binding, bindings
from playground.tui.screens.chrome import hint_spans
from playground.tui.screens.main import MainScreen
from playground.tui.state import AppState

Result = TypeVar("Result")
SHARED = {"help": "help", "palette": "palette", "export": "export"}
"""The actions of the main screen that work here too, and what they do here."""
_BAR_CELLS = 10


def screen_bindings(where: Where, shared: Mapping[str, str] = SHARED) -> list[BindingType]:
    return [*bindings(where), *(binding(name, call) for name, call in shared.items())]


def product_name(state: AppState) -> Span:
    return Span(" playground ", state.styles.primary + Style(bold=True))


def own_tab(state: AppState, name: str) -> list[Span]:
    """Return the start of a screen's top bar: a link back to the panes, then its name."""
    back = Span(" panes ", state.styles.muted, "screen.dismiss")
    return [product_name(state), back, Span(f" {name} ", state.styles.selected)]


def progress_spans(state: AppState, share: float) -> list[Span]:
    cells, styles = int(_BAR_CELLS * share), state.styles
    return [Span("━" * cells, styles.primary), Span("─" * (_BAR_CELLS - cells), styles.border)]


def hints_row(state: AppState, hints: Mapping[tuple[str, str], object], width: int) -> list[Span]:
    """Return the hints that apply, as many as fit, and a link to the palette."""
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
    """A screen that covers the panes, and has its own actions in the table."""

    WHERE: ClassVar[Where]
    TASK: ClassVar[Task]
    SHARED: ClassVar[Mapping[str, str]] = SHARED

    def __init__(self, main: MainScreen) -> None:
        super().__init__()
        self.main, self.state = main, main.state

    async def action_perform(self, name: str) -> None:
        await self.run_action(self.SHARED.get(name) or ACTIONS[name].call)

    async def action_command(self, name: str) -> None:
        await self.main.action_command(name)

    def action_help(self) -> None:
        self.app.push_screen(HelpScreen(self.state, self.TASK))

    def action_palette(self) -> None:
        own = {name for name, action in ACTIONS.items() if action.where is self.WHERE}
        self.main.ask(Palette(self.state, {*own, *self.SHARED}), self.action_perform)

    def warn(self, text: str) -> None:
        warn(self, text)
