"""Commands that show a trace, take its steps to the panes, and let a stopped program go on."""

import asyncio
from contextlib import ExitStack, suppress
from functools import partial

from textual.app import SuspendNotSupported

from playground.core.conversation_tree import Turn
from playground.core.errors import UsageError
from playground.core.reply import Reply
from playground.runs import SavedRun
from playground.runs.calls.store import call_comparison
from playground.runs.trace.answers import as_released
from playground.runs.trace.steps import Step
from playground.runs.trace.summary import format_reply
from playground.server.tracing import Stop
from playground.tui.commands.calls import open_in_panes
from playground.tui.commands.history import browse
from playground.tui.commands.turns import selected_turn
from playground.tui.dialogs.chooser import Item, Menu
from playground.tui.open_trace import OpenTrace, Program
from playground.tui.screens.main import MainScreen
from playground.tui.trace.screen import TraceScreen

_NOT_STOPPED = "No program is stopped. playground trace --break CHECK -- COMMAND stops one."


def show(screen: MainScreen) -> None:
    if screen.state.trace is None:
        browse(screen, "trace", "Traces")
    elif isinstance(screen.app.screen, TraceScreen):
        screen.app.screen.sync()
    else:
        screen.app.push_screen(TraceScreen(screen, screen.state.trace))


async def open_saved(screen: MainScreen, run: SavedRun) -> None:
    if (shown := screen.state.trace) and shown.stops:
        raise UsageError("A program is stopped in this trace. Let it end before you open another.")
    screen.state.trace = OpenTrace(await asyncio.to_thread(run.load), run.number)
    show(screen)


def show_stop(screen: MainScreen) -> None:
    shown = _shown(screen)
    if stops := shown.stops:
        shown.choose(shown.trace.steps.index(stops[0].step))
    show(screen)


async def open_step(screen: MainScreen) -> None:
    await _open(screen, chosen_step(screen))
    await _leave_trace(screen)


async def why(screen: MainScreen) -> None:
    await open_step(screen)
    screen.call_after_refresh(screen.action_perform, "why")


async def edit(screen: MainScreen) -> None:
    stop = _stop(screen)
    _shown(screen).choose(_shown(screen).trace.steps.index(stop.step))
    await _open(screen, stop.step)
    await screen.action_perform("edit_reply")


async def release(screen: MainScreen) -> None:
    """Give the program the reply that the current pane shows."""
    shown = _shown(screen)
    if (stop := shown.stop_in(screen.state.workbench)) is None:
        key = screen.state.keymap.label("trace")
        raise UsageError(
            f"These panes do not hold the step that is stopped. Open it from the trace ({key})."
            if shown.stops
            else _NOT_STOPPED
        )
    await _go_on(screen, stop, False, selected_turn(screen).reply)


async def continue_program(screen: MainScreen) -> None:
    await _choose_and_go_on(screen, False)


async def next_step(screen: MainScreen) -> None:
    await _choose_and_go_on(screen, True)


def _shown(screen: MainScreen) -> OpenTrace:
    if screen.state.trace is None:
        raise UsageError(_NOT_STOPPED)
    return screen.state.trace


def chosen_step(screen: MainScreen) -> Step:
    if (step := _shown(screen).chosen) is None:
        raise UsageError("This trace has no steps.")
    return step


def _stop(screen: MainScreen) -> Stop:
    """Return the stop at the chosen step, or else the earliest."""
    shown = _shown(screen)
    if not shown.stops:
        raise UsageError("The program has ended." if shown.program else _NOT_STOPPED)
    return shown.stop_at(shown.chosen) or shown.stops[0]


async def _open(screen: MainScreen, step: Step) -> None:
    """Put a step in the first pane, unless it is there with whatever has been tried since."""
    shown = _shown(screen)
    if shown.step_in(screen.state.workbench) is step:
        return
    if step.reply.running:
        raise UsageError(f"Step {step.number} is still being written. Open it once it has ended.")
    own = await asyncio.to_thread(step.whole_reply)
    replies = [own, *filter(None, [shown.edits.get(step) if shown.stop_at(step) else None])]
    if step.withheld:
        replies.append(await asyncio.to_thread(step.whole_reply, step.withheld))
    shown.opened = own, step
    await open_in_panes(screen, call_comparison([*map(Turn.of, replies)]))


async def _leave_trace(screen: MainScreen) -> None:
    if isinstance(screen.app.screen, TraceScreen):
        await screen.app.pop_screen()


async def _choose_and_go_on(screen: MainScreen, stops_next: bool) -> None:
    """Release a held step. If the panes show other replies to it, ask which is meant."""
    shown, stop, workbench = _shown(screen), _stop(screen), screen.state.workbench
    meant = shown.edits.get(stop.step)
    in_view = [pane.reply for pane in workbench.panes if shown.stop_in(workbench) is stop]
    others = [
        reply
        for reply in dict.fromkeys(in_view)
        if reply and reply is not meant and not (reply.is_score or shown.is_original(reply))
    ]
    if not others:
        await _go_on(screen, stop, stops_next, meant)
        return
    remarks = {stop.step.reply: "as it came"} | {
        each: "edited" if each.is_edited else workbench.title_of(each.model)
        for each in filter(None, [meant, *others])
    }
    options = [(Item(format_reply(each), remark), each) for each, remark in remarks.items()]
    menu = Menu(f"Release which reply to step {stop.step.number}?", options, int(bool(meant)))
    screen.ask(menu, partial(_go_on, screen, stop, stops_next))


async def _go_on(screen: MainScreen, stop: Stop, stops_next: bool, reply: Reply | None) -> None:
    shown, step = _shown(screen), stop.step
    if not (shown.program and stop in shown.stops):
        raise UsageError("The program has ended.")
    is_own = reply is None or reply is step.reply or shown.is_original(reply)
    chosen = None if is_own or reply is None else await asyncio.to_thread(as_released, step, reply)
    tracer = shown.program.tracer
    tracer.release(stop, chosen)
    shown.opened = None
    if tracer.breakpoints:
        tracer.breakpoints.stops_next = stops_next
    if shown.stops:
        show_stop(screen)
    else:
        screen.run_worker(_run(screen, shown.program))


async def _run(screen: MainScreen, program: Program) -> None:
    app = screen.app
    with app.batch_update(), ExitStack() as suspension:  # nothing may be painted meanwhile
        with suppress(SuspendNotSupported):
            suspension.enter_context(app.suspend())
        await program.run()
    if program.exited.done():
        app.exit()
        return
    screen.sync()
    show_stop(screen)
    app.screen.refresh(layout=True)
