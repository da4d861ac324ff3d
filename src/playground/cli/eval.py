"""`playground eval`: every row of a file under every variant, with no interface."""

import argparse
import asyncio
import math
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from playground.cli.eval_options import build_parser, parse
from playground.cli.eval_output import EvalProgress, print_results, write_reports
from playground.cli.gc_tuning import collect_rarely
from playground.cli.headless import on_interrupt
from playground.cli.history import saved_history
from playground.cli.main import FAILED, INTERRUPTED, TOO_LOW, print_error
from playground.cli.options import (
    build_registry,
    named_panes,
    option_reader,
    plain_options,
)
from playground.client.model_client import ModelClient
from playground.config.loading import Config, load_config
from playground.core.comparison import Lineup
from playground.core.errors import UsageError
from playground.core.shell import command_line
from playground.core.text import one_line
from playground.importers.data import DataFile
from playground.reports.formats import check_output
from playground.reports.quantities import format_count
from playground.runs.eval.cases import check_jobs, check_threshold, task_for
from playground.runs.eval.preflight import check_unchanged, start_run
from playground.runs.eval.reports.text import format_shortfall
from playground.runs.eval.runner import SetRunner, format_halt
from playground.runs.eval.scoreboard import State
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.spool import Spool
from playground.runs.eval.summary import summarise
from playground.runs.options import base_lineup, with_options

__all__ = ["build_parser", "main"]


def main(argv: Sequence[str]) -> int:
    parser = build_parser()
    arguments = parse(parser, list(argv))
    resumes = arguments.resume is not None
    if not (resumes or arguments.model or arguments.lineup is not None):
        parser.error("Name a model with -m, such as -m demo:trigram")
    if not (resumes or arguments.path):
        parser.error("Name the file of rows, before any --choice")
    if resumes and arguments.no_history:
        parser.error("--resume adds to a run in history, so leave out --no-history")
    check_jobs(arguments.jobs)
    reports = {p: check_output(p, arguments.force, arguments.path or "") for p in arguments.output}

    config = load_config(arguments.config)
    saves = config.history and not arguments.no_history
    with ExitStack() as stack, asyncio.Runner() as loop:
        earlier = arguments.resume if resumes else arguments.baseline
        old = None if earlier is None else stack.enter_context(closing(SetRun.open(earlier)))
        client, lineup = _line_up(arguments, config, old if resumes else None)
        try:
            options = plain_options(arguments)
            task = task_for(lineup, options, old.outline.task if old and resumes else None)
            data = with_options(old.outline.data if old and resumes else DataFile(), options)
            check_threshold(arguments.fail_under, task)
            if old and resumes:
                for path in reports:
                    check_output(path, arguments.force, old.outline.data.path)
                check_unchanged(run := old, lineup, task, data)
            else:
                spool = Spool(task, lineup, data)
                if saves:
                    _wait_for_history()
                run = loop.run(start_run(client, lineup, spool, saves, old, arguments.fail_under))
                stack.callback(run.close)
            finished = loop.run(_send(run, client, arguments.jobs))
        finally:
            loop.run(client.aclose())
        loop.close()  # which gives Ctrl+C back, for while the reports are written

        summary = summarise(run)
        has_results = run.board.answered or (finished and run.board.failed)
        written = write_reports(run, summary, reports if has_results else {}, arguments)
        print_results(run, summary, arguments.format)
        under = summary.under(threshold := run.threshold(arguments.fail_under))
        if run.board.answered < run.board.states.size or run.store.unsaved:
            _say_how_to_resume(run, arguments.output)
            return FAILED if finished else INTERRUPTED
        if not written:
            return FAILED
    for variant in under:
        print_error(format_shortfall(variant, threshold or 0))
    return TOO_LOW if under else FAILED if summary.lacks_an_accuracy else 0


def _line_up(
    arguments: argparse.Namespace, config: Config, resumed: SetRun | None
) -> tuple[ModelClient, Lineup]:
    """Return the variants that the options name. A resumed run supplies what they leave out."""
    client = ModelClient(build_registry(config))
    panes = named_panes(arguments, client.registry)
    if resumed and arguments.sweep and not panes and arguments.lineup is None:
        raise UsageError("Leave out --sweep, or give the run's models with -m too.")
    base = base_lineup(config, arguments.lineup, panes, resumed.lineup if resumed else None)
    lineup = option_reader(arguments, config, for_set=True).lineup(base)
    client.limiter.sequential = lineup.sequential
    return client, lineup


def _wait_for_history() -> None:
    """Wait here for any lock on history, where that can be said and Ctrl+C is heard."""
    with saved_history() as history:
        history.database.patience_s = math.inf
        with history.database.transaction(write=True):
            pass


async def _send(run: SetRun, client: ModelClient, jobs: int | None) -> bool:
    """Send what the run lacks, and return False if the user stopped it."""
    runner = SetRunner(run, client, jobs)
    collect_rarely()
    sending = asyncio.create_task(runner.run())
    on_interrupt(lambda: sending.cancelling() or sending.cancel())
    with closing(EvalProgress(run, runner)) as progress:
        while not sending.done():
            progress.update()
            await asyncio.wait([sending], timeout=progress.every_s)
    with suppress(asyncio.CancelledError):
        await sending
    for halt in runner.halts:
        print_error(format_halt(halt))
    return not sending.cancelled()


def _say_how_to_resume(run: SetRun, reports: Sequence[Path]) -> None:
    if run.number:
        lacking = run.board.states.size - run.board.answered
        if unsaved := sum(run.board.states[cell] > State.FAILED for cell in run.store.unsaved):
            print_error(f"History could not take {format_count(int(unsaved), 'answer')} of these.")
        words = ["playground", "eval", "--resume", str(run.number)]
        words += ["--force"] if any(path.expanduser().exists() for path in reports) else []
        command = command_line([*words, *(word for path in reports for word in ("-o", str(path)))])
        hint = f"To send the {lacking + unsaved:,} that it lacks: {one_line(command)}"
        with suppress(OSError):  # the terminal may have gone
            print(hint, file=sys.stderr)
