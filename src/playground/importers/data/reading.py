"""Opening a file of rows, in whichever format it is."""

import io
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from pathlib import Path

from playground.core.errors import UsageError, reason
from playground.core.limits import LARGEST_DATA
from playground.importers.data import DataFile
from playground.importers.data.columns import DataError, Row, TooManyRowsError, Wanted
from playground.importers.data.delimited import read_delimited
from playground.importers.data.json_rows import json_values, read_json
from playground.importers.data.lines import read_lines

PIPE = "-"
TABLE_ENDINGS = (".csv", ".tsv", ".tab")
_CHUNK = 2**20
_ZIP = b"PK\x03\x04"
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or a locked Excel file",
    b"PAR1": "Parquet",
    b"\x1f\x8b": "compressed",
    b"%PDF": "a PDF",
}


def read_rows(
    data: DataFile, wanted: Wanted, notices: list[str], most: int | None = None
) -> Generator[Row, None, None]:
    """Yield a file's rows, or raise `DataError`. What reading passed over goes into `notices`.

    If there are over `most`, that is raised before the first.
    """
    try:
        is_pipe = data.path == PIPE
        source = os.dup(sys.stdin.fileno()) if is_pipe else Path(data.path).expanduser()
        with open(source, "rb") as given, ExitStack() as stack:  # noqa: PTH123
            file = given if given.seekable() or not most else stack.enter_context(_copy_of(given))
            yield from _read(file, data, wanted, notices, most)
    except (OSError, RuntimeError) as error:
        raise DataError(f"it cannot be read: {reason(error)}") from None


@contextmanager
def _copy_of(pipe: io.BufferedReader) -> Iterator[io.BufferedReader]:
    """Keep what a pipe gives, up to just past the limit on size, so that it can be read twice."""
    with ExitStack() as stack:
        with temporary_room():
            copy = stack.enter_context(tempfile.TemporaryFile(buffering=0))
            with open(copy.fileno(), "wb", closefd=False) as writer:
                while writer.tell() <= LARGEST_DATA and (chunk := pipe.read(_CHUNK)):
                    writer.write(chunk)
        copy.seek(0)
        yield io.BufferedReader(copy)


@contextmanager
def temporary_room() -> Iterator[None]:
    """Word a failure to write the temporary file that holds the rows."""
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"The rows cannot be kept in {tempfile.tempdir or 'the temporary folder'} while they "
            f"are checked: {reason(error)}. Nothing was sent. Free some space there, or set "
            "TMPDIR to a folder that has some."
        ) from None


def _read(
    file: io.BufferedReader, data: DataFile, wanted: Wanted, notices: list[str], most: int | None
) -> Iterator[Row]:
    if os.fstat(file.fileno()).st_size > LARGEST_DATA:
        raise DataError(f"it is over the limit of {LARGEST_DATA >> 20} MiB. Use less of it")
    start = file.peek(4)
    if start.startswith(_ZIP):
        from playground.importers.data.workbook import read_workbook

        return read_workbook(file, data.sheet, wanted, notices, most)
    if data.sheet:
        raise DataError("--sheet is for a workbook, and this is none")
    for mark, what in _OTHER_FORMATS.items():
        if start.startswith(mark):
            raise DataError(f"it is {what}. Save it as CSV, JSONL or xlsx")
    if most and _has_more_rows(file, data, wanted, most):
        raise TooManyRowsError
    lines, is_json = _text_of(file, data)
    return read_json(lines, wanted) if is_json else read_delimited(lines, wanted, notices)


def _text_of(file: io.BufferedReader, data: DataFile) -> tuple[Iterator[str], bool]:
    """Return a file's lines, and whether they are JSON."""
    lines, head = read_lines(file, data.encoding), []
    for line in lines:
        head.append(line)
        if line.strip():
            break
    ending, first = Path(data.path).suffix.lower(), "".join(head).lstrip()
    if first.startswith("```"):
        raise DataError("it begins with a Markdown fence. Remove the lines of backticks", len(head))
    named_json = ending in (".json", ".jsonl", ".ndjson")
    is_json = bool(first) and (named_json or (first[0] in "[{" and ending not in TABLE_ENDINGS))
    return chain(head, lines), is_json


def _has_more_rows(file: io.BufferedReader, data: DataFile, wanted: Wanted, most: int) -> bool:
    """Count the rows without checking them, unless the file's bytes show that there are few."""
    start, marks = file.tell(), Counter[bytes]()
    size = os.fstat(file.fileno()).st_size  # a device has none, and may have no end
    while file.tell() < size and (chunk := file.read(_CHUNK)):
        marks.update({mark: chunk.count(mark) for mark in (b"\n", b"\r", b",")})
    breaks = max(marks[b"\n"], marks[b"\r"])
    has_more = False
    if (marks[b","] if breaks <= 1 else breaks) >= most:  # one line may be a JSON list
        # A reader of text closes its file, so it is given another.
        with open(file.fileno(), "rb", closefd=False) as again:
            again.seek(start)
            lines, is_json = _text_of(again, data)
            rows = json_values(lines, wanted) if is_json else read_delimited(lines, wanted, [])
            has_more = next(islice(rows, most, None), None) is not None
        file.seek(0, io.SEEK_END)  # both share one position, which this finds again
    file.seek(start)
    return has_more
