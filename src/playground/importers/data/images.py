"""Reads the images of a row, from the column that the user has named."""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from playground.core.errors import UsageError
from playground.core.messages import ImagePart
from playground.importers.data import DataFile
from playground.importers.data.cells import cell_of, listed
from playground.importers.data.columns import DataError, Row, Wanted, find_column, no_column
from playground.wire.images import media_type_of, open_image

_NAMES_AN_IMAGE = re.compile(
    r"\s*(data:image/|[^\n]{1,2000}\.(png|jpe?g|gif|webp)\s*\Z)", re.IGNORECASE
)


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


def with_images(rows: Iterable[Row], column: str, data: DataFile) -> Iterator[Row]:
    """Yield the rows with their `images`, if a column is named. A path starts at the data file."""
    folder = Path(data.path).expanduser().parent
    for row in rows:
        if not column:
            yield row
            continue
        if (name := find_column(column, row.cells)) is None:
            raise DataError(no_column(column, row.cells), row.line)
        places = _places(row.cells[name])
        try:
            images = tuple(_open(str(each).strip(), folder) for each in places)
        except UsageError as error:
            raise DataError(str(error), row.line) from None
        short = ["(image)" if str(each).startswith("data:") else each for each in places]
        yield row._replace(
            cells=type(row.cells)(row.cells | {name: ", ".join(map(str, short))}), images=images
        )


def check_no_images(cells: Mapping[str, Any]) -> None:
    """Refuse a row that plainly has an image, which would be judged without it."""
    for name in ("image", "images"):
        if any(
            isinstance(each, str) and _NAMES_AN_IMAGE.match(each)
            for each in _places(cell_of(cells, name))
        ):
            raise DataError(
                f'the column "{name}" names an image, which would not be sent. Add --image-column '
                f"{name}, or rename the column"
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
