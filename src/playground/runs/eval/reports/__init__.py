"""A set's figures as text, tables, records and a page."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from playground.reports import formats
from playground.reports.formats import FORMATS as REPORTS  # moved
from playground.runs.eval.reports.records import SetReport
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.summary import Summary

__all__ = ["REPORTS"]  # temporary


def report_format(path: Path) -> str:  # temporary
    return formats.check_output(path, True)


def check_not_input(reports: Iterable[Path], data_path: str | None) -> None:  # temporary
    for path in reports:
        formats.check_output(path, True, data_path or "", "json")


def report(run: SetRun, summary: Summary, name: str) -> Iterator[str]:  # temporary
    return formats.render(SetReport(run, summary), name)


def write_report(run: SetRun, summary: Summary, name: str, path: Path, replace: bool) -> Path:
    return formats.write_report(SetReport(run, summary), path, replace, name)  # temporary
