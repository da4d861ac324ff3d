"""Commands that measure a training file, and go from one of its tokens to the panes."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any

from playground.core.comparison import PaneSetup
from playground.core.errors import UsageError
from playground.core.steering import check_unsteered
from playground.runs import SavedRun
from playground.tui.commands.continuing import continue_in_panes, panes_of
from playground.tui.loss.form import LossForm
from playground.tui.loss.screen import LossScreen
from playground.tui.screens.main import MainScreen


async def new(screen: MainScreen) -> None:
    await _propose(screen, (pane.setup for pane in screen.state.workbench.enabled), {})


async def of_set(screen: MainScreen) -> None:
    assert screen.state.open_set
    run = screen.state.open_set.run
    data, task = run.outline.data, run.outline.task
    options = {
        name: getattr(data, name) for name in ("path", "encoding", "sheet", "limit", "data_format")
    }
    templates = (
        {"prompt": task.prompt, "expect": task.expect} if task.prompt and task.expect else {}
    )
    await _propose(screen, (each.own for each in run.variants), options | templates)


async def open_saved(screen: MainScreen, run: SavedRun) -> None:
    screen.app.push_screen(LossScreen(screen, await asyncio.to_thread(run.load), run.number))


async def open_token(screen: MainScreen) -> None:
    shown = screen.app.screen
    assert isinstance(shown, LossScreen)
    if shown.is_working:
        raise UsageError(shown.still_working)
    if not ((reading := shown.reading) and reading.trained):
        raise UsageError("This row has no trained token to continue from.")
    at = reading.trained[0] if shown.token is None else shown.token
    if not (text := reading.text[: reading.spans[at][0]]).strip():
        raise UsageError("Nothing comes before this token. Choose a later one.")
    await continue_in_panes(screen, panes_of((v.model, v.label) for v in shown.loss.variants), text)
    await screen.come_to_front()


async def _propose(
    screen: MainScreen, panes: Iterable[PaneSetup], options: Mapping[str, Any]
) -> None:
    client, panes = screen.state.workbench.client, [*panes]
    for pane in panes:
        check_unsteered({**screen.state.workbench.params, **pane.params}, "The loss")
    local = {
        p.model: PaneSetup(p.model, label=p.label) for p in panes if await client.is_local(p.model)
    }
    if not local:
        raise UsageError("The loss needs a pane with a checkpoint, an adapter or a GGUF.")
    form = LossForm(screen.state, [*local.values()], options)
    screen.ask(form, lambda job: screen.app.push_screen(LossScreen(screen, job, None)))
