"""Themes: their colours, the ramp that tints tokens, and the arithmetic on #rrggbb for both."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Annotated, TypeAlias

from msgspec import Struct, field, to_builtins

from playground.analysis.confidence import RAMP_STEPS
from playground.config.files import bundled, read_toml
from playground.config.folders import config_folder
from playground.config.validation import After, Location
from playground.config.values import Text, Texts, Version

LEGIBLE = 4.5
"""The minimum contrast ratio that WCAG asks of text."""

_CUBE = product((0, 95, 135, 175, 215, 255), repeat=3)
_XTERM = ["#" + bytes(rgb).hex() for rgb in (*_CUBE, *([grey] * 3 for grey in range(8, 248, 10)))]
VERSION = 1
DEFAULT_THEME = "dark"

# How far each step of a derived ramp stands out from the background.
_STEP_CONTRASTS = (1.12, 1.32, 1.58, 1.9, 2.3)


def contrast(one: str, other: str) -> float:
    low, high = sorted((_luminance(one), _luminance(other)))
    return (high + 0.05) / (low + 0.05)


def is_dark(colour: str) -> bool:
    return contrast(colour, "#ffffff") > contrast(colour, "#000000")


def blend(start: str, end: str, share: float) -> str:
    pairs = zip(_rgb(start), _rgb(end), strict=True)
    return "#" + bytes(round(a + (b - a) * share) for a, b in pairs).hex()


def blend_until(start: str, end: str, against: str, ratio: float) -> str:
    """Return the first colour between `start` and `end` that has this contrast, or else `end`."""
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


@dataclass(frozen=True, slots=True)
class Theme:
    name: str
    colours: Mapping[str, str]
    ramp: tuple[str, ...]
    """Backgrounds for text, from the second step on: the surest tokens have none."""
    ramp_256: tuple[str, ...] = ()
    """The ramp for a terminal of 256 colours, where rounding would merge steps."""

    @property
    def dark(self) -> bool:
        return is_dark(self.colours["background"])

    def for_256_colours(self) -> "Theme":
        colours = {name: nearest_of_256(colour) for name, colour in self.colours.items()}
        ramp = self.ramp_256 or tuple(nearest_of_256(c, colours["foreground"]) for c in self.ramp)
        return replace(self, colours=colours, ramp=ramp)


def derive_theme(name: str, given: Mapping[str, str]) -> Theme:
    """Make a whole theme from a background, a foreground and whatever else is given."""
    paper, ink = given["background"], given["foreground"]
    accents = {"primary": "#3d8bfd", "success": "#2fa86b", "warning": "#d49a1a", "error": "#e5484d"}
    colours = {
        "surface": blend(paper, ink, 0.07),
        "border": blend(paper, ink, 0.28),
        "muted": legible_on(paper, blend(paper, ink, 0.6)),
        **{role: legible_on(paper, colour) for role, colour in accents.items()},
        **given,
    }
    hue = legible_on(paper, colours["error"], ratio=3)
    ramp = tuple(blend_until(paper, hue, paper, ratio) for ratio in _STEP_CONTRASTS)
    return Theme(name, colours | {"foreground": legible_on(ramp[-1], ink)}, ramp)


def theme_name(written: str) -> str:
    return (
        re.sub(r"[\s_]+", "-", written.strip().lower())
        .removesuffix(".toml")
        .replace("color", "colour")
    )


def theme_files() -> dict[str, Path]:
    """Return each theme's file by name. The user's own outrank the bundled ones."""
    folders = (bundled("themes"), config_folder() / "themes")
    paths = [path for folder in folders for path in sorted(folder.glob("*.[tT][oO][mM][lL]"))]
    return {theme_name(path.name): path for path in paths}


def _check_colour(written: str, location: Location) -> str:
    if (match := re.fullmatch(r"#?([0-9a-f]{6}|[0-9a-f]{3})", written.lower())) is None:
        raise location.error(f'has "{written}" where a colour such as "#1e2030" should be.')
    digits = match[1]
    return "#" + (digits if len(digits) == 6 else "".join(digit * 2 for digit in digits))


def _check_ramp(written: tuple[str, ...], location: Location) -> tuple[str, ...]:
    ramp = tuple(_check_colour(colour, location) for colour in written)
    if len(ramp) != RAMP_STEPS - 1:
        raise location.error(f"must list {RAMP_STEPS - 1} colours, from sure to unsure.")
    return ramp


_Colour: TypeAlias = Annotated[Text, After(_check_colour)]
_Ramp: TypeAlias = Annotated[Texts, After(_check_ramp)]


class _Colours(Struct, forbid_unknown_fields=True, omit_defaults=True):
    background: _Colour
    foreground: _Colour
    surface: _Colour | None = None
    muted: _Colour | None = None
    border: _Colour | None = None
    primary: _Colour | None = None
    success: _Colour | None = None
    warning: _Colour | None = None
    error: _Colour | None = None


class _Ramps(Struct, forbid_unknown_fields=True):
    truecolor: _Ramp = ()
    eight_bit: _Ramp = field(default=(), name="256")


class _ThemeFile(Struct, forbid_unknown_fields=True):
    colours: _Colours
    ramp: _Ramps = field(default_factory=_Ramps)
    version: Version = VERSION


def bundled_theme(name: str) -> Theme:
    return read_theme(bundled("themes") / f"{name}.toml")


def read_theme(path: Path) -> Theme:
    file = read_toml(path, VERSION).read(_ThemeFile)
    given = to_builtins(file.colours)
    theme = replace(derive_theme(theme_name(path.name), given), ramp_256=file.ramp.eight_bit)
    if file.ramp.truecolor:  # the author has chosen the text's colour to suit it
        return replace(theme, colours={**theme.colours, **given}, ramp=file.ramp.truecolor)
    return theme
