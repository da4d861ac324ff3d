"""The checks that the table of actions names. Each raises `UsageError` to say why not.

An action's key runs its check first, and the token's menu runs the same one to dim its line.
"""

import asyncio

from playground.core.capabilities import Capabilities
from playground.core.conversation_tree import Origin
from playground.core.errors import ModelError, UsageError
from playground.core.layers import NEEDS_TRANSFORMERS
from playground.core.request import ModelRef
from playground.core.steering import STEER
from playground.core.token_place import TokenPlace
from playground.reports.fields import least_sure_first
from playground.session import branching, conversation, reply_editing, scoring
from playground.session.lens import why_no_lens
from playground.session.pane import Pane
from playground.session.tool_results import waiting_calls
from playground.tui.commands.turns import selected_turn
from playground.tui.screens.main import MainScreen
from playground.tui.transcript.layout import TokenPosition


def chosen_token(screen: MainScreen) -> TokenPosition:
    body = screen.grid.current.body
    if (position := body.cursor or body.inspected) is None:
        raise UsageError("Choose a token first: click one, or press the arrows in a pane.")
    return position


def reply_place(position: TokenPosition) -> TokenPlace:
    if not position.is_current:
        raise UsageError("That token has turned out to be reasoning. Choose it again there.")
    if position.place is None:
        raise UsageError("This token is in the prompt. To change it, edit the conversation.")
    return position.place


def other_scorers(screen: MainScreen) -> list[Pane]:
    """Return the panes whose models could give the selected reply other colours."""
    turn, scorers = selected_turn(screen), scoring.scorers(screen.state.workbench)
    return [pane for pane in scorers if pane.model not in (turn.reply.model, turn.shown.model)]


def branch(screen: MainScreen) -> None:
    position = chosen_token(screen)
    branching.check_can_resume(screen.grid.current.pane, position.block.turn, reply_place(position))


def fork(screen: MainScreen) -> None:
    position = chosen_token(screen)
    branching.check_can_fork(position.block.turn, reply_place(position))


def ban(screen: MainScreen) -> None:
    position = chosen_token(screen)
    branching.check_can_ban(screen.grid.current.pane, position.block.turn, reply_place(position))


def continue_reply(screen: MainScreen) -> None:
    branching.check_can_continue(screen.grid.current.pane, selected_turn(screen))


def adopt(screen: MainScreen) -> None:
    conversation.check_finished(selected_turn(screen))


def edit_reply(screen: MainScreen) -> None:
    reply_editing.check_can_edit(selected_turn(screen))


def regenerate(screen: MainScreen) -> None:
    if turn := screen.grid.current.body.chosen_turn:
        conversation.check_can_retry(turn)


def lens(screen: MainScreen) -> None:
    if screen.state.lens and screen.grid.current.body.cursor:
        return  # it can always be hidden
    position = chosen_token(screen)
    if position.place is None:
        raise UsageError("A token of the prompt was not sampled. Choose a token of the reply.")
    if why := why_no_lens(position.block.reply, position.token):
        raise UsageError(why)


async def why(screen: MainScreen) -> None:
    turn, workbench = selected_turn(screen), screen.state.workbench
    if selected := screen.grid.current.body.selected_tokens:
        block, turn = selected[0], selected[0].turn
        if block.start is None or block.start.at:
            raise UsageError("Only the text of a reply can be explained. Choose a token there.")
    measured = any(each.sources for each in turn.attributions)
    if not (measured or scoring.scorers(workbench) or await scoring.local_models(workbench)):
        raise UsageError(f"Why needs a model that can score. {scoring.ADD_A_SCORER}")


async def why_not(screen: MainScreen) -> None:
    reply_place(chosen_token(screen))
    await why(screen)


async def layers(screen: MainScreen) -> None:
    position = chosen_token(screen)
    reply_place(position)
    await check_shows_layers(screen, position.block.reply.model)


async def check_shows_layers(screen: MainScreen, model: ModelRef) -> None:
    if not (await _capabilities(screen, model)).shows_layers:
        raise UsageError(NEEDS_TRANSFORMERS)


async def steer(screen: MainScreen) -> None:
    if STEER not in (await _capabilities(screen, screen.grid.current.pane.model)).params:
        raise UsageError("Only a checkpoint or a GGUF on this machine can be steered.")


async def _capabilities(screen: MainScreen, model: ModelRef) -> Capabilities:
    workbench = screen.state.workbench
    known = (pane.capabilities for pane in workbench.panes if pane.model == model)
    try:
        return next(filter(None, known), None) or await workbench.client.capabilities(model)
    except ModelError as error:
        raise UsageError(error.message) from None


def shrink(screen: MainScreen) -> None:
    turn = selected_turn(screen)
    if turn.origin is Origin.SCORED:
        raise UsageError("This text was scored, not generated. Run a prompt, and shrink that.")
    conversation.check_finished(turn)


def verify(screen: MainScreen) -> None:
    current = screen.grid.current.pane
    if all(each is current for each in screen.state.workbench.enabled):
        raise UsageError("This needs two panes. Add one with the export, or with the server.")


def cross_score(screen: MainScreen) -> None:
    turn = selected_turn(screen)
    if turn.tint:
        return  # its own colours can always be brought back
    if not other_scorers(screen):
        raise UsageError(f"No other pane's model can score. {scoring.ADD_A_SCORER}")
    scoring.check_can_score(turn)


def sample(screen: MainScreen) -> None:
    if selected_turn(screen).origin is Origin.SCORED:
        raise UsageError("This text was scored, not generated. Run a prompt, and sample that.")


def fold(screen: MainScreen) -> None:
    if not selected_turn(screen).reply.has_reasoning:
        raise UsageError("This reply has no reasoning. Only a reasoning model writes any.")


async def fields(screen: MainScreen) -> None:
    if not await asyncio.to_thread(least_sure_first, selected_turn(screen).shown):
        raise UsageError("This reply has no fields. Ask for JSON, or give the model tools.")


def tool_result(screen: MainScreen) -> None:
    if not waiting_calls(screen.state.workbench):
        raise UsageError("No enabled pane ends with a tool call, so none is waiting for a result.")
