"""Reads the images of a row, from the column that the user has named."""

import base64
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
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
from playground.importers.data.unsent_media import BASE64_IMAGE, media_columns_of
from playground.wire.images import media_type_of, open_image
from playground.wire.json_text import Json

_PLACEHOLDER = re.compile(r"\n?<image>\n?")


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
    if isinstance(value, Mapping) and (url := value.get("url") or value.get("src")):
        return url
    if isinstance(value, str) and BASE64_IMAGE.match(value):
        return f"data:{media_type_of(base64.b64decode(value[:24]))};base64,{value}"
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
        for name in media_columns_of(row, folder):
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


def with_placed_images(messages: list[Json], images: Sequence[ImagePart]) -> list[Json] | None:
    """Put images where LLaVA's tags or TRL's empty parts stand, or return None if none do."""
    contents = [[*_with_gaps(message.get("content"))] for message in messages]
    if not (count := sum(parts.count(None) for parts in contents)):
        return None
    if count != len(images):
        places = f"{count} image{'s' * (count > 1)}"
        raise DataError(f"its messages have places for {places}, and it has {len(images)}")
    placed = iter({"type": "image_url", "image_url": {"url": each.url}} for each in images)
    return [
        message | {"content": [part or next(placed) for part in parts]}
        if None in parts
        else message
        for message, parts in zip(messages, contents, strict=True)
    ]


def _with_gaps(content: Any) -> Iterator[Any]:
    """Yield a message's parts, with None in the place of each image."""
    for part in content if isinstance(content, list) else [{"type": "text", "text": content}]:
        match part:
            case {"type": "text", "text": str(text)} if _PLACEHOLDER.search(text):
                for at, piece in enumerate(_PLACEHOLDER.split(text)):
                    yield from [None] * bool(at) + [part | {"text": piece}] * bool(piece)
            case {"type": "image", **rest} if not any(v for k, v in rest.items() if k != "index"):
                yield None
            case _ if part:
                yield part


def _unsent(column: str, image_column: str) -> str:
    name = variable_name(column)
    send = f'list them in "{image_column}" too' if image_column else f"add --image-column {name}"
    return (
        f'the column "{column}" seems to have images or other media, which would not be sent. '
        f"To send images, {send}. To run the rows as they are, add --skip-media {name}"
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
