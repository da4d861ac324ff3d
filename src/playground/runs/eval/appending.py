"""Adding a row to a file, in the form that its other rows have."""

import csv
import io
import json
import re
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from playground.core.errors import UsageError, reason
from playground.importers.data import DataFile
from playground.importers.data.columns import DataError, header_merit
from playground.importers.data.delimited import SAMPLED_LINES, find_dialect, read_records
from playground.importers.data.lines import encoding_of, read_lines
from playground.importers.data.reading import TABLE_ENDINGS
from playground.reports.exports.table import is_formula
from playground.runs.eval.templates import cell_text

_LINES_OF_JSON = (".jsonl", ".ndjson")


def check_appendable(path: Path) -> None:
    if path.suffix.lower() not in (*TABLE_ENDINGS, *_LINES_OF_JSON):
        raise UsageError("A row can be added to a CSV, TSV or JSONL file. Save the set as one.")


def append_row(data: DataFile, cells: Mapping[str, Any]) -> None:
    """Add a row at the end, and make the file if there is none. Nothing in it is rewritten."""
    check_appendable(path := Path(data.path))
    try:
        with path.expanduser().open("a+b", buffering=0) as file:
            file.seek(0)
            head = file.read(2**16)
            file.seek(max(0, file.seek(0, io.SEEK_END) - 4))
            tail, codec = file.read(), encoding_of(head, data.encoding).codec_info
            ending = "\r\n" if codec.encode("\r\n")[0] in head else "\n"
            if path.suffix.lower() in _LINES_OF_JSON:
                text = json.dumps(cells, ensure_ascii=False) + ending
            else:
                text = _table_lines(path, data.encoding, cells, ending)
            unended = tail and not tail.endswith(codec.encode("\n")[0])
            _write_whole(file, codec.encode(ending + text if unended else text)[0])
    except UnicodeEncodeError:
        raise UsageError(f"The encoding of {path} lacks a character of this row.") from None
    except (OSError, RuntimeError, DataError) as error:
        raise UsageError(f"Cannot add to {path}: {reason(error)}.") from None


def _write_whole(file: io.FileIO, row: bytes) -> None:
    """Add a row, or none of it: half of one, on a full disk, would spoil the file."""
    end = file.seek(0, io.SEEK_END)
    try:
        while row:
            row = row[file.write(row) :]
    except OSError:
        file.truncate(end)
        raise


def _table_lines(path: Path, encoding: str, cells: Mapping[str, Any], ending: str) -> str:
    texts = {name: cell_text(value) for name, value in cells.items()}
    if risky := next((name for name, text in texts.items() if _would_run(text)), None):
        raise UsageError(
            f'A spreadsheet would run the "{risky}" as a formula. Begin it in another way, or keep '
            "the set as JSONL."
        )
    with path.expanduser().open("rb") as file:
        sample = list(islice(read_lines(file, encoding), SAMPLED_LINES))
    wanted, output = [(name,) for name in cells], io.StringIO()
    if any(map(str.strip, sample)):
        dialect = find_dialect(sample, wanted)
        header = max(read_records(sample, dialect, False), key=lambda r: header_merit(r, wanted))
        separator, rows = dialect.separator, [[texts.get(name, "") for name in header.values]]
    else:
        separator, rows = (
            "," if path.suffix.lower() == ".csv" else "\t",
            [[*texts], [*texts.values()]],
        )
    for row in rows:
        # The writer quotes a cell for a line break only if its own line ending has that character.
        csv.writer(output, delimiter=separator).writerow(row)
        output.seek(output.tell() - 2)
        output.write(ending)
        output.truncate()
    return output.getvalue()


def _would_run(text: str) -> bool:
    return is_formula(text) and not re.fullmatch(r"[-+]?[\d.,]+", text)
