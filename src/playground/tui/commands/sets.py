"""Commands that start, open or rerun a prompt set, and go between it and the panes."""

import asyncio
import dataclasses
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from playground.core.comparison import Lineup, PaneSetup
from playground.core.conversation_edits import ConversationEdits
from playground.core.errors import UsageError
from playground.core.text import well_formed
from playground.importers.data import DataFile
from playground.importers.data.columns import CONVERSATION_COLUMNS, variable_name
from playground.runs import SavedRun
from playground.runs.eval.authoring import check_appendable, guess_task, prompt_column, sample_rows
from playground.runs.eval.cases import task_for
from playground.runs.eval.examples import adding_examples
from playground.runs.eval.panes import (
    PaneVariants,
    PromptProblem,
    as_sent,
    lineup_to_keep,
    open_row,
    variants_of_panes,
    with_edits,
)
from playground.runs.eval.preflight import models_of
from playground.runs.eval.runner import format_halt
from playground.runs.eval.set_run import SetRun, running_part
from playground.runs.eval.suite import is_suite, read_suite
from playground.runs.eval.suite_writer import write_suite
from playground.runs.options import with_options
from playground.tui.commands.continuing import show_in_panes
from playground.tui.commands.history import browse
from playground.tui.dialogs.chooser import Item
from playground.tui.dialogs.file_chooser import FileChooser
from playground.tui.errors import logged
from playground.tui.open_set import OpenSet
from playground.tui.screens.main import MainScreen
from playground.tui.sets.choosers import RowForm, SetFileChooser, SuiteDialog
from playground.tui.sets.form import SetDraft, SetForm, Started
from playground.tui.sets.screen import Opening, SetScreen
from playground.tui.state import AppState

_PANES, _AS_BEFORE = "the panes as they are now", "those of this run"
_OF_SUITE = "those of the suite"
_GOALS = ("fail_under", "fail_on_regression", "baseline", "reuse")
_BARE = "the panes, without their added turns and images"
_NEW = Item("Run a file of prompts in these panes", "CSV, JSONL, xlsx, a suite…")


def show(screen: MainScreen) -> None:
    if screen.state.open_set is None:
        choose(screen)
    elif shown := _set_screen(screen):
        shown.sync()
    else:
        screen.ask(SetScreen(screen), partial(_open_in_panes, screen))


def choose(screen: MainScreen) -> None:
    browse(screen, "set", "Prompt sets", (_NEW, partial(new, screen)))


async def open_saved(screen: MainScreen, run: SavedRun) -> None:
    if not (run.number and (old := screen.state.open_set) and old.run.number == run.number):
        await _adopt(screen, await asyncio.to_thread(run.load))
    show(screen)


def new(screen: MainScreen, typed: str = "") -> None:
    async def draft_from(path: str) -> None:
        if is_suite(path):
            return await open_suite(screen, path)
        data, (panes, problems) = DataFile(path), await _panes_now(screen)
        try:
            sample, note = await asyncio.to_thread(sample_rows, data), ""
        except UsageError as error:  # the form has the cures: an encoding, or a sheet
            sample, note = [], logged(error)
        if (open_set := screen.state.open_set) and open_set.opened:
            panes = _one_prompt(panes)  # its templates name the columns of another file
        lineups, first = _choices(panes), screen.grid.current.pane.tree.path[:1]
        if (
            first
            and first[0].reply.request.logged
            and prompt_column(sample) in CONVERSATION_COLUMNS
        ):
            lineups = dict(reversed(lineups.items()))  # its turns are a row's, and no examples
        draft = SetDraft(guess_task(sample), data, sample, lineups)
        draft.problems = {
            _PANES: [each for each in problems if not isinstance(each, PromptProblem)]
        }
        _ask_to_run(screen, f"Run {Path(path).name}", draft, note)
        return None

    (chooser := FileChooser("Run a file of prompts")).search_for(typed)
    screen.ask(chooser, draft_from)


def choose_suite(screen: MainScreen) -> None:
    screen.ask(FileChooser("Open a suite"), partial(open_suite, screen))


