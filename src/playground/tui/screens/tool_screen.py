"""The base of the screens that cover the panes: help, the palette and two bars."""

from collections.abc import Callable, Mapping
from typing import ClassVar, TypeVar

from textual.binding import Binding, BindingType

from playground.tui.actions import ACTIONS, Task, Where
from playground.tui.bar import Bar, Span, clip, spread, width_of
from playground.tui.dialogs.dialog import Dialog
from playground.tui.dialogs.help import HelpScreen
from playground.tui.dialogs.palette import Palette
from playground.tui.errors import warn
from playground.tui.keymap import binding, bindings
from playground.tui.screens.chrome import hint_spans, product_name
from playground.tui.screens.main import MainScreen
from playground.tui.state import AppState

Result = TypeVar("Result")
SHARED = {"help": "help", "palette": "palette", "export": "export"}
"""The actions of the main screen that work here too, and what they do here."""
PAGING = (
    Binding("pageup", "page(-1)", priority=True),
    Binding("pagedown", "page(1)", priority=True),
)
HintTable = Mapping[tuple[str, str], object]
"""For the ids of some actions and the words for them, whether they apply now."""
_BAR_CELLS = 10


def screen_bindings(where: Where, shared: Mapping[str, str] = SHARED) -> list[BindingType]:
    return [*bindings(where), *(binding(name, call) for name, call in shared.items())]


def own_tab(state: AppState, name: str) -> list[Span]:
    """Return the start of a screen's top bar: a link back to the panes, then its name."""
    back = Span(" panes ", state.styles.muted, "screen.dismiss")
    return [product_name(state), back, Span(f" {name} ", state.styles.selected)]


def progress_spans(state: AppState, share: float) -> list[Span]:
    cells, styles = int(_BAR_CELLS * share), state.styles
    rest = Span("─" * (_BAR_CELLS - cells), styles.border)
    return [Span("━" * cells, styles.primary), rest, Span(" ", styles.text)]


def study_bar(state: AppState, name: str, words: Span, right: list[Span], width: int) -> list[Span]:
    """Return a study's top bar, in which `words` are cut to leave room for the rest."""
    left = [product_name(state), Span(f" {name} ", state.styles.selected)]
    text = clip(words.text, width - width_of([*left, *right]) - 2)
    return spread(
        [*left, Span(f" {text}", words.style)], Span(" ", state.styles.text), right, width
    )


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
        self._bars = DrawnBar(self.state, self._draw_top), DrawnBar(self.state, self._draw_hints)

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

    def _draw_top(self, width: int) -> list[Span]:
        raise NotImplementedError

    def _hints(self) -> HintTable:
        raise NotImplementedError

    def _draw_hints(self, width: int) -> list[Span]:
        """Return the hints that apply, as many as fit, and a link to the palette."""
        state, hints = self.state, [hint for hint, applies in self._hints().items() if applies]
        more = hint_spans(state, [("palette", "more")], width)
        left = hint_spans(state, hints, width - width_of(more))
        return spread(left, Span(" ", state.styles.text), more, width)
