"""Recognises the cells that hold images, so that no row is judged without them unasked."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from playground.importers.data.cells import listed
from playground.importers.data.columns import PROMPT_COLUMNS, Row, variable_name

BASE64_IMAGE = re.compile(r"(iVBORw0KGgo|/9j/|R0lGOD|UklGR)[A-Za-z0-9+/]{20}")
"""How a PNG, a JPEG, a GIF and a WebP begin in base64."""
_ENDING = r"\.(png|jpe?g|jfif|gif|webp|bmp|tiff?|heic|avif)\b"
_HAS_ENDING = re.compile(_ENDING, re.IGNORECASE)
_IMAGE_PATH = re.compile(rf"(?i)(\S+|([a-z]:|[~.]*)[\\/].+){_ENDING}")
_IMAGE_URL = re.compile(rf"(?i)data:image/|(https?|file)://[^\s?]{{1,2000}}{_ENDING}(\?\S*)?\Z")
_WEB_URL = re.compile(r"(?i)https?://\S+\Z")
_ABOUT_IMAGES = re.compile(r"image|img|photo|picture|screenshot|(?<![a-z])figure")
_LONGEST_PATHS, _DEEPEST = 4000, 3


def is_about_images(column: str) -> bool:
    return bool(_ABOUT_IMAGES.search(variable_name(column)))


def is_image_link(link: str, column: str) -> bool:
    return is_about_images(column) or bool(_HAS_ENDING.search(link))


def media_columns_of(row: Row, folder: Path) -> Iterator[str]:
    """Yield the columns that have images or other media. Paths start at `folder`."""
    yield from row.unread_media
    for column, cell in row.cells.items():
        # A conversation's own images are sent with it.
        depth = 0 if variable_name(column) in PROMPT_COLUMNS else _DEEPEST
        if _has_image(cell, is_about_images(column), folder, depth):
            yield column


def _has_image(value: object, is_named: bool, folder: Path, depth: int) -> bool:
    """`is_named` says whether the column or the key that holds it is named for images."""
    if isinstance(value, str):
        if depth and value.startswith("[") and (is_named or _HAS_ENDING.search(value)):
            return _has_image(listed(value), is_named, folder, depth)
        return _is_image(value.strip(), is_named, folder)
    if isinstance(value, dict) and depth:
        return any(
            _has_image(each, is_named or is_about_images(key), folder, depth - 1)
            for key, each in value.items()
        )
    if isinstance(value, list) and depth:
        is_pixels = is_named and bool(value) and isinstance(value[0], list)
        return is_pixels or any(_has_image(each, is_named, folder, depth - 1) for each in value)
    return False


def _is_image(text: str, is_named: bool, folder: Path) -> bool:
    if BASE64_IMAGE.match(text) or _IMAGE_URL.match(text) or (is_named and _WEB_URL.match(text)):
        return True
    if len(text) > _LONGEST_PATHS or not _HAS_ENDING.search(text):
        return False
    # Any other text may be a sentence that ends in a file's name, so that file must exist.
    return bool(is_named or _IMAGE_PATH.fullmatch(text)) or any(
        _is_image_file(each, folder) for each in {text, *re.split("[;,|]", text)}
    )


def _is_image_file(place: str, folder: Path) -> bool:
    path = PureWindowsPath(place.strip())  # which reads either kind of slash
    # On Windows, even looking for //host/share would connect to that host.
    if path.drive.startswith("\\\\") or not _HAS_ENDING.fullmatch(path.suffix):
        return False
    return os.path.isfile(folder / os.path.expanduser(path.as_posix()))  # noqa: PTH111, PTH113
