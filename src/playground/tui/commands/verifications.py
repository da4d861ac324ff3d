"""Commands that ask why panes differ, and take a finding's request to the panes."""

import asyncio

from playground.core.comparison import Lineup, comparison_of
from playground.core.conversation_tree import Turn
from playground.core.errors import UsageError
from playground.core.messages import Message
from playground.core.reply import Reply
from playground.core.settings import Settings
from playground.importers.draft import Draft
from playground.importers.reading import read_requests
from playground.runs import SavedRun
from playground.runs.job import Spec
from playground.runs.verify.job import VerifyJob
from playground.session import conversation, drafts
from playground.session.pane import Pane
from playground.tui.commands.continuing import GREEDY, continue_in_panes, panes_of
from playground.tui.screens.job_screen import job_context
from playground.tui.screens.main import MainScreen
from playground.tui.verify.screen import VerifyScreen


async def of_panes(screen: MainScreen) -> None:
    """Compare every other enabled pane with the current one."""
    state, current = screen.state, screen.grid.current.pane
    panes = [current, *(each for each in state.workbench.enabled if each is not current)]
    unsent = comparison_of([Turn(_unsent(screen, pane)) for pane in panes])
    context = job_context(state)._replace(notify=screen.app.notify)
    job = VerifyJob(Spec([pane.setup for pane in panes], {}, comparison=unsent), context)
    await asyncio.to_thread(job.prepare)
    screen.app.push_screen(VerifyScreen(screen, job, None))


def _unsent(screen: MainScreen, pane: Pane) -> Reply:
    """Return a pane's last request, or else the one that it would make of a plain question."""
    if turn := pane.tree.last_asked:
        reply = Reply(pane.model, turn.reply.request.continuing(None))
    else:
        question = [Message.of("user", VerifyJob.USUAL_PROMPT)]
        reply = conversation.new_reply(screen.state.workbench, pane, question, None)
    reply.label = pane.label
    return reply


async def open_saved(screen: MainScreen, run: SavedRun) -> None:
    screen.app.push_screen(VerifyScreen(screen, await asyncio.to_thread(run.load), run.number))


async def open_probe(screen: MainScreen) -> None:
    shown, workbench = screen.app.screen, screen.state.workbench
    assert isinstance(shown, VerifyScreen)
    if shown.is_working:
        raise UsageError(shown.still_working)
    text = shown.text_before_token()
    body = next((each.request for each in shown.stage.findings if each.request), "")
    if not (text or body):
        raise UsageError("This stage has no request to show. Choose a finding, or a tinted token.")
    named = ((shown.record.reference, shown.record.label), (shown.model.model, shown.model.label))
    if text:
        await continue_in_panes(screen, panes_of(named), text)
    else:
        (request,) = await asyncio.to_thread(read_requests, body, "the finding's request")
        workbench.line_up(Lineup(panes_of(named), sequential=workbench.limiter.sequential))
        drafts.use_settings(workbench, request)
        workbench.change(None, Settings(params=GREEDY))
        drafts.send(workbench, Draft.of_logged(request))
        await screen.show_other_panes()
    await shown.dismiss()
