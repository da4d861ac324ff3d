"""The pictures and the links of a sheet, neither of which is in its cells' values."""

import re
import zipfile
from collections.abc import Iterator
from typing import IO, Any
from urllib.parse import unquote

from openpyxl.cell.cell import ERROR_CODES
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.utils import coordinate_to_tuple
from openpyxl.worksheet._reader import ROW_TAG
from openpyxl.xml.constants import REL_NS, SHEET_DRAWING_NS
from openpyxl.xml.functions import iterparse

from playground.importers.data.columns import Row, Wanted
from playground.importers.data.images import is_image_column
from playground.importers.data.unsent_media import is_about_images, is_image_link

_DRAWN = f"{{{SHEET_DRAWING_NS}}}"
_FILE_URL = re.compile(r"(?i)\Afile://(/(?=[a-z]:))?")


class Overlaid(str):
    """The text of a cell that has a link or, if `link` is empty, a picture over it."""

    link: str


def overlays_of(archive: zipfile.ZipFile, sheet: str) -> dict[tuple[int, int], str]:
    """Return the link of each cell that has one, or nothing for a picture, by row and column."""
    if (relations := get_rels_path(sheet)) not in archive.namelist():  # type: ignore[no-untyped-call]
        return {}
    related, found = get_dependents(archive, relations), {}
    for drawing in related.find(f"{REL_NS}/drawing"):
        for anchor in _elements(archive.open(drawing.target), "Anchor"):
            corner = anchor.find(f"{_DRAWN}from")
            if corner is not None and anchor.find(f"{_DRAWN}pic") is not None:
                row, column = (int(corner.findtext(_DRAWN + tag)) + 1 for tag in ("row", "col"))
                found[row, column] = ""
    targets = {each.id: each.Target for each in related.find(f"{REL_NS}/hyperlink")}
    for link in _elements(archive.open(sheet), "}hyperlink") if targets else ():
        if target := targets.get(link.get(f"{{{REL_NS}}}id")):
            found[coordinate_to_tuple(link.get("ref").partition(":")[0])] = target
    return found


def overlaid(text: str, link: str | None) -> str:
    if link is None:
        return text
    result = Overlaid(text)
    result.link = link if re.match("(?i)https?://", link) else unquote(_FILE_URL.sub("", link))
    return result


def with_pictures(row: Row, wanted: Wanted, has_pictures: bool) -> Row:
    """Note the columns that hide a picture. The one that is wanted for its images gets the link.

    A picture inside a cell reads as blank or as an error, so only its column's name tells.
    """
    hiding = []
    for column, text in row.cells.items():
        if not isinstance(text, Overlaid):
            is_blank = not text or text in ERROR_CODES
            hiding += [column] * (has_pictures and is_blank and is_about_images(column))
        elif text.link and is_image_column(column, wanted):
            row.cells[column] = text.link
        elif not text.link or is_image_link(text.link, column):
            hiding.append(column)
    return row._replace(unread_media=tuple(hiding))


def _elements(part: IO[bytes], ending: str) -> Iterator[Any]:
    """Yield the elements whose tag ends so, without holding them or a sheet's rows."""
    with part:
        for _, element in iterparse(part):
            if is_sought := element.tag.endswith(ending):
                yield element
            if is_sought or element.tag == ROW_TAG:
                element.clear()
