"""The table of export formats, and the one way to check a report's path and write it.

Each kind of run describes itself as a `Report`, and each format writes any `Report`. To add a
format, write its function here and give it a row in `FORMATS`.
"""

import csv
import io
import json
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from playground.config.files import write_privately
from playground.core.errors import UsageError, reason, suggest
from playground.core.secrets import mask_keys
from playground.core.text import one_line, printable
from playground.reports.tables import Table

_PLAIN_WORDS = r"[^\W\d_](?:[^\W_]|[ ·,;?%()\"'-]|\.(?![^\W\d])|:(?= )|(?<=\w)/)*"
_PLAIN_FIGURE = r"[-+]?[\d.,%–· ]*"


class Heading(NamedTuple):
    level: int
    text: str
    number: int | None = None


class Passage(NamedTuple):
    """Text from a user or a model, which a format must show exactly as it is."""

    label: str
    text: str


Block: TypeAlias = Heading | Passage | Table | str | list[str]
"""A piece of a readable report. A string is a paragraph, and a list is a list of points."""


class Report(ABC):
    """A run, described in a form that every format can write. Its methods may read the disk."""

    title: str
    input_path: str = ""
    """The file that the run read, which no report may replace."""

    @property
    def formats(self) -> "Mapping[str, Format]":
        """The formats that it can be written in, if it has more than every kind of run does."""
        return FORMATS

    @abstractmethod
    def document(self) -> Iterable[str]:
        """Yield the pieces of the run's JSON, from which it can be opened again."""

    @abstractmethod
    def page(self) -> Iterable[str]:
        """Yield the pieces of the run's HTML page."""

    @abstractmethod
    def blocks(self) -> Iterable[Block]:
        """Yield the findings, tables and text that a reader sees under the title."""

    @abstractmethod
    def columns(self) -> Sequence[str]:
        """Return the names of the columns of `rows`."""

    @abstractmethod
    def records(self) -> Iterable[Mapping[str, Any]]:
        """Yield the run's smallest units, such as tokens or results, in JSON's own types."""

    def rows(self) -> Iterable[Mapping[str, Any]]:
        """Yield the records as rows of a spreadsheet, if those differ from `records`."""
        return self.records()


class Format(NamedTuple):
    endings: tuple[str, ...]
    summary: str
    write: Callable[[Any], Iterable[str]]
    """Takes the `Report`."""


class PathTakenError(UsageError):
    """A file is already where a report was to be written."""


def _jsonl(report: Report) -> Iterator[str]:
    return (json.dumps(record, ensure_ascii=False) + "\n" for record in report.records())


def _csv(report: Report) -> Iterator[str]:
    def line(values: Iterable[object]) -> str:
        csv.writer(text := io.StringIO()).writerow(map(_csv_cell, values))
        return text.getvalue()

    columns = report.columns()
    yield line(columns)
    yield from (line(map(row.get, columns)) for row in report.rows())


def _csv_cell(value: object) -> object:
    """Put a ' before text that a spreadsheet would run. Dropping one gives the text back."""
    if value is None or type(value) in (int, float):
        return value
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f"'{text}" if text.startswith("'") or is_formula(text) else text


def is_formula(text: str) -> bool:
    return text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))


def _markdown(report: Report) -> Iterator[str]:
    """Whatever a user or a model wrote is set as code, where nothing is markup."""
    yield f"# {_inline(report.title)}\n"
    yield from (f"\n{_markdown_block(block)}\n" for block in report.blocks() if block)


def _markdown_block(block: Block) -> str:
    match block:
        case Heading(level, text, number):
            return f"{'#' * level} {f'{number}. ' if number else ''}{_inline(text)}"
        case Passage(label, text):
            fence = _backticks(text, least=3)
            return f"{_inline(label)}:\n\n{fence}text\n{printable(text)}\n{fence}"
        case Table(title, header, rows, words):
            rule = ["---" if at in words else "---:" for at in range(len(header))]
            head, *body = ([*map(_table_cell, row)] for row in (header, *rows))
            lines = (f"| {' | '.join(row)} |" for row in (head, rule, *body))
            return (f"## {_inline(title)}\n\n" if title else "") + "\n".join(lines)
        case str():
            return _inline(block)
        case _:
            return "\n".join(f"- {_inline(line)}" for line in block)


