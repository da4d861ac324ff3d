"""An Excel workbook, whose cells are read as the text that they show."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from decimal import ROUND_HALF_UP, Context, Decimal
from itertools import chain, islice, takewhile
from typing import IO, Any, NamedTuple

from openpyxl import load_workbook
from openpyxl.cell.cell import ERROR_CODES
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils import range_boundaries
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import DATA_TAG, FORMULA_TAG, ROW_TAG, WorkSheetParser
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.xml.functions import iterparse

from playground.core.errors import suggest
from playground.core.limits import LARGEST_DATA, LONGEST_PROMPT
from playground.importers.data.columns import (
    LOOK_AHEAD,
    DataError,
    Record,
    Row,
    TableCells,
    TooManyRowsError,
    Wanted,
    lacking,
    variable_name,
    with_header,
)
from playground.importers.data.workbook_pictures import overlaid, overlays_of, with_pictures

_LEAST_IN_A_CELL = 16
"""What an empty cell counts for towards the limit on a file's size."""

_CHUNK = 2**20
# A real workbook stays far below these multiples of its packed size. A small one may pass them.
_MOST_BYTES, _BYTES_PER_BYTE = 256 * 2**20, 100
_MOST_TAGS, _TAGS_PER_BYTE = 2_000_000, 20
_MOST_TAGS_HELD = 1_000_000
_HELD_WHOLE = re.compile(r"(?:styles|workbook|Types\])\.xml$|\.rels$|^docProps/|/chart")
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_LINK_FORMULA = re.compile(r'HYPERLINK\("([^"]+)"')
_VALUE_ENDS = re.compile(rb"[^>]</(?:\w+:)?[vt]>")
_ROW_ENDS = re.compile(rb"</(?:\w+:)?row>")
_CURE = "Copy its rows into a new workbook, or save them as CSV"

_DIGITS_SHOWN, _MOST_PLACES = 15, 30
_LITERALS = r"""(?:"[^"]*"|\\.|_.|\*.|\[[^\]]*\]|[-+()$€£¥ %])*+"""
_NUMBER_FORMAT = re.compile(
    rf"(?P<before>{_LITERALS})(?P<whole>[#,]*+0++)(?:\.(?P<places>0*+)(?P<optional>#*+))?"
    rf"(?P<after>{_LITERALS})"
)
_CONDITION = re.compile(r"\[[<>=]")
_LOCALE = re.compile(r"\[\$[^\]]*\]")
# Of a format's words, quotes, an escape and [$…] give their text. Padding and colours give none.
_MARKUP = re.compile(r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].')


class Merge(NamedTuple):
    """A cell that is merged with those below it."""

    row: int
    column: int
    last_row: int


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
            book = load_workbook(source, read_only=True, data_only=True, keep_links=False)
        sheet = _choose_sheet(book.worksheets, name, wanted)
        if len(book.worksheets) > 1 and not name:
            notices.append(f'The rows are those of the sheet "{sheet.title}".')
        path = sheet._worksheet_path
        records = _records(
            _merged_down(sheet, merges_of(archive, path)), overlays_of(archive, path)
        )
        has_pictures = any(each.startswith("xl/media/") for each in archive.namelist())
        rows = (
            with_pictures(each, wanted, has_pictures)
            for each in with_header(records, wanted, notices)
        )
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


def copy_without(
    file: IO[bytes], name: str, wanted: Wanted, lines: Collection[int], target: IO[bytes]
) -> None:
    """Write a workbook that has been read once, without some lines of its sheet of rows."""
    with closing(load_workbook(file, read_only=True, data_only=True)) as read:
        title = _choose_sheet(read.worksheets, name, wanted).title
    # A formula would point at other rows once these have moved, so its value takes its place.
    book = load_workbook(file, data_only=True)
    sheet = book[title]
    if any(merged.min_row < merged.max_row for merged in sheet.merged_cells.ranges):
        raise DataError(
            "some of its rows share merged cells, so none can be copied alone. Unmerge them"
        )
    place = 0
    for line in range(1, (last := sheet.max_row) + 1):
        if line not in lines and (place := place + 1) < line:
            sheet.move_range(CellRange(None, 1, line, sheet.max_column, line), place - line)
    sheet.delete_rows(place + 1, last - place)
    book.save(target)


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
            raise DataError(f'the "{column}" is the error {text}. Fix its formula', row.line)
    return row


def _with_full_numbers(row: Row) -> Row:
    in_full = {name: text.in_full for name, text in row.cells.items() if isinstance(text, Rounded)}
    cells = TableCells({name: str(text) for name, text in row.cells.items()})
    return row._replace(cells=cells, in_full=in_full)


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
        elif (text := _cell_text(ReadOnlyCell(sheet, **cell))).strip():
            link = _LINK_FORMULA.match(written.findtext(FORMULA_TAG, ""))
            texts[cell["column"]] = overlaid(text, link[1] if link else None)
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


def _records(
    rows: Iterator[_SheetRow], overlays: Mapping[tuple[int, int], str]
) -> Iterator[Record]:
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
        own = (overlaid(texts.get(at, ""), overlays.get((line, at))) for at in columns)
        yield Record(line, [*own, past])


