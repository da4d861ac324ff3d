"""What `eval` prints: its progress on standard error, and its results on standard output."""

import shutil
import sys
import time
from contextlib import suppress

from rich.console import Console

from playground.cli.export import print_pieces
from playground.cli.main import print_error
from playground.core.text import one_line, printable
from playground.sets.reports import report
from playground.sets.reports.tables import findings
from playground.sets.reports.terminal import summary_view
from playground.sets.reports.words import activity_words, count_words, run_words
from playground.sets.runner import SetRunner
from playground.sets.set_run import SetRun
from playground.sets.summary import Summary

_CLEAR_LINE = "\r\x1b[K"
_BAR_CELLS = 20
_LOGGED_EVERY_S = 10
_WIDTH_IN_A_PIPE = 160


class EvalProgress:
    """One line that is redrawn on a terminal, or a new line now and then in a log."""

    every_s = 0.2

    def __init__(self, run: SetRun, runner: SetRunner) -> None:
        self._run, self._runner = run, runner
        self._terminal = sys.stderr.isatty()
        self._logged_at = time.monotonic()
        for notice in run.outline.notices:
            print_error(notice)
        self._write(f"{one_line(run_words(run))} · {count_words(len(run.variants), 'variant')}\n")

    def show(self) -> None:
        board = self._run.board
        done, total = board.answered + board.failed, board.states.size
        failed = f"{board.failed:,} failed" if board.failed else ""
        words = [f"{done:,} of {total:,}", failed, activity_words(self._runner)]
        line = one_line(" · ".join(filter(None, words)))
        if self._terminal:
            bar = ("━" * (_BAR_CELLS * done // total)).ljust(_BAR_CELLS, "─")
            self._write(_CLEAR_LINE + f"{bar} {line}"[: shutil.get_terminal_size().columns - 1])
        elif time.monotonic() - self._logged_at >= _LOGGED_EVERY_S:
            self._logged_at = time.monotonic()
            self._write(f"{line}\n")

    def close(self) -> None:
        if self._terminal:
            self._write(_CLEAR_LINE)

    def _write(self, text: str) -> None:
        with suppress(OSError):  # the run matters more than its progress
            print(text, end="", file=sys.stderr, flush=True)


def print_results(run: SetRun, summary: Summary, form: str) -> None:
    if form != "text":
        print_pieces(report(run, summary, form))
    else:
        if not run.outline.task.judges:
            _print_answers(run)
        console = Console(width=None if sys.stdout.isatty() else _WIDTH_IN_A_PIPE)
        with console.capture() as captured:  # Rich would exit by itself on a closed pipe
            console.print(summary_view(run, summary))
        print("\n".join(line.rstrip() for line in captured.get().splitlines()))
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
