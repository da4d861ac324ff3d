"""Commands that serve the panes' models, and take a program's calls to the panes or to a set."""

import asyncio
from dataclasses import replace
from functools import partial

from playground.core.comparison import Comparison
from playground.core.conversation_tree import ConversationTree
from playground.core.errors import UsageError
from playground.core.limits import MOST_PANES
from playground.core.reply import Reply
from playground.core.shell import command_line
from playground.runs import SavedRun
from playground.runs.eval.authoring import can_be_row, flags_for
from playground.tui.call_list import CallList
from playground.tui.calls.screen import CallsScreen
from playground.tui.calls.to_set import CallsForm
from playground.tui.commands.continuing import show_in_panes
from playground.tui.screens.main import MainScreen
from playground.tui.sets.choosers import SetFileChooser, check_holds_messages


def show(screen: MainScreen) -> None:
    screen.ask(CallsScreen(screen, _calls(screen)), partial(open_in_panes, screen))


async def show_serving(screen: MainScreen) -> None:
    try:
        await serve(screen)
    finally:
        show(screen)


async def serve(screen: MainScreen) -> None:
    warn = partial(screen.app.notify, severity="warning", timeout=15)
    await _calls(screen).serve(screen.state.workbench, screen.state.startup.port, warn)


async def open_saved(screen: MainScreen, run: SavedRun) -> None:
    await open_in_panes(screen, await asyncio.to_thread(run.load))


async def add_to_set(screen: MainScreen) -> None:
    calls, replies = _calls(screen), list[Reply]()
    if not (numbers := sorted(calls.marked) or [call.id for call in filter(None, [calls.chosen])]):
        raise UsageError("There is no call to add yet.")
    left_out = []
    for number in numbers:
        try:
            written = [*filter(can_be_row, (await calls.load(number)).replies())]
        except UsageError:
            written = []
        replies += {reply.request.messages: reply for reply in reversed(written)}.values()
        left_out += [] if written else [str(number)]
    if not replies:
        raise UsageError("Only a call that asked a model to write can be a row. Mark such a one.")

    def fill_in(path: str) -> None:
        check_holds_messages(path)
        form = CallsForm(screen.state, path, replies)
        if left_out:
            form.note += f" Left out, with no prompt to answer: call {', '.join(left_out[:20])}."
        screen.ask(form, added)

    def added(path: str) -> None:
        calls.marked.clear()
        words = ["playground", "eval", "-m", "MODEL", path, "--expect", "{{ expected }}"]
        command = command_line([*words, *flags_for(replies)[0], "--fail-under", "1"])
        screen.app.notify(f"Added. To check them in CI:\n{command}", timeout=20)

    screen.ask(SetFileChooser("Add the calls to a set", "calls.jsonl"), fill_in)


def _calls(screen: MainScreen) -> CallList:
    state = screen.state
    state.calls = state.calls or CallList(saves=state.recorder is not None)
    return state.calls


async def open_in_panes(screen: MainScreen, call: Comparison) -> None:
    """Open a call in the first pane. The panes of other models stay, to replay it in."""
    state, workbench, (own,) = screen.state, screen.state.workbench, call.lineup.panes
    unwanted = workbench.registry.starters() if state.startup.has_starters else []
    others = [each for each in workbench.setups if each.model not in (own.model, *unwanted)]
    panes = [own, *others][:MOST_PANES]
    lineup = replace(call.lineup, panes=panes, sequential=workbench.limiter.sequential)
    trees = [*call.trees, *(ConversationTree() for _ in panes[1:])]
    state.startup.has_starters = False
    await show_in_panes(screen, replace(call, lineup=lineup, trees=trees))