async def open_suite(screen: MainScreen, path: str) -> None:
    """Offer to run a suite. None of its code runs until the user does."""
    state = screen.state
    suite = await asyncio.to_thread(read_suite, Path(path), state.config, state.workbench.registry)
    lineup, options = suite.lineup, suite.options
    if "path" not in options:
        raise UsageError(f'The suite names no rows. Add data = "FILE" to {path}.')
    if not lineup.panes:
        panes = (await _panes_now(screen)).lineup.panes
        bare = [PaneSetup(pane.model, label=pane.label) for pane in panes]
        lineup = adding_examples(dataclasses.replace(lineup, panes=bare), suite.examples)
    data, note = with_options(DataFile(), options), " ".join(suite.notices)
    sample = await asyncio.to_thread(sample_rows, data)
    task = task_for(lineup, options)
    task = replace(task, rows_have_checks=guess_task(sample).rows_have_checks and not task.expect)
    draft = SetDraft(task, data, sample, {_OF_SUITE: lineup}, jobs=options.get("jobs"))
    draft.code_folder, draft.may_run_code = suite.folder, True
    draft.options = {name: options[name] for name in _GOALS if name in options}
    _ask_to_run(screen, f"Run {Path(path).name}", draft, note)


def save_suite(screen: MainScreen) -> None:
    open_set = _the_open_set(screen)
    stem = Path(open_set.run.title).stem or "suite"
    screen.app.push_screen(SuiteDialog(stem, partial(_suite_text, open_set, screen.state)))


def _suite_text(open_set: OpenSet, state: AppState, path: Path) -> str:
    run, outline = open_set.run, open_set.run.outline
    options = {"jobs": open_set.jobs, "fail_under": outline.fail_under}
    code = open_set.functions.files if open_set.functions else {}
    registry = state.workbench.registry
    return write_suite(path, run.lineup, outline.task, outline.data, options, code, registry)


def _the_open_set(screen: MainScreen) -> OpenSet:
    if (open_set := screen.state.open_set) is None:
        raise UsageError(
            f"No set is open. Start or open one with {screen.state.keymap.label('sets')}."
        )
    return open_set


async def rerun(screen: MainScreen) -> None:
    """Offer to run the open set again, with any changes that were made to its row in the panes."""
    open_set = _the_open_set(screen)
    run, opened = open_set.run, open_set.opened
    task, lineups, problems = run.outline.task, {_AS_BEFORE: run.lineup}, list[str]()
    sample = [
        case.cells for case in await run.on_thread(partial(run.store.cases, next(run.pages())))
    ]
    with suppress(UsageError):  # every pane may be disabled
        panes, problems = await _panes_now(screen)
        prompts = {pane.edits.prompt for pane in panes.panes}
        if len(prompts) == 1 and (task.prompt or prompt_column(sample) == "prompt"):
            task, panes = replace(task, prompt=prompts.pop() or task.prompt), _one_prompt(panes)
        own = _choices(panes)
        lineups = own | lineups if opened or not _set_screen(screen) else lineups | own
    draft = SetDraft(task, run.outline.data, sample, lineups, run, open_set.jobs)
    draft.code_folder, draft.may_run_code = Path(run.outline.code_folder), bool(open_set.functions)
    draft.options = {"fail_under": run.outline.fail_under}
    draft.problems = {name: problems for name in lineups if name != _AS_BEFORE}
    _ask_to_run(screen, f"Run {run.title} again", draft, " ".join(problems))


def add_prompt(screen: MainScreen) -> None:
    turn, open_set = screen.grid.current.body.turn, screen.state.open_set
    if not (prompt := well_formed(screen.prompt.text) or (turn.prompt if turn else "")).strip():
        raise UsageError("There is no prompt to add. Type one, or run one.")
    known = open_set.run.outline.data if open_set else DataFile()

    async def fill_in(path: str) -> None:
        check_appendable(Path(path))
        data = replace(known, limit=None) if path == known.path else DataFile(path)
        exists = await asyncio.to_thread(lambda: Path(path).expanduser().exists())
        sample = await asyncio.to_thread(sample_rows, data) if exists else []
        cells: dict[str, Any] = {name: "" for row in sample for name in row} or {
            "prompt": "",
            "expected": "",
        }
        column = prompt_column(sample)
        for name in filter(lambda name: variable_name(name) == column, cells):
            turns = [{"role": "user", "content": prompt}]
            cells[name] = turns if column in CONVERSATION_COLUMNS else prompt
        screen.ask(
            RowForm(screen.state, data, cells), lambda _: screen.notify(f"Added it to {path}.")
        )

    screen.ask(SetFileChooser("Add this prompt to a set", known.path), fill_in)


