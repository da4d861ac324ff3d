"""Decodes the image of a message, covers parts of it, and shrinks it for a terminal."""

import base64
import io
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from playground.core.errors import UsageError
from playground.core.limits import MOST_PIXELS
from playground.core.messages import ImagePart

Box: TypeAlias = tuple[float, float, float, float]
"""The left, top, right and bottom of a region, as shares of the image."""
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_GREY = (128, 128, 128)


def decode(part: ImagePart) -> Image.Image:
    """Return an image as a person sees it: turned by its EXIF, and on a white background."""
    head, is_inline, data = part.url.partition(";base64,")
    if not (is_inline and head.startswith("data:")):
        raise UsageError(
            "playground fetches no image from an address. Download it, and give the file."
        )
    try:
        image = Image.open(io.BytesIO(base64.b64decode(data)), formats=_FORMATS)
        if image.width * image.height > MOST_PIXELS:  # only its header has been read
            raise Image.DecompressionBombError
        turned = ImageOps.exif_transpose(image)
        if turned.mode.startswith("I"):  # 16 bits, which converting would clip
            turned = turned.point(lambda value: value / 256)
        if not turned.has_transparency_data:
            return turned.convert("RGB")
        white = Image.new("RGBA", turned.size, "white")
        return Image.alpha_composite(white, turned.convert("RGBA")).convert("RGB")
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise UsageError(f"This image has over {MOST_PIXELS:,} pixels. Scale it down.") from None
    except (OSError, ValueError, SyntaxError):
        raise UsageError(
            "This image is damaged or cut short. Save it again as a PNG or a JPEG."
        ) from None


def encode(image: Image.Image) -> ImagePart:
    image.save(file := io.BytesIO(), "PNG", compress_level=1)
    return ImagePart(f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}")


def covered(part: ImagePart, boxes: Iterable[Box]) -> ImagePart:
    """Return an image with some regions painted over from their own edges. Nothing else changes.

    A patch of one colour would be a new object, which a model may then describe.
    """
    image = decode(part)
    places = [[round(a * b) for a, b in zip(box, image.size * 2, strict=True)] for box in boxes]
    pixels, kept = np.array(image), np.ones((image.height, image.width), np.bool_)
    for left, top, right, bottom in places:
        kept[top:bottom, left:right] = False
    for left, top, right, bottom in places:
        beside = (
            kept[max(0, top - 1) : top, left:right],
            kept[bottom : bottom + 1, left:right],
            kept[top:bottom, max(0, left - 1) : left],
            kept[top:bottom, right : right + 1],
        )
        _paint_over(pixels[top:bottom, left:right], [bool(each.any()) for each in beside])
    return ImagePart(encode(Image.fromarray(pixels)).url, part.detail)


def _paint_over(region: NDArray[np.uint8], usable: Sequence[bool]) -> None:
    """Blend those of its top, bottom, left and right edges that are usable, or else use grey."""
    rows, columns = (np.arange(1, count + 1, dtype=np.float32) for count in region.shape[:2])
    every = [
        (region[:1], rows[:, None, None]),
        (region[-1:], rows[::-1, None, None]),
        (region[:, :1], columns[None, :, None]),
        (region[:, -1:], columns[None, ::-1, None]),
    ]
    if edges := [*compress(every, usable)]:
        colours = sum(edge / distance for edge, distance in edges)
        region[:] = np.rint(colours / sum(1 / distance for _, distance in edges))
    else:
        region[:] = _GREY
