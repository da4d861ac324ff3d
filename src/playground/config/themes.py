"""Themes: a few colours, and the ramp that tokens are tinted with."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, TypeAlias

from msgspec import Struct, field, to_builtins

from playground.analysis.confidence import RAMP_STEPS
from playground.config.colours import blend, blend_until, is_dark, legible_on, nearest_of_256
from playground.config.files import bundled, read_toml
from playground.config.folders import config_folder
from playground.config.validation import After, Location
from playground.config.values import Text, Texts, Version

VERSION = 1
DEFAULT_THEME = "dark"

# How far each step of a derived ramp stands out from the background.
_STEP_CONTRASTS = (1.12, 1.32, 1.58, 1.9, 2.3)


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
