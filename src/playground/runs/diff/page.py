"""For callers that do not use `DiffReport`, `check_output` and `write_report` yet."""

from collections.abc import Iterable
from pathlib import Path

from playground.core.diff import Diff
from playground.reports.formats import check_output, render
from playground.runs.diff.views import DiffReport


def diff_format(name: None, path: Path) -> str:  # temporary
    return check_output(path, True)


def write_diff(diff: Diff, number: int | None, name: str) -> Iterable[str]:  # temporary
    return render(DiffReport(diff, number), name)
