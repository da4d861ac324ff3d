"""Arithmetic on colours written as #rrggbb."""

import math
from itertools import product

LEGIBLE = 4.5
"""WCAG's least contrast for text."""

_CUBE = product((0, 95, 135, 175, 215, 255), repeat=3)
_XTERM = ["#" + bytes(rgb).hex() for rgb in (*_CUBE, *([grey] * 3 for grey in range(8, 248, 10)))]


def contrast(one: str, other: str) -> float:
    low, high = sorted((_luminance(one), _luminance(other)))
    return (high + 0.05) / (low + 0.05)


def is_dark(colour: str) -> bool:
    return contrast(colour, "#ffffff") > contrast(colour, "#000000")


def blend(start: str, end: str, share: float) -> str:
    pairs = zip(_rgb(start), _rgb(end), strict=True)
    return "#" + bytes(round(a + (b - a) * share) for a, b in pairs).hex()


def blend_until(start: str, end: str, against: str, ratio: float) -> str:
    """Return the first colour from `start` towards `end` with this contrast, or else `end`."""
    way = (blend(start, end, step / 100) for step in range(101))
    return next((colour for colour in way if contrast(colour, against) >= ratio), end)


def legible_on(background: str, colour: str, ratio: float = LEGIBLE) -> str:
    return blend_until(colour, "#ffffff" if is_dark(background) else "#000000", background, ratio)


def nearest_of_256(colour: str, ink: str | None = None) -> str:
    """Return the nearest of a terminal's 256 colours on which `ink`, if given, is legible.

    Rich's own rounding puts a tinted grey in the colour cube, where dark backgrounds turn black.
    """
    rgb = _rgb(colour)
    nearest = sorted(_XTERM, key=lambda other: math.dist(_rgb(other), rgb))
    return next((c for c in nearest if ink is None or contrast(c, ink) >= LEGIBLE), nearest[0])


def _rgb(colour: str) -> bytes:
    return bytes.fromhex(colour[1:])


def _luminance(colour: str) -> float:
    levels = (level / 255 for level in _rgb(colour))
    red, green, blue = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in levels)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue
