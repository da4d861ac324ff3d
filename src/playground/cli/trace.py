"""`playground trace`: run a program, keep its calls as steps, and stop or replay them."""

import asyncio
import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from playground.cli.gc_tuning import collect_rarely
from playground.cli.history import open_history
from playground.cli.main import FAILED, INTERRUPTED, print_error
from playground.cli.options import (
    add_model_options,
    add_name_option,
    build_registry,
    named_panes,
    saves_history,
)
from playground.cli.parser import Flags, Parser
from playground.cli.views import ProgressLine
from playground.config.loading import Config, load_config
from playground.core.errors import ModelError, UsageError
from playground.core.request import ModelRef
from playground.core.shell import command_line
from playground.core.text import excerpt, well_formed

if TYPE_CHECKING:
    from playground.server.attaching import TraceSpec
    from playground.server.tracing import Tracer

NOT_RECORDED = 3
_MOST_MISSES, _MOST_FINDINGS, _LONGEST_TITLE = 3, 5, 200


def build_parser() -> Parser:
    parser = Parser(
        prog="playground trace",
        usage="playground trace [-m MODEL]... [OPTIONS] -- COMMAND...",
        description="Run a program that uses OpenAI's or Anthropic's API, and keep its calls as "
        "the\nsteps of one trace. A single model answers to every name that the program asks "
        "for;\n-m 'openai:*' passes the names on.",
        epilog="examples:\n"
        "  playground trace -m 'openai:*' --break calls:issue_refund -- python agent.py\n"
        "  playground trace -m 'openai:*' --record run.json -- python agent.py\n"
        "  playground trace --replay run.json -- python agent.py\n\n"
        "exit status: the command's; 3 a replay met a request that was not recorded,\n"
        "1 a model is unusable, 2 bad usage or config",
    )
    add = parser.add_argument
    add("--break", action="append", default=[], type=well_formed, metavar="CHECK|STEP",
        help="hold back a reply that passes this check, or this step; repeatable")  # fmt: skip
    add("--judge", metavar="MODEL", help="answers the questions of judge: checks")
    add("--record", type=Path, metavar="FILE", help="write the requests and replies to this file")
    add("--replay", metavar="FILE|ID", help="answer from a recording or a trace, with no model")
    add("--live-from", type=int, metavar="STEP", help="replay up to this step, then ask the models")
    add("--ignore", action="append", default=[], type=well_formed, metavar="PATTERN",
        help="what a replay does not compare: a regex, dates or uuids; repeatable")  # fmt: skip
    add_model_options(parser)
    add_name_option(parser, "the trace")
    return parser


def main(argv: Sequence[str]) -> int:
    flags, command = _read_arguments(argv)

    from playground.checks.judge import Judge
    from playground.runs.trace.breakpoints import Breakpoints
    from playground.runs.trace.saver import TraceSaver
    from playground.server.attaching import TraceSpec, make_tracer
    from playground.wire.served import ServedModel

    config = load_config(flags["config"])
    registry, saves = build_registry(config, flags["keep_loaded"]), saves_history(flags, config)
    spec = TraceSpec(
        excerpt(well_formed(command_line(command)), _LONGEST_TITLE),
        [ServedModel(pane.model, pane.label) for pane in named_panes(flags, registry)],
        flags["name"] or "",
        flags["record"],
        flags["replay"],
        flags["live_from"],
        flags["ignore"],
    )
    tracer = make_tracer(spec, registry)
    tracer.client.limiter.sequential = flags["sequential"]
    judge = None if flags["judge"] is None else registry.resolve(flags["judge"])
    if flags["break"]:
        tracer.breakpoints = Breakpoints(
            flags["break"], Judge(tracer.client, judge) if judge else None
        )
    if saves:
        tracer.saver = TraceSaver(tracer.trace, open_history().database, print_error)
    try:
        status, is_interrupted = asyncio.run(_trace(tracer, spec, command, config, judge))
    except ModelError as error:
        print_error(error.message)
        return FAILED
    if status is None:
        return INTERRUPTED
    is_recorded = _report(tracer, spec, is_interrupted)
    return NOT_RECORDED if tracer.misses else status or (0 if is_recorded else FAILED)


