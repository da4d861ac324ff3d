"""Commands that start or open a diff, and go from one of its tokens to the panes."""

import asyncio
from functools import partial

from playground.core.comparison import PaneSetup
from playground.core.diff import Diff
from playground.core.errors import UsageError
from playground.core.messages import Message
from playground.core.request import ModelRef, ScoreRequest
from playground.core.steering import check_unsteered
from playground.core.text import shared_length, well_formed
from playground.runs import SavedRun
from playground.runs.diff.job import DiffJob
from playground.runs.diff.work import diff_request
from playground.session.scoring import local_models
from playground.tui.commands.continuing import continue_in_panes
from playground.tui.commands.history import browse
from playground.tui.dialogs.chooser import Item
from playground.tui.diff.form import DiffForm
from playground.tui.diff.screen import DiffScreen
from playground.tui.screens.main import MainScreen

_NEW = Item("Compare the models of these panes")


async def new(screen: MainScreen) -> None:
    workbench, view = screen.state.workbench, screen.grid.current
    local, models = await local_models(workbench), dict[ModelRef, str]()
    for pane in (view.pane, *workbench.enabled):
        if pane.model in local:
            check_unsteered(workbench.params_for(pane), "A diff")
            models.setdefault(pane.model, pane.label)
    if len(models) < 2:
        raise UsageError(
            "A diff needs panes with two local models, since a server's top N is not enough for a "
            "KL divergence."
        )
    texts: dict[str, ScoreRequest] = {}
    if (typed := well_formed(screen.prompt.text)).strip():
        texts["the prompt box"] = diff_request(typed)
    if (turn := view.body.turn) and turn.reply.text and not turn.reply.running:
        written = Message.of("assistant", turn.reply.text)
        texts["this reply, after its prompt"] = turn.reply.request_as_read.scoring_reply(written)
    screen.ask(DiffForm(screen.state, models, texts), partial(_show, screen))


def choose(screen: MainScreen) -> None:
    browse(screen, "diff", "Diffs", (_NEW, lambda _: new(screen)))


async def open_saved(screen: MainScreen, run: SavedRun) -> None:
    _show(screen, await asyncio.to_thread(run.load), run.number)


def _show(screen: MainScreen, source: Diff | DiffJob, number: int | None = None) -> None:
    diff = source.diff if isinstance(source, DiffJob) else source

    async def continue_from(texts: list[str]) -> None:
        # Panes share their prompt, so whatever differs goes into each one's prefill.
        text = texts[0][: min(shared_length(texts[0], each) for each in texts)]
        if not text.strip():
            if len(set(texts)) > 1:
                raise UsageError(
                    "These models' prompts differ from the start, so panes cannot share one."
                )
            raise UsageError("Nothing comes before this token. Choose a later one.")
        panes = [
            PaneSetup(
                ModelRef.parse(each.model), label=each.label, prefill=own[len(text) :] or None
            )
            for each, own in zip((diff.reference, *diff.models), texts, strict=True)
        ]
        await continue_in_panes(screen, panes, text)

    screen.ask(DiffScreen(screen, source, number), continue_from)
