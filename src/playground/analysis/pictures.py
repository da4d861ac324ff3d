"""Decodes the image of a message, covers parts of it, and shrinks it for a terminal."""

import base64
import binascii
import io
from collections.abc import Iterable
from typing import TypeAlias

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
    except (OSError, ValueError, SyntaxError, binascii.Error):
        raise UsageError(
            "This image is damaged or cut short. Save it again as a PNG or a JPEG."
        ) from None


def encode(image: Image.Image) -> ImagePart:
    image.save(file := io.BytesIO(), "PNG", compress_level=1)
    return ImagePart(f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}")


def covered(part: ImagePart, boxes: Iterable[Box]) -> ImagePart:
    """Return an image with some regions painted grey. It is lossless, so nothing else changes."""
    image = decode(part)
    for box in boxes:
        left, top, right, bottom = (round(a * b) for a, b in zip(box, image.size * 2, strict=True))
        image.paste(_GREY, (left, top, right, bottom))
    return ImagePart(encode(image).url, part.detail)