async def _panes_now(screen: MainScreen) -> PaneVariants:
    """Return the enabled panes with all that they send, less what is an opened row's alone."""
    workbench, open_set = screen.state.workbench, screen.state.open_set
    unsent = [workbench.unsent_params(pane) for pane in workbench.panes]
    images = tuple(workbench.images)
    if open_set:
        read = partial(variants_of_panes, workbench.comparison, open_set.opened, open_set.run)
        lineup, problems = await open_set.run.on_thread(read)
    else:
        lineup, problems = variants_of_panes(workbench.comparison)
    return PaneVariants(running_part(as_sent(lineup, unsent, images)), problems)


def _one_prompt(lineup: Lineup) -> Lineup:
    return with_edits(lineup, lambda edits: replace(edits, prompt=""))


def _choices(panes: Lineup) -> dict[str, Lineup]:
    """Return the line-ups that the panes offer."""
    bare = with_edits(panes, lambda e: ConversationEdits(prompt=e.prompt, examples=e.examples))
    if bare == panes:
        return {_PANES: panes}
    return {_PANES: panes, _BARE: bare}


def _ask_to_run(screen: MainScreen, title: str, draft: SetDraft, note: str) -> None:
    async def begin(started: Started) -> None:
        run, functions, reused = started
        open_set = await _adopt(screen, run, reused)
        open_set.jobs, open_set.functions = draft.jobs, functions
        open_set.start()
        show(screen)
        for notice in run.outline.notices[:3]:
            screen.app.call_after_refresh(screen.notify, notice, timeout=8)

    form = SetForm(screen.state, title, draft)
    form.note = note
    screen.ask(form, begin)


async def _adopt(screen: MainScreen, run: SetRun, reused: SetRun | None = None) -> OpenSet:
    """Make a run the open one. Another that was running stops, and can be resumed."""
    state, workbench = screen.state, screen.state.workbench
    open_set = OpenSet(run, workbench.client)

    def tick() -> None:
        screen.top_bar.sync()
        if shown := _set_screen(screen):
            shown.sync()

    def ended(halts: list[Exception]) -> None:
        for halt in halts:
            screen.notify(format_halt(halt), severity="warning", timeout=15)
        for name in run.outline.tracebacks if not halts else ():
            key = state.keymap.label("set_summary")
            screen.notify(f"{name} raised an exception. Press {key} for it.", severity="warning")
        for model in {*models_of(run)} - {pane.model for pane in workbench.enabled}:
            workbench.registry.release(model)

    open_set.on_tick, open_set.on_end = tick, ended
    open_set.on_notice = partial(screen.app.call_after_refresh, screen.notify, timeout=8)
    open_set.reused = reused
    old, state.open_set = state.open_set, open_set
    tick()
    if old:
        await old.aclose(keeps_run=old.run is reused)
    return open_set


def _set_screen(screen: MainScreen) -> SetScreen | None:
    return next((each for each in screen.app.screen_stack if isinstance(each, SetScreen)), None)


async def _open_in_panes(screen: MainScreen, opening: Opening) -> None:
    state, workbench, cell = screen.state, screen.state.workbench, opening.cell
    assert state.open_set
    if opening.of_judge:
        state.open_set.opened = None  # the judge is no variant
        await show_in_panes(screen, opening.of_judge)
        return
    run, before = state.open_set.run, state.open_set.opened
    kept = None
    if before:
        kept = await run.on_thread(partial(lineup_to_keep, workbench.comparison, before, run))
    lineup = kept or run.lineup
    opened = state.open_set.opened = await run.on_thread(partial(open_row, run, cell.row, lineup))
    await show_in_panes(screen, opened.comparison, cell.variant)
    if before and opened.settings is not kept:
        screen.notify("The panes are this run's own again.")
