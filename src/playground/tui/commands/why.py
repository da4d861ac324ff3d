"""The command that asks why a pane's reply, or the selected part of it, came about."""

import asyncio

from playground.core.attribution import Source, Unit
from playground.core.conversation_tree import Turn
from playground.core.request import ModelRef
from playground.runs import SavedRun
from playground.runs.why.work import attribution_for
from playground.session.conversation import rerun_without
from playground.session.pane import Pane
from playground.session.scoring import local_models, scorers
from playground.tui.commands.turns import selected_turn
from playground.tui.screens.main import MainScreen
from playground.tui.why.screen import WhyScreen
from playground.tui.why.selection import Excerpt


async def explain(screen: MainScreen) -> None:
    view, turn, wanted = screen.grid.current, selected_turn(screen), None
    if selected := view.body.selected_tokens:
        block, span = selected
        turn = block.turn
        assert block.start, "`availability.why` lets no other text through"
        texts = [token.text if block.is_answer else token.as_written for token in block.tokens]
        wanted = Excerpt.of(block.start.section, texts, span)
    await _show(screen, view.pane, turn, wanted)


async def open_saved(screen: MainScreen, run: SavedRun) -> None:
    """Show the first attribution in the panes, which already hold the run."""
    for pane in screen.state.workbench.panes:
        if (turn := pane.tree.current) and any(each.sources for each in turn.attributions):
            screen.grid.focus_pane(pane)
            await _show(screen, pane, turn, None, measures=False)
            return


async def _show(
    screen: MainScreen, pane: Pane, turn: Turn, wanted: Excerpt | None, measures: bool = True
) -> None:
    async def rerun(spans: list[Source]) -> None:
        twin = rerun_without(screen.state.workbench, pane, turn, spans)
        screen.grid.maximised = False
        await screen.grid.reconcile(twin)

    attribution = await asyncio.to_thread(attribution_for, turn, *await _view_to_show(screen, turn))
    screen.ask(WhyScreen(screen, turn, attribution, wanted, measures), rerun)


async def _view_to_show(screen: MainScreen, turn: Turn) -> tuple[ModelRef, Unit]:
    """Return the model and unit last shown, or else the reply's own model, or else a local one."""
    if last := next((each for each in reversed(turn.attributions) if each.sources), None):
        return ModelRef.parse(last.model), last.by
    workbench = screen.state.workbench
    models = [pane.model for pane in scorers(workbench)]
    local = await local_models(workbench)
    own = [turn.shown.model] if turn.shown.model in (*models, *local) else []
    return [*own, *local, *models][0], Unit.SENTENCE