def check_size(archive: zipfile.ZipFile) -> None:
    """Refuse a workbook that would take far more to read than its size suggests."""
    entries = archive.infolist()
    packed, size = sum(e.compress_size for e in entries), sum(e.file_size for e in entries)
    if size > LARGEST_DATA:
        raise DataError(f"unpacked, it is over the limit of {LARGEST_DATA >> 20} MiB")
    if size > max(_MOST_BYTES, packed * _BYTES_PER_BYTE):
        raise DataError(f"it unpacks to over {_BYTES_PER_BYTE} times its size. {_CURE}")
    for entry in entries:
        is_held = _HELD_WHOLE.search(entry.filename)
        most = _MOST_TAGS_HELD if is_held else max(_MOST_TAGS, packed * _TAGS_PER_BYTE)
        is_xml = entry.filename.endswith((".xml", ".rels"))
        if is_xml and sum(chunk.count(b"<") for chunk in _chunks(archive, entry.filename)) > most:
            raise DataError(f"its part {entry.filename} has over {most:,} XML tags. {_CURE}")


def merges_of(archive: zipfile.ZipFile, sheet: str) -> list[Merge]:
    """Return a sheet's merged cells, which it lists only after its rows, from the top down."""
    chunks = (chunk for chunk in _chunks(archive, sheet) if b"mergeCell" in chunk)
    ranges = (range_boundaries(found.decode()) for c in chunks for found in _MERGED.findall(c))
    return sorted(
        Merge(top, left, bottom)
        for left, top, _, bottom in ranges
        if left and top and bottom and bottom > top
    )


def has_more_rows(archive: zipfile.ZipFile, sheet: str, most: int) -> bool:
    """Return whether over `most` of a sheet's rows have a value."""
    if sum(chunk.count(b"row>") for chunk in _chunks(archive, sheet)) <= most:
        return False
    count, has_value = 0, False
    for chunk in _chunks(archive, sheet):
        *ended, rest = _ROW_ENDS.split(chunk)
        for row in ended:
            count += has_value or bool(_VALUE_ENDS.search(row))
            has_value = False
        has_value = has_value or bool(_VALUE_ENDS.search(rest))
    return count > most


def _chunks(archive: zipfile.ZipFile, name: str) -> Iterator[bytes]:
    """Yield a part's bytes, in pieces that cut no tag in two."""
    rest = b""
    with archive.open(name) as part:
        while chunk := part.read(_CHUNK):
            whole, mark, last = (rest + chunk).rpartition(b">")
            yield whole + mark
            if len(rest := last) > LONGEST_PROMPT:
                raise DataError(f"a cell is over the limit of {LONGEST_PROMPT >> 20} MiB")


class Rounded(str):
    """A number as its format shows it, where that hides some of its digits."""

    in_full: str


def _cell_text(cell: Any) -> str:
    match value := cell.value:
        case bool():
            return str(value).upper()
        case int() | float():
            return _number(value, cell.number_format or "")
        case datetime.datetime() if value.time() == datetime.time():
            return value.date().isoformat()
        case datetime.time():
            since_midnight = datetime.datetime.combine(datetime.date.min, value)
            return _clock(since_midnight - datetime.datetime.min, cell.number_format)
        case datetime.timedelta():
            return _clock(value, cell.number_format)
    return re.sub(r"\r\n?", "\n", unescape(str(value)))


def _number(value: float, number_format: str) -> str:
    """Return a number in its format, or in full if that is not one of the usual ones."""
    text = str(value) if isinstance(value, int) else f"{value:.{_DIGITS_SHOWN}g}"
    number, (usual, *others) = Decimal(text), number_format.split(";")
    section = next(iter(others if value < 0 else others[1:] if value == 0 else ()), usual)
    parts = None if _CONDITION.search(number_format) else _NUMBER_FORMAT.fullmatch(section)
    if not number.is_finite() or abs(number.adjusted()) > _DIGITS_SHOWN:
        return text
    if parts is None:
        return f"{number:f}"
    before, after = _literal_text(parts["before"]), _literal_text(parts["after"])
    if "%" in _MARKUP.sub("", section):
        number *= 100
    places, optional = len(parts["places"] or ""), len(parts["optional"] or "")
    step = Decimal(1).scaleb(-min(places + optional, _MOST_PLACES))
    rounded = abs(number).quantize(step, ROUND_HALF_UP, Context(prec=2 * _MOST_PLACES))
    whole, _, fraction = format(rounded, ",f" if "," in parts["whole"] else "f").partition(".")
    fraction = fraction[:places] + fraction[places:].rstrip("0")
    digits = whole.zfill(parts["whole"].count("0")) + (fraction and f".{fraction}")
    # A section for negative numbers has its own sign, unless that is only a colour.
    is_signed = _literal_text(section).strip() != _literal_text(usual).strip()
    sign = "-" if rounded and number < 0 and not is_signed else ""
    if rounded == abs(number):
        return sign + f"{before}{digits}{after}".strip()
    result = Rounded(sign + f"{before}{digits}{after}".strip())
    result.in_full = f"{number.normalize():f}{'%' * ('%' in after)}"
    return result


def _literal_text(section: str) -> str:
    return _MARKUP.sub(lambda found: "".join(found.groups("")), section)


def _clock(span: datetime.timedelta, number_format: str) -> str:
    form, suffix = _LOCALE.sub("", number_format).lower(), ""
    if "s.0" in form or not ("h" in form or "m:s" in form.replace("]", "")):
        return str(span)
    minutes, seconds = divmod(round(abs(span).total_seconds()), 60)
    hours, minute = divmod(minutes, 60)
    if "am/pm" in form:
        hours, suffix = (hours - 1) % 12 + 1, " PM" if hours % 24 >= 12 else " AM"
    hour = str(hours).zfill(form.count("h"))
    clock = f"{hour}:{minute:02}" if "h" in form else f"{minutes:02}"
    sign = "-" if span < datetime.timedelta() else ""
    return sign + clock + (f":{seconds:02}" if "s" in form else "") + suffix
