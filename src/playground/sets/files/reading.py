"""Opening a file of rows, in whichever format it is."""

import io
import os
import sys
from collections.abc import Generator, Iterator
from itertools import chain
from pathlib import Path

from playground.core.errors import reason
from playground.core.limits import LARGEST_DATA
from playground.core.prompt_set import DataFile
from playground.sets.files.columns import DataError, Row, Wanted
from playground.sets.files.delimited import read_delimited
from playground.sets.files.json_rows import read_json
from playground.sets.files.lines import read_lines

PIPE = "-"
TABLE_ENDINGS = (".csv", ".tsv", ".tab")
_ZIP = b"PK\x03\x04"
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or a locked Excel file",
    b"PAR1": "Parquet",
    b"\x1f\x8b": "compressed",
    b"%PDF": "a PDF",
}


def read_rows(data: DataFile, wanted: Wanted, notices: list[str]) -> Generator[Row, None, None]:
    """Yield a file's rows, or raise `DataError`. What reading passed over goes into `notices`."""
    try:
        is_pipe = data.path == PIPE
        source = os.dup(sys.stdin.fileno()) if is_pipe else Path(data.path).expanduser()
        with open(source, "rb") as file:  # noqa: PTH123
            yield from _read(file, data, wanted, notices)
    except (OSError, RuntimeError) as error:
        raise DataError(f"it cannot be read: {reason(error)}") from None


def _read(
    file: io.BufferedReader, data: DataFile, wanted: Wanted, notices: list[str]
) -> Iterator[Row]:
    if os.fstat(file.fileno()).st_size > LARGEST_DATA:
        raise DataError(f"it is over the limit of {LARGEST_DATA >> 20} MiB. Use less of it")
    start = file.peek(4)
    if start.startswith(_ZIP):
        from playground.sets.files.workbook import read_workbook

        return read_workbook(file, data.sheet, wanted, notices)
    if data.sheet:
        raise DataError("--sheet is for a workbook, and this is none")
    for mark, what in _OTHER_FORMATS.items():
        if start.startswith(mark):
            raise DataError(f"it is {what}. Save it as CSV, JSONL or xlsx")
    lines, head = read_lines(file, data.encoding), []
    for line in lines:
        head.append(line)
        if line.strip():
            break
    ending, first = Path(data.path).suffix.lower(), "".join(head).lstrip()
    named_json = ending in (".json", ".jsonl", ".ndjson")
    if first and (named_json or (first[0] in "[{" and ending not in TABLE_ENDINGS)):
        return read_json(chain(head, lines), wanted)
    return read_delimited(chain(head, lines), wanted, notices)
