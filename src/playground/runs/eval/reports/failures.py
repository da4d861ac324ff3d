"""What fails a set: its wrong rows, the rows that broke, and the thresholds that it misses."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from playground.core.text import excerpt
from playground.reports.quantities import format_count
from playground.reports.tables import Table
from playground.runs.eval.reports.text import (
    format_cell,
    format_shortfall,
    format_why,
    with_agreement,
)
from playground.runs.eval.scoreboard import State
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.summary import Summary

# A pull request's comment can have only 65,536 characters.
_MOST_BROKEN, _MOST_WRONG = 50, 20
_LONGEST_TEXT, _LONGEST_WHY = 80, 200
_REWORDED = (
    "Some of the baseline's right rows are gone, so a new row that is not right may be one of "
    "them, reworded. Give the rows an id column, and write the baseline again."
)


def shortfalls(run: SetRun, summary: Summary) -> Iterator[str]:
    """Yield a sentence for each threshold that a variant is not sure to meet."""
    outline = run.outline
    for variant in summary.under(outline.fail_under):
        yield with_agreement(format_shortfall(variant, outline.fail_under or 0), summary) + "."
    for variant in summary.variants if outline.fail_on_regression else ():
        if (changes := variant.changes) and (changes.broke or changes.may_have_broken):
            counts = {
                "broke": changes.broke,
                "may have broken": changes.may_have_broken,
            }
            what = ", and ".join(
                f"{format_count(n, 'row')} {verb}" for verb, n in counts.items() if n
            )
            yield (
                with_agreement(f"{variant.label}: {what} since {run.baseline_name}", summary) + "."
            )
    if outline.fail_on_regression and (run.regressed() & _is_new(run)).any():
        yield _REWORDED


def _is_new(run: SetRun) -> NDArray[np.bool_] | bool:
    return run.before is not None and np.isnan(run.before[..., 0])


def broken_rows(run: SetRun) -> Table:
    """Return the first rows that broke since the baseline, or may have. It reads the disk."""
    return _rows(run, f"Rows that broke since {run.baseline_name}", run.regressed(), _MOST_BROKEN)


def wrong_rows(run: SetRun) -> Table:
    """Return the first wrong rows that are not among the `broken_rows`. It reads the disk."""
    regressed = run.regressed()
    wrong = (run.board.states == State.WRONG).any(axis=2) & ~regressed
    return _rows(run, "Other wrong rows" if regressed.any() else "Wrong rows", wrong, _MOST_WRONG)


def format_regressions(run: SetRun) -> Iterator[str]:
    table = broken_rows(run)
    if table.rows:
        yield f"{table.title}:"
    for cells in table.rows:
        yield " · ".join(f"{name} {cell}" for name, cell in zip(table.header, cells, strict=True))


def _rows(run: SetRun, title: str, chosen: NDArray[np.bool_], most: int) -> Table:
    rows, places = [], np.argwhere(chosen)
    for row, variant in places[:most].tolist():
        read = run.read_row(row)
        results = read.repeats(variant, run.outline.task.repeat)
        texts = (excerpt(text, _LONGEST_TEXT) for text in (read.case.gist, format_cell(results)[1]))
        why = excerpt(format_why(read.case, results), _LONGEST_WHY)
        rows.append([str(row), str(read.case.line), str(variant + 1), *texts, why])
    title += f", the first {most} of {len(places):,}" if len(places) > most else ""
    return Table(title, ["row", "line", "variant", "prompt", "answer", "why"], rows, (3, 4, 5))
