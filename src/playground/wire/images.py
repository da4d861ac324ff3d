"""An image that the user names, as a part of a message."""

import base64
import re
from pathlib import Path

from playground.config.files import read_bytes
from playground.core.errors import UsageError
from playground.core.limits import LARGEST_IMAGE
from playground.core.messages import ImagePart

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}
_DATA_URL = re.compile(r"data:image/[\w.+-]+;base64,[A-Za-z0-9+/]+={0,2}")


def open_image(place: str) -> ImagePart:
    """Return the image in a file, or at a URL, which is passed on and never fetched."""
    if re.match(r"(?i)https?://", place):
        return ImagePart(place)
    if place.startswith("data:"):
        return ImagePart(_checked_data_url("".join(place.split())))
    data = read_bytes(Path(place), LARGEST_IMAGE)
    if media_type := media_type_of(data):
        return ImagePart(f"data:{media_type};base64,{base64.b64encode(data).decode()}")
    raise UsageError(f"{place} is not a PNG, JPEG, GIF or WebP image. Convert it to one of those.")


def media_type_of(data: bytes) -> str:
    """Return the type of an image from its first bytes, or nothing if it is none that we know."""
    return next((kind for kind, start in _SIGNATURES.items() if re.match(start, data, re.S)), "")


def _checked_data_url(url: str) -> str:
    if not _DATA_URL.fullmatch(url):
        raise UsageError("This data URL holds no image. Write it as data:image/png;base64,DATA.")
    if len(url.partition(",")[2]) // 4 * 3 > LARGEST_IMAGE:
        raise UsageError(
            f"This image is larger than the limit of {LARGEST_IMAGE >> 20} MiB. Scale it down."
        )
    return url


def inline_image(image: ImagePart) -> tuple[str, str] | None:
    """Return the media type and the base64 of an image that is a data URL."""
    head, marker, data = image.url.partition(";base64,")
    return (head.removeprefix("data:"), data) if marker and head.startswith("data:") else None
