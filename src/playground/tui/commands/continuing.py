"""Takes what another screen shows to the panes: saved replies, or a text to continue."""

from collections.abc import Iterable

from playground.core.comparison import Comparison, Lineup, PaneSetup
from playground.core.request import Mode, ModelRef
from playground.session.conversation import follow_up
from playground.tui.screens.main import MainScreen

GREEDY = {"temperature": 0, "max_tokens": 32}


def panes_of(models: Iterable[tuple[str, str]]) -> list[PaneSetup]:
    return [PaneSetup(ModelRef.parse(model), label=label) for model, label in models]


async def continue_in_panes(screen: MainScreen, panes: list[PaneSetup], text: str) -> None:
    workbench = screen.state.workbench
    workbench.line_up(
        Lineup(panes, GREEDY, Mode.COMPLETION, sequential=workbench.limiter.sequential)
    )
    follow_up(workbench, text)
    await screen.show_other_panes()


async def show_in_panes(screen: MainScreen, saved: Comparison, pane: int = 0) -> None:
    """Open replies that are saved with another run, and go to one pane."""
    state = screen.state
    if state.recorder:
        state.recorder.saved_elsewhere.update(saved.replies())
    state.workbench.open(saved)
    await screen.show_other_panes()
    screen.grid.focus_pane(state.workbench.panes[pane])
