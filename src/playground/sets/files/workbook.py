"""An Excel workbook, whose cells are read as the text that they show."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

import openpyxl

from playground.core.errors import suggest
from playground.core.limits import LARGEST_DATA
from playground.sets.files.cell_formats import shown
from playground.sets.files.columns import (
    LOOK_AHEAD,
    DataError,
    Record,
    Row,
    Wanted,
    lacking,
    with_header,
)


def read_workbook(
    file: io.BufferedReader, name: str, wanted: Wanted, notices: list[str]
) -> Iterator[Row]:
    """Yield the rows of the sheet with this name, or else of the one with the wanted columns."""
    try:
        source = file if file.seekable() else io.BytesIO(file.read(LARGEST_DATA))
        if sum(entry.file_size for entry in zipfile.ZipFile(source).infolist()) > LARGEST_DATA:
            raise DataError(f"unpacked, it is over the limit of {LARGEST_DATA >> 20} MiB")
        values, formulas = (_load(source, data_only) for data_only in (True, False))
        sheet = _choose_sheet(values.worksheets, name, wanted)
        if len(values.worksheets) > 1 and not name:
            notices.append(f'The rows are those of the sheet "{sheet.title}".')
        yield from with_header(_records(sheet, formulas[sheet.title]), wanted, notices)
    except DataError:
        raise
    except Exception as error:  # a damaged workbook fails in the ways of zip, XML and openpyxl
        raise DataError(f"it is no workbook that can be read ({error}). Save it as xlsx") from None


def _load(source: Any, data_only: bool) -> Any:
    with warnings.catch_warnings(action="ignore"):  # they are about styles and drawings
        workbook = openpyxl.load_workbook(source, read_only=True, data_only=data_only)
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # which some programs write wrong, and rows would be lost
    return workbook


def _choose_sheet(sheets: list[Any], name: str, wanted: Wanted) -> Any:
    if name:
        for sheet in sheets:
            if sheet.title.strip().casefold() == name.strip().casefold():
                return sheet
        raise DataError(f'it has no sheet "{name}". {suggest(name, [s.title for s in sheets])}')
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    fitting = [sheet for sheet in visible if _has_columns(sheet, wanted)]
    if len(fitting) > 1:
        titles = ", ".join(f'"{sheet.title}"' for sheet in fitting)
        raise DataError(f"the sheets {titles} all have these columns. Choose one with --sheet")
    return (fitting or visible)[0]


def _has_columns(sheet: Any, wanted: Wanted) -> bool:
    rows = ([*map(shown, cells)] for cells in sheet.iter_rows())
    return any(not lacking(wanted, row) for row in islice(filter(any, rows), LOOK_AHEAD))


def _records(sheet: Any, with_formulas: Any) -> Iterator[Record]:
    formulas, formulas_read, width = with_formulas.iter_rows(), 0, 0
    for line, cells in enumerate(sheet.iter_rows(), 1):
        # A formula that no spreadsheet has worked out reads as an empty cell.
        if blanks := [at for at, cell in enumerate(cells) if _is_written_blank(cell)]:
            written = next(islice(formulas, line - formulas_read - 1, None))
            formulas_read = line
            if any(written[at].data_type == "f" for at in blanks):
                problem = "a formula has no value. Open the file in a spreadsheet, and save it"
                raise DataError(problem, line)
        width = max(width, len(cells))
        yield Record(line, [*map(shown, cells), *[""] * (width - len(cells))])


def _is_written_blank(cell: Any) -> bool:
    return cell.value is None and cell.data_type == "n" and hasattr(cell, "row")
