"""Opening a data file with the reader that its ending or its given format names."""

import gzip
import io
import os
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeAlias

from playground.config.files import NotTextError, decode_lines
from playground.core.errors import UsageError, reason, suggest
from playground.core.extras import install_command, is_installed
from playground.core.limits import LARGEST_DATA, LARGEST_REQUEST
from playground.importers.data import DataFile
from playground.importers.data.columns import DataError, Row, TooManyRowsError, Wanted, first_line
from playground.importers.data.delimited import read_delimited
from playground.importers.data.json_rows import Values, as_row, read_json

PIPE = "-"
_CHUNK = 2**20
ZIP, PARQUET, GZIP = b"PK\x03\x04", b"PAR1\x15", b"\x1f\x8b"

_Parser: TypeAlias = Callable[[Iterator[str], Wanted, list[str]], Iterator[Row] | Values]
_Reader: TypeAlias = Callable[
    [io.BufferedReader, DataFile, Wanted, list[str], int | None], Iterator[Row]
]

TABLE_ENDINGS = (".csv", ".tsv", ".tab")
_TOO_LARGE = f"it is over the limit of {LARGEST_DATA >> 20} MiB. Use less of it"
_NO_SHEETS = "--sheet is for a workbook, and this file is not one"
_UNREADABLE = {"xls": "an old Excel file", "pdf": "a PDF"}


def read_rows(
    data: DataFile, wanted: Wanted, notices: list[str], most: int | None = None
) -> Generator[Row, None, None]:
    """Yield a file's rows, or raise `DataError`. Anything skipped is reported in `notices`.

    If there are more than `most` rows, `TooManyRowsError` is raised before the first one.
    """
    try:
        is_pipe = data.path == PIPE
        source = os.dup(sys.stdin.fileno()) if is_pipe else Path(data.path).expanduser()
        with open(source, "rb") as given, ExitStack() as stack:  # noqa: PTH123
            file = given
            if given.peek(2).startswith(GZIP):
                file = stack.enter_context(
                    _copy_of(partial(_unpacked, gzip.GzipFile(fileobj=given)))
                )
            elif most and not given.seekable():
                file = stack.enter_context(_copy_of(given.read))
            yield from _read(file, data, wanted, notices, most)
    except (OSError, RuntimeError) as error:
        raise DataError(f"it cannot be read: {reason(error)}") from None


def _unpacked(file: gzip.GzipFile, size: int) -> bytes:
    try:
        return file.read(size)
    except (OSError, EOFError, zlib.error):
        raise DataError("it is compressed, and damaged or cut short. Download it again") from None


def located(error: DataError, data: DataFile, line: int | None) -> str:
    """Return a sentence that names the file and the line at which rows cannot be used."""
    source = {PIPE: "standard input", "": "the data"}.get(data.path, data.path)
    has_lines = data.path and "parquet" not in (data.data_format or Path(data.path).suffix).lower()
    place = f", {'line' if has_lines else 'row'} {line}" if line else ""
    problem = str(error)
    return f"Cannot use {source}{place}: {problem}{'' if problem.endswith(('.', '?')) else '.'}"


@contextmanager
def _copy_of(read: Callable[[int], bytes]) -> Iterator[io.BufferedReader]:
    """Keep what a stream gives, to just past the limit on size, so that it can be read twice."""
    with ExitStack() as stack:
        with temporary_room():
            copy = stack.enter_context(tempfile.TemporaryFile(buffering=0))
            with open(copy.fileno(), "wb", closefd=False) as writer:
                while writer.tell() <= LARGEST_DATA and (chunk := read(_CHUNK)):
                    writer.write(chunk)
        copy.seek(0)
        yield io.BufferedReader(copy)


@contextmanager
def temporary_room() -> Iterator[None]:
    """Explain a failure to write the temporary file that holds the rows."""
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"The rows cannot be kept in {tempfile.tempdir or 'the temporary folder'} while they "
            f"are checked: {reason(error)}. Nothing was sent. Free some space there, or set "
            "TMPDIR to a folder that has some."
        ) from None


def format_of(data: DataFile) -> str:
    """Return the format that was given, or else the file's ending, without its dot."""
    ending = Path(data.path.lower().removesuffix(".gz")).suffix
    return (data.data_format or ending).lower().removeprefix(".")


def _read(
    file: io.BufferedReader, data: DataFile, wanted: Wanted, notices: list[str], most: int | None
) -> Iterator[Row]:
    if os.fstat(file.fileno()).st_size > LARGEST_DATA:
        raise DataError(_TOO_LARGE)
    if (name := format_of(data)) in _UNREADABLE:
        raise DataError(f"it is {_UNREADABLE[name]}. Save it as CSV, JSONL or xlsx")
    if data.data_format and name not in READERS:
        raise DataError(f'there is no data format "{name}". {suggest(name, [*READERS])}')
    return READERS.get(name, _read_unnamed)(file, data, wanted, notices, most)