def _read_arguments(argv: Sequence[str]) -> tuple[Flags, list[str]]:
    parser, end = build_parser(), argv.index("--") if "--" in argv else len(argv)
    known, extra = parser.parse_known_args(argv[:end])
    flags, command = vars(known), [*argv[end + 1 :]]
    if not (command or (extra and extra[0].startswith("-"))):
        parser.error(
            "Put the command last, after --, as in: playground trace -m MODEL -- python agent.py"
        )
    if extra:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    if flags["break"] and sys.platform == "win32":
        raise UsageError("--break needs a pseudo-terminal, which Windows lacks. Run it under WSL.")
    if (program := shutil.which(command[0])) is None:
        raise UsageError(
            f'There is no program "{command[0]}" that can be run. Check its name and rights.'
        )
    return flags, [program, *command[1:]] if sys.platform == "win32" else command


async def _trace(
    tracer: "Tracer", spec: "TraceSpec", command: list[str], config: Config, judge: ModelRef | None
) -> tuple[int | None, bool]:
    """Return the command's exit status, or None if it never began, and whether it was cut short."""
    from playground.cli.child import Child
    from playground.cli.headless import on_interrupt, until_interrupted
    from playground.server.attaching import environment

    async def prepare() -> None:
        with closing(ProgressLine()) as progress:
            await tracer.prepare(progress.show_loading)
            if judge:
                await tracer.client.prepare(judge, progress.show_loading)

    child, terminal = Child(), None
    with ExitStack() as stack:
        try:
            if tracer.breakpoints:
                from playground.cli.shared_terminal import SharedTerminal

                terminal = stack.enter_context(closing(SharedTerminal()))
            await child.watch()
            if (preparing := await until_interrupted(prepare())).cancelled():
                return None, True
            preparing.result()
            collect_rarely()
            tracer.start()
            options = terminal.options() if terminal else {}
            await child.start(command, environment(tracer, os.environ), **options)
            if terminal:
                from playground.cli.debugger import debug

                await debug(tracer, child, terminal, spec, config)
            else:
                await child.exited
        finally:
            is_interrupted = child.was_signalled or not child.exited.done()
            await child.aclose()
            stack.close()
            on_interrupt(tracer.stop_waiting)
            tracer.trace.exit_status = child.exited.result() if child.exited.done() else None
            await tracer.aclose()
            await tracer.client.aclose()
    return tracer.trace.exit_status, is_interrupted


def _report(tracer: "Tracer", spec: "TraceSpec", is_interrupted: bool) -> bool:
    """Say what the run came to. Return False if a recording was asked for and is not there."""
    from playground.runs.trace.summary import findings, format_headline
    from playground.server.attaching import NO_CALLS, conclude

    trace, is_recorded = tracer.trace, True
    if not (trace.steps or trace.counts):
        print_error(NO_CALLS)
    lines = [*islice(found := findings(trace), _MOST_FINDINGS), *tracer.misses[:_MOST_MISSES]]
    if more := sum(1 for _ in found) + len(tracer.misses[_MOST_MISSES:]):
        lines.append(f"The trace has {more:,} more like these.")
    if tracer.breakpoints and trace.steps and not is_interrupted:
        lines += tracer.breakpoints.unmet(trace)
    try:
        lines += conclude(tracer, spec, is_interrupted or bool(trace.exit_status))
    except UsageError as error:
        lines.append(str(error))
        is_recorded = False
    if trace.steps:
        number = tracer.saver.number if tracer.saver else None
        where = f" To see them: playground --open {number}" if number else ""
        lines.append(f"{format_headline(trace)}.{where}")
    for line in lines:
        print_error(line)
    return is_recorded
