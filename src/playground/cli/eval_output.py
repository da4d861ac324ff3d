"""What `eval` prints: its progress on standard error, and its results on standard output."""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path

from playground.cli.export import print_pieces
from playground.cli.main import print_error
from playground.cli.views import ProgressLine, print_view
from playground.core.errors import UsageError
from playground.core.text import one_line, printable
from playground.reports.formats import render, write_report
from playground.reports.quantities import format_count
from playground.runs.eval.reports.records import SetReport
from playground.runs.eval.reports.tables import findings, summary_view
from playground.runs.eval.reports.text import format_activity, format_run
from playground.runs.eval.runner import SetRunner
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.summary import Summary


class EvalProgress(ProgressLine):
    every_s = 0.2

    def __init__(self, run: SetRun, runner: SetRunner) -> None:
        super().__init__()
        self._run, self._runner = run, runner
        self._problem = ""
        for notice in run.outline.notices:
            print_error(notice)
        self.write(f"{one_line(format_run(run))} · {format_count(len(run.variants), 'variant')}\n")

    def update(self) -> None:
        if (problem := self._runner.unsaved_because) != self._problem:
            self._problem = problem
            waits = f"{problem} The run waits, and goes on when it can save."
            self.write(f"playground: {one_line(waits if problem else 'Saving works again.')}\n")
        board = self._run.board
        done, total = board.answered + board.failed, board.states.size
        failed = f"{board.failed:,} failed" if board.failed else ""
        words = [f"{done:,} of {total:,}", failed, format_activity(self._runner)]
        self.show(done / total, " · ".join(filter(None, words)))


def write_reports(
    run: SetRun, summary: Summary, reports: Mapping[Path, str], arguments: argparse.Namespace
) -> bool:
    """Write each report, and return whether all were. Rows that would be lost are printed."""
    failed = 0
    for path, name in reports.items():
        try:
            write_report(SetReport(run, summary), path, arguments.force, name)
        except UsageError as error:
            print_error(str(error))
            failed += 1
    is_in_history = run.number and not run.store.unsaved
    if failed and is_in_history:
        print_error(f"The results are in history: playground export {run.number} -o FILE")
    elif failed and failed == len(reports) and arguments.format == "text":
        print_error("So that they are not lost, the results are printed as JSON lines.")
        print_pieces(render(SetReport(run, summary), "jsonl"))
    return not failed


def print_results(run: SetRun, summary: Summary, form: str) -> None:
    if form != "text":
        print_pieces(render(SetReport(run, summary), form))
    else:
        if not run.outline.task.judges:
            _print_answers(run)
        print_view(summary_view(run, summary))
    sys.stdout.flush()
    for finding in findings(run, summary):
        print_error(finding)
    if run.number and form == "text":
        print(f"To see its rows and tokens: playground --open {run.number}", file=sys.stderr)


def _print_answers(run: SetRun) -> None:
    for read in run.rows():
        for cell, result in read.results.items():
            if not result.error:
                name = f" · {run.variants[cell.variant].name}" if len(run.variants) > 1 else ""
                print(one_line(f"── {read.row} · {read.case.gist[:60]}{name} ──"))
                print(printable(result.answer), end="\n\n")
