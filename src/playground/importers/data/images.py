"""Reads the images of a row, from the column that the user has named."""

import base64
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path, PureWindowsPath
from typing import Any

from playground.core.errors import UsageError
from playground.core.messages import ImagePart
from playground.importers.data import DataFile
from playground.importers.data.cells import listed
from playground.importers.data.columns import (
    DataError,
    Row,
    Wanted,
    find_column,
    no_column,
    variable_name,
)
from playground.wire.images import media_type_of, open_image

_ENDING = r"\.(png|jpe?g|gif|webp|bmp|tiff?|heic|avif)"
_MENTIONS_AN_IMAGE = re.compile(rf"(?i)data:image/|{_ENDING}")
_IMAGE_URL = re.compile(rf"(?i)data:image/|https?://[^\s?]{{1,2000}}{_ENDING}(\?\S*)?\Z")
_IMAGE_FILE = re.compile(rf"(?i)[^\n]{{1,2000}}{_ENDING}\Z")
_ABOUT_IMAGES = re.compile(r"image|img|photo|picture|screenshot")


class ImageColumn(tuple[str, ...]):
    """A wanted column whose media are read, and not left out."""

    __slots__ = ()


def is_image_column(column: str, wanted: Wanted) -> bool:
    return any(isinstance(each, ImageColumn) and find_column(each[0], [column]) for each in wanted)


def as_urls(value: Any) -> Any:
    """Return a cell of bytes, of Hugging Face's images or of Pillow's, with data URLs for those."""
    if isinstance(value, list):
        return [*map(as_urls, value)]
    if isinstance(value, Mapping) and {*value} <= {"bytes", "path"}:
        return as_urls(value.get("bytes") or value.get("path"))
    if isinstance(value, bytes):
        return f"data:{media_type_of(value)};base64,{base64.b64encode(value).decode()}"
    if hasattr(value, "getexif"):
        from PIL import ImageOps

        from playground.analysis.pictures import encode

        return encode(ImageOps.exif_transpose(value).convert("RGBA")).url
    return value


def with_images(
    rows: Iterable[Row], column: str, data: DataFile, skipped: Collection[str]
) -> Iterator[Row]:
    """Yield the rows with the `images` of a column, if one is named. Paths start at the data file.

    A row with other media is refused, since it would be judged without them. `skipped` has the
    variable names of the columns whose media are not meant to be sent.
    """
    folder = Path(data.path).expanduser().parent
    known = {*skipped, variable_name(column)} if column else skipped
    for row in rows:
        if column and find_column(column, row.cells) is None:
            raise DataError(no_column(column, row.cells), row.line)
        shown = (name for name, cell in row.cells.items() if _has_image(name, cell, folder))
        for name in chain(row.unread_media, shown):
            if variable_name(name) not in known:
                raise DataError(_unsent(name, column), row.line)
        yield _with_own_images(row, column, folder) if column else row


def _with_own_images(row: Row, column: str, folder: Path) -> Row:
    name = find_column(column, row.cells) or column
    places = _places(row.cells[name])
    try:
        images = tuple(_open(str(each).strip(), folder) for each in places)
    except UsageError as error:
        raise DataError(str(error), row.line) from None
    short = ["(image)" if str(each).startswith("data:") else each for each in places]
    return row._replace(
        cells=type(row.cells)(row.cells | {name: ", ".join(map(str, short))}), images=images
    )


def _has_image(column: str, cell: object, folder: Path) -> bool:
    """Return whether a cell gives an image. A mere file's name, as of an attachment, does not."""
    if isinstance(cell, str) and not _MENTIONS_AN_IMAGE.search(cell):
        return False
    for place in (each.strip() for each in _places(cell) if isinstance(each, str)):
        if _IMAGE_URL.match(place):
            return True
        if _IMAGE_FILE.match(place) and (
            _ABOUT_IMAGES.search(variable_name(column)) or _is_local_file(place, folder)
        ):
            return True
    return False


def _is_local_file(place: str, folder: Path) -> bool:
    # On Windows, even looking for //host/share would connect to that host.
    is_shared = PureWindowsPath(place).drive.startswith("\\\\")
    return not is_shared and os.path.isfile(folder / os.path.expanduser(place))  # noqa: PTH111, PTH113


def _unsent(column: str, image_column: str) -> str:
    name = variable_name(column)
    send = f'list them in "{image_column}" too' if image_column else f"add --image-column {name}"
    return (
        f'the column "{column}" has images or other media, which would not be sent. To send '
        f"images, {send}. To run the rows without them, add --skip-media {name}"
    )


def _places(cell: object) -> list[Any]:
    items = listed(cell) if isinstance(cell, list) or str(cell).lstrip().startswith("[") else None
    return [
        each
        for each in map(as_urls, items or [cell])
        if each and str(each).strip() not in ("", "[]")
    ]


def _open(place: str, folder: Path) -> ImagePart:
    is_url = re.match(r"(?i)data:|https?://", place)
    return open_image(place if is_url else str(folder / Path(place).expanduser()))
