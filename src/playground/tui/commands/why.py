"""The command that asks why a pane's reply, or the selected part of it, came about."""

from playground.analysis.confidence import listed_rows
from playground.core.attribution import Rival, Source, Unit
from playground.core.conversation_tree import Turn
from playground.core.request import ModelRef
from playground.runs import SavedRun
from playground.runs.why.focus import Excerpt
from playground.runs.why.work import attribution_for
from playground.session.conversation import rerun_without
from playground.session.pane import Pane
from playground.session.scoring import local_models, scorers
from playground.tui.commands.analysis import BranchChooser
from playground.tui.commands.availability import chosen_token
from playground.tui.commands.turns import selected_turn
from playground.tui.screens.main import MainScreen
from playground.tui.why.screen import WhyScreen


async def explain(screen: MainScreen, rival: Rival | None = None) -> None:
    view, turn, wanted = screen.grid.current, selected_turn(screen), None
    if selected := view.body.selected_tokens:
        block, span = selected
        turn = block.turn
        assert block.start, "`availability.why` lets no other text through"
        texts = [token.text if block.is_answer else token.as_written for token in block.tokens]
        wanted = Excerpt.of(block.start.section, texts, span)
    model, by = await _view_to_show(screen, turn)
    attribution = await attribution_for(screen.state.workbench.client, turn, model, by, rival=rival)
    _show(screen, view.pane, WhyScreen(screen, turn, attribution, wanted), turn)


def explain_choice(screen: MainScreen) -> None:
    """Ask which alternative to weigh the token at the cursor against, and explain the gap."""
    position = chosen_token(screen)

    async def chosen(choice: int | str) -> None:
        text = choice if isinstance(choice, str) else listed_rows(position.token)[choice].text
        screen.grid.current.body.move_cursor(position)
        await explain(screen, Rival(text))

    screen.ask(BranchChooser(position.token, "Why {}, and not"), chosen)


async def open_saved(screen: MainScreen, run: SavedRun) -> None:
    """Show the first attribution in the panes, which already hold the run."""
    for pane in screen.state.workbench.panes:
        turn = pane.tree.current
        if turn and (measured := [each for each in turn.attributions if each.sources]):
            screen.grid.focus_pane(pane)
            _show(screen, pane, WhyScreen(screen, turn, measured[-1], None, measures=False), turn)
            return


def _show(screen: MainScreen, pane: Pane, why: WhyScreen, turn: Turn) -> None:
    async def rerun(spans: list[Source]) -> None:
        twin = rerun_without(screen.state.workbench, pane, turn, spans)
        screen.grid.maximised = False
        await screen.grid.reconcile(twin)

    screen.ask(why, rerun)


async def _view_to_show(screen: MainScreen, turn: Turn) -> tuple[ModelRef, Unit]:
    """Return the model and unit last shown, or else the reply's own model, or else a local one."""
    if last := next((each for each in reversed(turn.attributions) if each.sources), None):
        return ModelRef.parse(last.model), last.by
    workbench = screen.state.workbench
    models = [pane.model for pane in scorers(workbench)]
    local = await local_models(workbench)
    own = [turn.shown.model] if turn.shown.model in (*models, *local) else []
    return [*own, *local, *models][0], Unit.SENTENCE