def _read_workbook(
    file: io.BufferedReader, data: DataFile, wanted: Wanted, notices: list[str], most: int | None
) -> Iterator[Row]:
    from playground.importers.data.workbook import read_workbook  # openpyxl is slow to import

    return read_workbook(file, data.sheet, wanted, notices, most)


def _read_parquet(
    file: io.BufferedReader, data: DataFile, wanted: Wanted, notices: list[str], most: int | None
) -> Iterator[Row]:
    if data.sheet:
        raise DataError(_NO_SHEETS)
    if not is_installed("parquet"):
        raise DataError(f'Parquet needs the "parquet" extra. Run `{install_command("parquet")}`')
    from playground.importers.data.parquet import read_parquet

    return read_parquet(file, wanted, notices, most)


def _read_text(
    parse: _Parser,
    file: io.BufferedReader,
    data: DataFile,
    wanted: Wanted,
    notices: list[str],
    most: int | None,
) -> Iterator[Row]:
    if data.sheet:
        raise DataError(_NO_SHEETS)
    if most and _may_have_more_rows(file, most):
        start = file.tell()
        # Decoding closes its file, so the rows are counted in a second one.
        with open(file.fileno(), "rb", closefd=False) as again:
            again.seek(start)
            if next(islice(parse(read_lines(again, data.encoding), wanted, []), most, None), None):
                raise TooManyRowsError
        file.seek(0, io.SEEK_END)  # both files share one position, which this synchronises
        file.seek(start)
    rows = parse(read_lines(file, data.encoding), wanted, notices)
    return (row if isinstance(row, Row) else as_row(*row) for row in rows)


def _read_unnamed(
    file: io.BufferedReader, data: DataFile, wanted: Wanted, notices: list[str], most: int | None
) -> Iterator[Row]:
    """Read a pipe, or a file with an unknown ending, for which no format was given."""
    if file.peek(len(PARQUET)).startswith(PARQUET):
        return _read_parquet(file, data, wanted, notices, most)
    read = _read_workbook if file.peek(4).startswith(ZIP) else partial(_read_text, _json_or_table)
    return read(file, data, wanted, notices, most)


def _json_or_table(
    lines: Iterator[str], wanted: Wanted, notices: list[str]
) -> Iterator[Row] | Values:
    first, lines = first_line(lines)
    return (read_json if first.lstrip().startswith(("[", "{")) else read_delimited)(
        lines, wanted, notices
    )


def _may_have_more_rows(file: io.BufferedReader, most: int) -> bool:
    """Return whether a file has enough line breaks for over `most` rows, without decoding it."""
    start, marks = file.tell(), Counter[bytes]()
    size = os.fstat(file.fileno()).st_size  # a device has none, and may have no end
    while file.tell() < size and (chunk := file.read(_CHUNK)):
        marks.update({mark: chunk.count(mark) for mark in (b"\n", b"\r", b",")})
    file.seek(start)
    breaks = max(marks[b"\n"], marks[b"\r"])
    return (marks[b","] if breaks <= 1 else breaks) >= most  # one line may be a JSON list


def read_lines(file: io.BufferedReader, encoding: str) -> Iterator[str]:
    """Yield a file's lines within the limits on size. Only one is in memory at a time."""
    size = 0
    try:
        for number, line in enumerate(decode_lines(file, encoding, LARGEST_REQUEST + 1), 1):
            if len(line) > LARGEST_REQUEST:
                raise DataError(
                    f"this line is over the limit of {LARGEST_REQUEST >> 20} MiB", number
                )
            if (size := size + len(line)) > LARGEST_DATA:
                raise DataError(_TOO_LARGE)
            yield line.removeprefix("\ufeff")  # on any line, since files get joined
    except NotTextError as error:
        cure = "Save the file as UTF-8, or name its encoding, as in --encoding windows-1252"
        raise DataError(f"this is {error}. {cure} or utf-16le", error.line) from None


READERS: dict[str, _Reader] = {
    **dict.fromkeys(("csv", "tsv", "tab"), partial(_read_text, read_delimited)),
    **dict.fromkeys(("jsonl", "ndjson", "json"), partial(_read_text, read_json)),
    **dict.fromkeys(("xlsx", "xlsm"), _read_workbook),
    "parquet": _read_parquet,
}
"""The reader for each format, by the name that a file's ending or `--data-format` gives."""
