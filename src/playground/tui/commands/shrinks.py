"""Commands that shrink a reply, a row or a step, and take the result to the panes or to a set."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any

from playground.checks.table import PYTHON, parse_check
from playground.core.conversation_tree import Turn
from playground.core.errors import UsageError
from playground.core.reply import Reply
from playground.importers.data import DataFile
from playground.reports.request_code import curl_of
from playground.runs import SavedRun
from playground.runs.calls.store import call_comparison
from playground.runs.eval.authoring import EXPECTED, append_row, row_of
from playground.runs.eval.row_checks import checks_of
from playground.runs.shrink.job import ShrinkJob
from playground.runs.shrink.kind import REST, WHOLE, unsent_reply
from playground.runs.shrink.proposals import checks_for_reply, opposite_of
from playground.runs.shrink.record import Shrink
from playground.tui.clipboard import copy
from playground.tui.commands.calls import open_in_panes
from playground.tui.commands.traces import chosen_step
from playground.tui.commands.turns import selected_turn
from playground.tui.screens.main import MainScreen
from playground.tui.sets.choosers import SetFileChooser, check_holds_messages
from playground.tui.shrink.form import ShrinkForm
from playground.tui.shrink.screen import ShrinkScreen


async def of_reply(screen: MainScreen) -> None:
    body, reply = screen.grid.current.body, selected_turn(screen).reply
    block = body.selected_tokens[0] if body.selected_tokens else None
    section = block.start.section if block and block.start else None
    checks = checks_for_reply(block.reply if block else reply, section, body.selected_text)
    await _propose(screen, block.reply if block else reply, {"while": checks})


async def of_step(screen: MainScreen) -> None:
    step = chosen_step(screen)
    if step.reply.running:
        raise UsageError(f"Step {step.number} is still being written. Shrink it once it has ended.")
    reply = await asyncio.to_thread(step.whole_reply, step.withheld)
    if reply.model.provider not in (workbench := screen.state.workbench).registry.names():
        reply.model = workbench.panes[0].model  # a log does not say which provider it was
    await _propose(screen, reply, {"while": checks_for_reply(reply)})


async def of_row(screen: MainScreen) -> None:
    assert screen.state.open_set
    run, selection = screen.state.open_set.run, screen.state.open_set.selection
    if selection.row is None or run.outline.task.scores:
        raise UsageError("Only a row whose reply was written, and is wrong, can be shrunk.")
    row = selection.row

    def read() -> tuple[Reply, dict[str, Any]]:
        (case,) = run.store.cases(range(row, row + 1))
        for cell, result in run.store.results(range(row, row + 1)):
            if cell.variant == selection.variant and (result.correct is False or result.error):
                reply, *_ = run.replies(cell, case)
                wrong = {each.check for each in result.checks if each.passed is False}
                failed = [
                    c for c in checks_of(case, run.outline.task) if c.name in wrong or not wrong
                ]
                checks = ["error"] if result.error else opposite_of(failed[0])
                options = {"exact": run.outline.task.exact, "judge": run.outline.task.judge}
                return reply, {"while": checks, "keep_question": not result.error, **options}
        raise UsageError(
            "This cell is not wrong, so there is nothing to shrink. Choose one that is."
        )

    await _propose(screen, *await run.on_thread(read))


async def open_saved(screen: MainScreen, run: SavedRun) -> None:
    screen.app.push_screen(ShrinkScreen(screen, await asyncio.to_thread(run.load), run.number))


async def further(screen: MainScreen) -> None:
    shrink = _result(screen)
    is_over = shrink.causes is not None
    if is_over and not (shrink.cured is False and shrink.works is None):
        raise UsageError("This shrink has ended, and shows no second cause to look for.")
    reply = await asyncio.to_thread(unsent_reply, shrink, REST if is_over else WHOLE)
    names = ("keep", "keep_question", "exact", "judge", "by")
    options = {name: getattr(shrink, name) for name in names} | {
        "reuse": None if is_over else shrink
    }
    await _propose(screen, reply, {"while": shrink.checks, **options})


async def open_result(screen: MainScreen) -> None:
    reply = await asyncio.to_thread(_example, _result(screen))
    await open_in_panes(screen, call_comparison([Turn(reply)]))
    await screen.come_to_front()


async def copy_result(screen: MainScreen) -> None:
    shrink = _result(screen)
    copy(screen.app.screen, await asyncio.to_thread(lambda: curl_of(_example(shrink))), "the curl")


def add_to_set(screen: MainScreen) -> None:
    shrink = _result(screen)
    if len(shrink.checks) > 1:
        raise UsageError("A row cannot forbid several checks together. Shrink with one of them.")
    if not _without_code(checks := opposite_of(parse_check(shrink.checks[0]))):
        raise UsageError(
            "A row cannot name code. Add the reply from the panes, and the check to its suite."
        )

    async def add(path: str) -> None:
        check_holds_messages(path)
        row = {key: value for key, value in row_of(_example(shrink)).items() if key != EXPECTED}
        await asyncio.to_thread(append_row, DataFile(path), row | {"checks": checks})
        screen.app.notify(f"Added to {path}, with the check {checks[0]}.")

    open_set = screen.state.open_set
    path = open_set.run.outline.data.path if open_set else ""
    usual = path if path.lower().endswith(".jsonl") else "cases.jsonl"
    screen.ask(SetFileChooser("Add the request to a set", usual), add)


async def _propose(screen: MainScreen, failed: Reply, options: Mapping[str, Any]) -> None:
    async def show(job: ShrinkJob) -> None:
        if isinstance(screen.app.screen, ShrinkScreen):
            await screen.app.pop_screen()
        screen.app.push_screen(ShrinkScreen(screen, job, None))

    form = ShrinkForm(screen.state, failed, {**options, "while": _without_code(options["while"])})
    await form.say_cost()
    screen.ask(form, show)


def _without_code(checks: Iterable[str]) -> list[str]:
    """Leave out the Python checks, since only the user's own words may name code to run."""
    return [each for each in checks if parse_check(each).kind != PYTHON]


def _result(screen: MainScreen) -> Shrink:
    shown = screen.app.screen
    assert isinstance(shown, ShrinkScreen)
    if shown.is_working:
        raise UsageError(shown.still_working)
    if not shown.record.is_shown:
        raise UsageError("No reply showed what was sought, so there is no result.")
    return shown.record


def _example(shrink: Shrink) -> Reply:
    if (reply := shrink.example) is None:
        raise UsageError("This file has no reply to the smallest request.")
    return reply
