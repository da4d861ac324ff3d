"""What `eval` prints: its progress on standard error, and its results on standard output."""

import sys

from playground.cli.export import print_pieces
from playground.cli.main import print_error
from playground.cli.views import ProgressLine, print_view
from playground.core.text import one_line, printable
from playground.formatting.words import count_words
from playground.sets.reports import report
from playground.sets.reports.tables import findings, summary_view
from playground.sets.reports.words import activity_words, run_words
from playground.sets.runner import SetRunner
from playground.sets.set_run import SetRun
from playground.sets.summary import Summary


class EvalProgress(ProgressLine):
    every_s = 0.2

    def __init__(self, run: SetRun, runner: SetRunner) -> None:
        super().__init__()
        self._run, self._runner = run, runner
        for notice in run.outline.notices:
            print_error(notice)
        self.write(f"{one_line(run_words(run))} · {count_words(len(run.variants), 'variant')}\n")

    def update(self) -> None:
        board = self._run.board
        done, total = board.answered + board.failed, board.states.size
        failed = f"{board.failed:,} failed" if board.failed else ""
        words = [f"{done:,} of {total:,}", failed, activity_words(self._runner)]
        self.show(done / total, " · ".join(filter(None, words)))


def print_results(run: SetRun, summary: Summary, form: str) -> None:
    if form != "text":
        print_pieces(report(run, summary, form))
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
