"""Commands that look inside the model at a token, patch it, and steer it."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from playground.analysis.confidence import listed_rows
from playground.core.comparison import PaneSetup, comparison_of
from playground.core.conversation_tree import Turn
from playground.core.errors import ModelError, UsageError
from playground.core.events import Token
from playground.core.layers import Named
from playground.core.reply import Reply
from playground.core.request import Continuation, ModelRef, Request
from playground.core.settings import Settings
from playground.core.steering import STEER, STEERING, STRENGTH, vectors_in
from playground.core.sweep import Sweep
from playground.core.text import excerpt
from playground.core.token_place import TokenPlace, token_at, written_before
from playground.runs import SavedRun
from playground.runs.job import Spec
from playground.runs.layers.job import LayersJob, with_prompt
from playground.runs.layers.work import Asked, save_patch
from playground.session.lens import as_continuation
from playground.tui.commands.analysis import BranchChooser, run_sweep
from playground.tui.commands.availability import check_shows_layers, chosen_token, reply_place
from playground.tui.commands.continuing import continue_in_panes
from playground.tui.dialogs.chooser import Item, Menu
from playground.tui.dialogs.edit import EditDialog, not_blank
from playground.tui.layers.screen import LayersScreen, View
from playground.tui.layers.steering import SteeringForm
from playground.tui.screens.job_screen import job_context
from playground.tui.screens.main import MainScreen
from playground.tui.why.screen import WhyScreen

_STRENGTHS = [-2.0, 0.0, 2.0]


async def of_token(screen: MainScreen) -> None:
    await _show(screen, *_at_the_cursor(screen))


async def of_selection(screen: MainScreen) -> None:
    """Look inside the model at the token that the why screen explains."""
    why = screen.app.screen
    assert isinstance(why, WhyScreen)
    reply, place = why.selected_place()
    await check_shows_layers(screen, reply.model)
    unsent, asked = _at(screen, reply, place)
    await _show(screen, unsent, asked._replace(versus=Named(why.rival.text) if why.rival else None))


def patch_token(screen: MainScreen) -> None:
    _ask_for_source(screen, *_at_the_cursor(screen))


def patch(screen: MainScreen) -> None:
    _ask_for_source(screen, *_shown_again(screen))


def versus(screen: MainScreen) -> None:
    (unsent, asked), lens = _shown_again(screen), _shown(screen).lens
    if not lens.layers:
        raise UsageError("The lens has not been read.")
    end = lens.layers[-1]
    token = Token(lens.target, end.logprob, tuple(end.top), end.rank)

    async def chosen(choice: int | str) -> None:
        text = choice if isinstance(choice, str) else listed_rows(token)[choice].text
        await _show(screen, unsent, asked._replace(versus=Named(text)))

    screen.ask(BranchChooser(token, "Follow {} beside"), chosen)


async def open_saved(screen: MainScreen, run: SavedRun) -> None:
    screen.app.push_screen(LayersScreen(screen, await asyncio.to_thread(run.load), run.number))


async def go_on(screen: MainScreen) -> None:
    """Let the model continue twice: as it is, and with the state at the cursor put in."""
    shown = _shown(screen)
    lens, (layer, place) = shown.lens, shown.cursor
    if shown.view is not View.PATCHING or not lens.patching or place not in lens.patching.columns:
        raise UsageError("Choose a measured cell of the patching map first.")
    try:
        path = await save_patch(screen.state.workbench.client, lens, layer, place)
    except ModelError as error:
        raise UsageError(error.message) from None
    model, own = ModelRef.parse(lens.model), {**lens.text.vectors}
    panes = [
        PaneSetup(model, label=label, params={STEER: vectors} if vectors else {})
        for label, vectors in (("as it is", own), ("patched", own | {str(path): 1.0}))
    ]
    await continue_in_panes(screen, panes, lens.prompt)
    await screen.come_to_front()


def steer(screen: MainScreen) -> None:
    pane, workbench = screen.grid.current.pane, screen.state.workbench

    async def compare(path: str) -> None:
        workbench.change(pane, Settings(params={STEER: {path: 1.0}}))
        await run_sweep(screen, pane, Sweep(STRENGTH, _STRENGTHS))

    screen.ask(SteeringForm(screen.state, pane.model), compare)


def _at_the_cursor(screen: MainScreen) -> tuple[list[Reply], Asked]:
    position = chosen_token(screen)
    return _at(screen, position.block.reply, reply_place(position))


def _at(screen: MainScreen, reply: Reply, place: TokenPlace) -> tuple[list[Reply], Asked]:
    """Return the request up to a token, for its own model and each other that has layers."""
    workbench, token = screen.state.workbench, token_at(reply, place)
    earlier = written_before(reply, place)
    kept = as_continuation(earlier) or Continuation(forced="".join(t.as_written for t in earlier))
    unsent = [Reply(reply.model, request := reply.request_as_read.continuing(kept))]
    unsent[0].label = reply.label
    for pane in workbench.enabled:
        steering = {n: v for n, v in workbench.params_for(pane).items() if n in STEERING}
        seen = ((each.model, vectors_in(each.request.params)) for each in unsent)
        shows_layers = pane.capabilities and pane.capabilities.shows_layers
        if shows_layers and (pane.model, vectors_in(steering)) not in seen:
            params = {n: v for n, v in request.params.items() if n not in STEERING} | steering
            unsent.append(Reply(pane.model, replace(request, params=params)))  # type: ignore[arg-type]
            unsent[-1].label = pane.label
    return unsent, Asked(Named(token.as_written, next(iter(token.ids), None)), has_map=True)


def _shown(screen: MainScreen) -> LayersScreen:
    assert isinstance(screen.app.screen, LayersScreen)
    return screen.app.screen


def _shown_again(screen: MainScreen) -> tuple[list[Reply], Asked]:
    if not ((job := _shown(screen).source) and job.spec.comparison and job.asked):
        raise UsageError("This is a saved result. To ask more, start from the token in a pane.")
    return [*job.spec.comparison.replies()], job.asked


def _ask_for_source(screen: MainScreen, unsent: Sequence[Reply], asked: Asked) -> None:
    request, asked = unsent[0].request, asked._replace(source=None, from_first=False)
    assert isinstance(request, Request)
    kept = request.continuation or Continuation()
    begun = kept.kept + kept.forced

    def edit(title: str, text: str, about: str, then: Callable[[str], object]) -> None:
        screen.ask(EditDialog(screen.state, title, text, not_blank, "patch", about), then)

    def type_one() -> None:
        about = "Change a word or two. Each of its states is put into the first prompt in turn."
        own = request.messages[-1].text
        edit("Patch from", own, about, lambda text: go_on_with(with_prompt(request, text), begun))

    async def go_on_with(source: Request, usual: str) -> None:
        async def answered(text: str) -> None:
            other = Continuation(forced=text, verbatim=kept.verbatim)
            await start(source=source if text == begun else source.continuing(other))

        if begun.strip():
            about = "This is its reply up to the token. Change any word that the prompt changed."
            edit("Its reply begins", usual, about, answered)
        else:
            await start(source=source)

    async def start(**changes: object) -> None:
        await _show(screen, unsent, asked._replace(**changes))  # type: ignore[arg-type]

    options: list[tuple[Item, Callable[[], object]]] = [(Item("A prompt that I type"), type_one)]
    turns = (pane.tree.last_asked for pane in screen.state.workbench.panes)
    for messages, other in {t.reply.request.messages: t.reply for t in turns if t}.items():
        if messages != request.messages:
            differing = next((m for m in messages if m not in request.messages), messages[-1])
            item = Item("Another pane's prompt", excerpt(differing.text, 60))
            usual = "".join(other.tokens.texts[: len(kept.kept_ids)]) or begun
            options.append((item, partial(go_on_with, replace(request, messages=messages), usual)))
    if len(unsent) > 1:
        item = Item("This model's states, into the other panes' models")
        options.append((item, partial(start, from_first=True)))
    if len(options) == 1:
        type_one()
    else:
        screen.ask(Menu("Patch from", options), lambda choose: choose())


async def _show(screen: MainScreen, unsent: Sequence[Reply], asked: Asked) -> None:
    context = job_context(screen.state)
    job = LayersJob(Spec([], {}, comparison=comparison_of([*map(Turn, unsent)])), context)
    job.asked = asked
    job.prepare()
    if isinstance(screen.app.screen, LayersScreen):
        await screen.app.pop_screen()
    screen.app.push_screen(LayersScreen(screen, job, None))