def _table_cell(text: str) -> str:
    return text if re.fullmatch(_PLAIN_FIGURE, text) else _inline(text).replace("|", "\\|")


def _inline(text: str) -> str:
    """Return `text` bare if it is harmless, or else as code: even an address may become a link."""
    if re.fullmatch(_PLAIN_WORDS, text := one_line(text)):
        return text
    return f"{(ticks := _backticks(text, least=1))} {text} {ticks}"


def _backticks(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))


FORMATS = {
    "html": Format((".html", ".htm"), "one page, with colours and hover", lambda r: r.page()),
    "json": Format((".json",), "everything; can be opened again", lambda r: r.document()),
    "markdown": Format((".md", ".markdown"), "text and figures", _markdown),
    "csv": Format((".csv",), "a row for each token or result", _csv),
    "jsonl": Format((".jsonl", ".ndjson"), "a line for each token or result", _jsonl),
}
VERDICT_FORMATS = FORMATS | {
    "junit": Format((".xml",), "a test case for each result of a set", lambda r: r.junit())
}
"""The formats of a report that has verdicts, and so a `junit` method."""


def format_of(path: Path, formats: Mapping[str, Format] = FORMATS) -> str | None:
    """Return the format that a path's ending names, if it names one."""
    return next((name for name, f in formats.items() if path.suffix.lower() in f.endings), None)


def render(report: Report, name: str) -> Iterator[str]:
    """Yield a report's text in pieces, with any keys masked."""
    return map(mask_keys, _format(report, name).write(report))


def _format(report: Report, name: str) -> Format:
    if name not in report.formats:
        raise UsageError(f"This run has no {name} report. {suggest(name, report.formats)}")
    return report.formats[name]


def check_output(
    path: Path,
    replace: bool,
    input_path: str = "",
    name: str | None = None,
    formats: Mapping[str, Format] = FORMATS,
) -> str:
    """Return the format to write to `path`, or raise `UsageError` if it could not be written now.

    A command calls this before its work, so that a long run is not lost to a mistyped `-o`.
    """
    if not (name := name or format_of(path, formats)):
        endings = ", ".join(form.endings[0] for form in formats.values())
        raise UsageError(f"The ending of {path} names no report format. Use one of {endings}.")
    with suppress(OSError, RuntimeError):  # either file may not exist
        if input_path and path.expanduser().samefile(Path(input_path).expanduser()):
            raise UsageError(f"{path} holds the set's rows. Give the report another name.")
    check_writable(path, replace)
    return name


def write_report(report: Report, path: Path, replace: bool, name: str | None = None) -> Path:
    """Write a report in the format that `name` or else the path's ending gives. Return its path."""
    name = check_output(path, replace, report.input_path, name, report.formats)
    return write_file(path, render(report, name), replace)


def write_file(path: Path, pieces: Iterable[str], replace: bool) -> Path:
    check_writable(path, replace)
    path = path.expanduser().resolve()
    with _as_usage_error(path):
        write_privately(path, pieces)
    return path


def check_writable(path: Path, replace: bool) -> None:
    with _as_usage_error(path):
        path = path.expanduser().resolve()
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a file. Name one.")
        if path.exists() and not replace:
            raise PathTakenError(f"{path} is there already. --force replaces it.")
        # Only a write shows all that can be in the way: rights, a read-only mount, a full disk.
        folder = next(parent for parent in path.parents if parent.exists())
        with tempfile.TemporaryFile(dir=folder, buffering=0) as trial:
            trial.write(b"\n")
        for name in path.relative_to(folder).parts:  # which raises for one that is too long
            with suppress(FileNotFoundError):
                (folder / name).stat()


@contextmanager
def _as_usage_error(path: Path) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        raise UsageError(f"Cannot write {path}: {reason(error)}.") from None
