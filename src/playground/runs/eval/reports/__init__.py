"""A run as a file. Each format is imported only when it is wanted, and is written in pieces."""

import pkgutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from playground.core.errors import UsageError
from playground.core.secrets import mask_keys
from playground.reports.exports import Format, format_of, write_file
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.summary import Summary

REPORTS = {
    "html": Format((".html", ".htm"), "page:write_page", "one page, down to the tokens"),
    "json": Format((".json",), "records:write_json", "the summary and every result"),
    "jsonl": Format((".jsonl", ".ndjson"), "records:write_jsonl", "a line for each result"),
    "csv": Format((".csv",), "records:write_csv", "a row for each result"),
}


def report_format(path: Path) -> str:
    if name := format_of(path, REPORTS):
        return name
    raise UsageError(f"The ending of {path} names no report. Use .html, .json, .jsonl or .csv.")


def check_not_input(reports: Iterable[Path], data_path: str | None) -> None:
    for path in reports:
        with suppress(OSError, RuntimeError):  # either may not be there
            if data_path and path.expanduser().samefile(Path(data_path).expanduser()):
                raise UsageError(f"{path} holds the set's rows. Give the report another name.")


def report(run: SetRun, summary: Summary, name: str) -> Iterator[str]:
    pieces: Iterator[str] = pkgutil.resolve_name(f"{__name__}.{REPORTS[name].writer}")(run, summary)
    return map(mask_keys, pieces)


def write_report(run: SetRun, summary: Summary, name: str, path: Path, replace: bool) -> Path:
    check_not_input([path], run.outline.data.path)
    return write_file(path, report(run, summary, name), replace)
