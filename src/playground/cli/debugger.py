"""A traced program with breakpoints: it has the terminal while it runs, and the app at a stop."""

import asyncio
import importlib

from playground.cli.child import Child
from playground.cli.history import open_history
from playground.cli.main import print_error
from playground.cli.shared_terminal import SharedTerminal
from playground.client.model_client import ModelClient
from playground.config.loading import Config
from playground.core.comparison import PaneSetup
from playground.server.attaching import TraceSpec
from playground.server.names import ANY
from playground.server.tracing import Tracer


async def debug(
    tracer: Tracer, child: Child, terminal: SharedTerminal, spec: TraceSpec, config: Config
) -> None:
    """Return once the program has ended, or the user has quit the app."""

    changed = asyncio.Event()
    tracer.on_stop = changed.set
    child.exited.add_done_callback(lambda _: changed.set())

    async def run() -> None:
        terminal.give_to_command()
        try:
            while not (tracer.stops or child.exited.done()):
                changed.clear()
                await changed.wait()
        finally:
            await terminal.take_back()

    importing = asyncio.create_task(
        asyncio.to_thread(importlib.import_module, "playground.tui.app")
    )
    await run()
    await importing
    if child.exited.done():
        return

    from playground.session.recorder import Recorder
    from playground.session.workbench import Workbench
    from playground.tui.app import PlaygroundApp
    from playground.tui.errors import short_traceback
    from playground.tui.open_trace import OpenTrace, Program

    workbench = Workbench(ModelClient(tracer.client.registry))
    workbench.limiter.sequential = tracer.client.limiter.sequential
    named = [
        PaneSetup(m, label="" if label == ANY else label)
        for m, label in spec.models
        if m.name != ANY
    ]
    for pane in named or [PaneSetup(tracer.stops[0].step.reply.model)]:
        workbench.add(pane)
    app = PlaygroundApp(workbench, config)
    state = app.state
    state.trace = OpenTrace(tracer.trace, program=Program(tracer, run, child.exited))
    state.recorder = Recorder(workbench, open_history()) if tracer.saver else None
    state.startup.command, state.startup.takes_signals = ("traces:show_stop", []), False

    def leave_if_signalled(_: object) -> None:
        if child.was_signalled and app.is_running:
            app.exit()

    child.exited.add_done_callback(leave_if_signalled)
    await app.run_async()
    if app.crash:
        print_error(f"The interface crashed, which is a bug.\n{short_traceback(app.crash)}")
