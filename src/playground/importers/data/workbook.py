"""An Excel workbook, whose cells are read as the text that they show."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from itertools import chain, islice, takewhile
from typing import Any, NamedTuple

import openpyxl
from openpyxl.cell.cell import ERROR_CODES
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.worksheet._reader import DATA_TAG, FORMULA_TAG, ROW_TAG, WorkSheetParser
from openpyxl.xml.functions import iterparse

from playground.core.errors import suggest
from playground.core.limits import LARGEST_DATA
from playground.importers.data.cell_formats import Rounded, shown
from playground.importers.data.columns import (
    LOOK_AHEAD,
    DataError,
    Record,
    Row,
    TooManyRowsError,
    Wanted,
    lacking,
    variable_name,
    with_header,
)
from playground.importers.data.workbook_archive import Merge, check_size, has_more_rows, merges_of

_LEAST_IN_A_CELL = 16
"""What an empty cell counts for towards the limit on a file's size."""


class _SheetRow(NamedTuple):
    line: int
    texts: dict[int, str]
    """The cells that are not blank, by their columns."""
    lacks_a_value: bool
    """Whether it has a formula that no spreadsheet has worked out."""


def read_workbook(
    file: io.BufferedReader, name: str, wanted: Wanted, notices: list[str], most: int | None
) -> Iterator[Row]:
    """Yield the rows of the sheet with this name, or else of the one with the wanted columns."""
    try:
        source = file if file.seekable() else io.BytesIO(file.read(LARGEST_DATA))
        check_size(archive := zipfile.ZipFile(source))
        with warnings.catch_warnings(action="ignore"):  # they are about styles and drawings
            book = openpyxl.load_workbook(source, read_only=True, data_only=True, keep_links=False)
        sheet = _choose_sheet(book.worksheets, name, wanted)
        if len(book.worksheets) > 1 and not name:
            notices.append(f'The rows are those of the sheet "{sheet.title}".')
        path = sheet._worksheet_path
        rows = with_header(_records(_merged_down(sheet, merges_of(archive, path))), wanted, notices)
        rows = (_with_full_numbers(_without_errors(row, wanted)) for row in rows)
        for first in islice(rows, 1):
            if most and has_more_rows(archive, path, most + _rows_above(sheet, first.line)):
                raise TooManyRowsError
            yield first
        yield from rows
    except DataError:
        raise
    except Exception as error:  # a damaged workbook fails in the ways of zip, XML and openpyxl
        raise DataError(f"it is no workbook that can be read ({error}). Save it as xlsx") from None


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
    rows = islice(_filled_rows(sheet), LOOK_AHEAD)
    return any(not lacking(wanted, row.texts.values()) for row in rows)


def _without_errors(row: Row, wanted: Wanted) -> Row:
    """Refuse an error such as #N/A in a column that is used, since no reply could match it."""
    for column, text in row.cells.items():
        if text in ERROR_CODES and variable_name(column) in map(variable_name, chain(*wanted)):
            raise DataError(f'the "{column}" is the error {text}. Mend its formula', row.line)
    return row


def _with_full_numbers(row: Row) -> Row:
    in_full = {name: text.in_full for name, text in row.cells.items() if isinstance(text, Rounded)}
    return Row(row.line, {name: str(text) for name, text in row.cells.items()}, in_full)


def _rows_above(sheet: Any, line: int) -> int:
    return sum(1 for _ in takewhile(lambda row: row.line < line, _filled_rows(sheet)))


def _filled_rows(sheet: Any) -> Iterator[_SheetRow]:
    """Yield the rows that are not blank. openpyxl's own `iter_rows` makes up every cell between."""
    book, strings = sheet.parent, sheet._shared_strings
    with sheet._get_source() as source:
        dates = book.epoch, book._date_formats, book._timedelta_formats
        parser = WorkSheetParser(source, strings, True, *dates)
        for event, element in iterparse(source, ("start", "end")):
            if element.tag == DATA_TAG:
                if event == "end":
                    return
                all_rows = element
            elif element.tag == ROW_TAG and event == "end":
                if (row := _read_row(element, parser, sheet)).texts or row.lacks_a_value:
                    yield row
                all_rows.clear()


def _read_row(element: Any, parser: Any, sheet: Any) -> _SheetRow:
    with warnings.catch_warnings(action="ignore"):  # of a date out of range, which reads #VALUE!
        line, cells = parser.parse_row(element)
    parser.row_dimensions.clear()
    texts, lacks_a_value = {}, False
    for cell, written in zip(cells, element, strict=True):
        if cell["value"] is None:
            lacks_a_value |= cell["data_type"] == "n" and written.find(FORMULA_TAG) is not None
        elif (text := shown(ReadOnlyCell(sheet, **cell))).strip():
            texts[cell["column"]] = text
    return _SheetRow(line, texts, lacks_a_value)


def _merged_down(sheet: Any, merges: list[Merge]) -> Iterator[_SheetRow]:
    """Yield a sheet's rows, with the text of a merged cell in each row that it spans."""
    starts = {merge[:2]: merge.last_row for merge in merges}
    spanning: dict[int, tuple[str, int]] = {}
    for row in _filled_rows(sheet):
        spanning = {column: each for column, each in spanning.items() if each[1] >= row.line}
        for column, text in row.texts.items():
            if last_row := starts.get((row.line, column)):
                spanning[column] = text, last_row
        yield row._replace(texts=row.texts | {at: text for at, (text, _) in spanning.items()})


def _records(rows: Iterator[_SheetRow]) -> Iterator[Record]:
    """Yield the columns that are in use where the header may be, and one for all past them."""
    first = [*islice(rows, LOOK_AHEAD)]
    columns, size = sorted({column for row in first for column in row.texts}), 0
    for line, texts, lacks_a_value in chain(first, rows):
        if lacks_a_value:
            problem = "a formula has no value. Open the file in a spreadsheet, and save it"
            raise DataError(problem, line)
        # One long text can be shared by any number of cells.
        size += sum(map(len, texts.values())) + _LEAST_IN_A_CELL * len(columns)
        if size > LARGEST_DATA:
            raise DataError(f"its cells are over the limit of {LARGEST_DATA >> 20} MiB")
        past = next((text for column, text in texts.items() if column > columns[-1]), "")
        yield Record(line, [*(texts.get(column, "") for column in columns), past])
