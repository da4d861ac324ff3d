"""The checks that the table of actions names. Each raises `UsageError` to say why not.

An action's key runs its check first, and the token's menu runs the same one to dim its line.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from copy import copy

from playground.core.conversation_tree import Origin
from playground.core.errors import UsageError
from playground.reports.fields import least_sure_first
from playground.session import branching, conversation, scoring
from playground.session.lens import why_no_lens
from playground.session.tool_results import waiting_calls
from playground.tui.commands.analysis import _cursor as chosen_token  # temporary
from playground.tui.commands.analysis import _place as reply_place  # temporary
from playground.tui.commands.turns import selected_turn
from playground.tui.screens.main import MainScreen


def branch(screen: MainScreen) -> None:
    position = chosen_token(screen)
    branching.check_can_resume(screen.grid.current.pane, position.block.turn, reply_place(position))


def fork(screen: MainScreen) -> None:
    position = chosen_token(screen)
    _rehearse(screen, branching.fork, position.block.turn, reply_place(position))


def ban(screen: MainScreen) -> None:
    position = chosen_token(screen)
    _rehearse(screen, branching.ban, position.block.turn, reply_place(position))


def continue_reply(screen: MainScreen) -> None:
    _rehearse(screen, branching.continue_reply, selected_turn(screen))


def adopt(screen: MainScreen) -> None:
    _rehearse(screen, conversation.adopt, selected_turn(screen))


def regenerate(screen: MainScreen) -> None:
    if turn := screen.grid.current.body.chosen_turn:
        _rehearse(screen, conversation.retry, turn)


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


def cross_score(screen: MainScreen) -> None:
    turn = selected_turn(screen)
    if turn.tint:
        return  # its own colours can always be brought back
    others = [s for s in scoring.scorers(screen.state.workbench) if s.model != turn.reply.model]
    if not others:
        raise UsageError(f"No other pane's model can score. {scoring.ADD_A_SCORER}")
    _rehearse(screen, scoring.cross_score, turn, others[0])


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


class _ChecksPassedError(Exception):  # temporary
    pass


def _stop(*_: object) -> object:  # temporary
    raise _ChecksPassedError


class _IdleWorkbench:  # temporary
    """Stands in for the workbench, and stops an operation when it is about to change anything."""

    def __init__(self, screen: MainScreen) -> None:
        self.params_for = screen.state.workbench.params_for

    def __getattr__(self, name: str) -> object:
        return _stop()


def _rehearse(screen: MainScreen, operation: Callable[..., object], *arguments: object) -> None:
    """Run only the checks at the start of one of the session's operations."""
    # temporary, until `session` has these checks as functions of their own
    pane = copy(screen.grid.current.pane)
    vars(pane).update(overrides=pane.overrides.copy(), cancel=_stop, run=_stop, fill=_stop)
    with suppress(_ChecksPassedError):
        operation(_IdleWorkbench(screen), pane, *arguments)
