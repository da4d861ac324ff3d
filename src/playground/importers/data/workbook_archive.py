"""Quick passes over a workbook's bytes, for what must be known before its XML is parsed."""

import re
import zipfile
from collections.abc import Iterator
from typing import NamedTuple

from openpyxl.utils import range_boundaries

from playground.core.limits import LARGEST_DATA, LONGEST_PROMPT
from playground.importers.data.columns import DataError

_CHUNK = 2**20
# A real workbook stays far below these multiples of its packed size. A small one may pass them.
_MOST_BYTES, _BYTES_PER_BYTE = 256 * 2**20, 100
_MOST_TAGS, _TAGS_PER_BYTE = 2_000_000, 20
_MOST_TAGS_HELD = 1_000_000
_HELD_WHOLE = re.compile(r"(?:styles|workbook|Types\])\.xml$|\.rels$|^docProps/|/chart")
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_VALUE_ENDS = re.compile(rb"[^>]</(?:\w+:)?[vt]>")
_ROW_ENDS = re.compile(rb"</(?:\w+:)?row>")
_CURE = "Copy its rows into a new workbook, or save them as CSV"


class Merge(NamedTuple):
    """A cell that is merged with those below it."""

    row: int
    column: int
    last_row: int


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
