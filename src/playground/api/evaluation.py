"""The outcome of `Client.eval`, as Python callers see it."""

import os
import threading
import warnings
import weakref
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from rich.jupyter import JupyterMixin

from playground.core.text import printable
from playground.reports.formats import write_report
from playground.reports.public_reply import Reply
from playground.runs.eval.job import SetJob
from playground.runs.eval.packing import Kept
from playground.runs.eval.record import Cell
from playground.runs.eval.reports.failures import shortfalls
from playground.runs.eval.reports.records import SetReport, result_records, summary_record
from playground.runs.eval.reports.text import format_range, format_tracebacks, with_agreement
from playground.runs.eval.runner import format_halt
from playground.runs.eval.summary import VariantSummary

if TYPE_CHECKING:
    from rich.console import Group


class Evaluation(JupyterMixin):
    """A prompt set that has been run. Its rows stay on disk until they are asked for."""

    def __init__(self, job: SetJob) -> None:
        self._run, self._summary = job.set_run, job.summary
        self._using = threading.Lock()
        weakref.finalize(self, job.close)

    @property
    def id(self) -> int | None:
        """Its place in history, if it was saved there."""
        return self._run.number

    @property
    def variants(self) -> list[SimpleNamespace]:
        """The figures of each variant, with the JSON's fields as attributes."""
        return self._listed("variants")

    @property
    def comparisons(self) -> list[SimpleNamespace]:
        """The paired test of each two variants, with the JSON's fields as attributes."""
        return self._listed("comparisons")

    @property
    def judge(self) -> SimpleNamespace | None:
        """The judge and its agreement with the labels, with the JSON's fields as attributes."""
        judge = summary_record(self._run, self._summary)["judge"]
        return SimpleNamespace(**judge) if judge else None

    @property
    def rows(self) -> list[SimpleNamespace]:
        """A result for each row, variant and repeat, with the JSON's fields as attributes."""
        return [SimpleNamespace(**record) for record in self.records()]

    @property
    def passed(self) -> bool:
        """Whether every request was answered, and every variant is sure to meet the thresholds."""
        board, summary = self._run.board, self._summary
        falls_short = summary.lacks_an_accuracy or any(shortfalls(self._run, summary))
        return board.answered == board.states.size and not falls_short

    @property
    def stopped(self) -> list[str]:
        """Why any variant was given up, or the run was stopped. Its other rows were not sent."""
        return [format_halt(halt) for halt in self._run.halts]

    def records(self) -> Iterator[dict[str, Any]]:
        """Yield the JSON's rows, holding only a few in memory at a time."""
        records = result_records(self._run)
        while True:
            with self._using:
                if (record := next(records, None)) is None:
                    return
            yield record

    def replies(self, row: int, variant: int = 0, repeat: int = 0) -> list[Reply]:
        """Return a cell's reply with its tokens, or the score of each of its choices."""
        return [*map(Reply, self._kept(Cell(row, variant, repeat)).replies)]

    def judge_replies(self, row: int, variant: int = 0, repeat: int = 0) -> list[Reply]:
        """Return what the judge answered about a cell, with its tokens."""
        return [*map(Reply, self._kept(Cell(row, variant, repeat)).judge_replies)]

    def to_dict(self) -> dict[str, Any]:
        """Return what `playground eval --format json` prints, without its `record`."""
        return summary_record(self._run, self._summary) | {"rows": list(self.records())}

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write a report, in place of any file there. The path's ending chooses the format."""
        with self._using:
            write_report(SetReport(self._run, self._summary), Path(path), True)

    def __repr__(self) -> str:
        figures = with_agreement("; ".join(map(_figures, self._summary.variants)), self._summary)
        said = ". ".join([figures, *self.stopped])
        return f"<Evaluation of {self._run.outline.rows:,} rows. {said}>"

    def __rich__(self) -> "Group":
        from rich.console import Group
        from rich.text import Text

        from playground.runs.eval.reports.tables import findings, summary_view

        notes = [*findings(self._run, self._summary), *self.stopped]
        return Group(summary_view(self._run, self._summary), *map(Text, map(printable, notes)))

    def _kept(self, cell: Cell) -> Kept:
        shape = self._run.board.states.shape
        if not all(0 <= place < size for place, size in zip(cell, shape, strict=True)):
            raise IndexError("There are {} rows, {} variants and {} repeats.".format(*shape))
        with self._using:
            (case,) = self._run.store.cases(range(cell.row, cell.row + 1))
            return self._run.kept(cell, case)

    def _listed(self, field: str) -> list[SimpleNamespace]:
        return [SimpleNamespace(**each) for each in summary_record(self._run, self._summary)[field]]


def set_run_of(given: object) -> object:
    """Return the run of an `Evaluation` that is to be reused or compared with, or else `given`."""
    return given._run if isinstance(given, Evaluation) else given


def warn_of_tracebacks(evaluation: Evaluation) -> Evaluation:
    for finding in format_tracebacks(evaluation._run):
        warnings.warn(finding, RuntimeWarning, stacklevel=3)
    return evaluation


def _figures(variant: VariantSummary) -> str:
    allowed = f" ({format_range(variant)} with unjudged rows)" if variant.is_open else ""
    no_verdict = f", {variant.no_verdict} with no verdict" if variant.no_verdict else ""
    return f"{variant.label}: {variant.accuracy}{allowed}, {variant.failed} failed{no_verdict}"
