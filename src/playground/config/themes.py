"""Themes: a few colours, and the ramp that tokens are tinted with."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from playground.analysis.confidence import RAMP_STEPS
from playground.config.colours import blend, blend_until, is_dark, legible_on, nearest_of_256
from playground.config.files import bundled, read_toml
from playground.config.folders import config_folder
from playground.config.table import Table

VERSION = 1
DEFAULT_THEME = "dark"

_COLOURS = (
    "background", "surface", "foreground", "muted", "border", "primary", "success", "warning",
    "error",
)  # fmt: skip
# How far each step of a derived ramp stands out from the background.
_STEP_CONTRASTS = (1.12, 1.32, 1.58, 1.9, 2.3)


@dataclass(frozen=True, slots=True)
class Theme:
    name: str
    colours: Mapping[str, str]
    ramp: tuple[str, ...]
    """Backgrounds for text, from the second step on: the surest tokens have none."""
    ramp_256: tuple[str, ...] = ()
    """The same for a terminal of 256 colours, where rounding would merge steps."""

    @property
    def dark(self) -> bool:
        return is_dark(self.colours["background"])

    def for_256_colours(self) -> "Theme":
        colours = {name: nearest_of_256(colour) for name, colour in self.colours.items()}
        ramp = self.ramp_256 or tuple(nearest_of_256(c, colours["foreground"]) for c in self.ramp)
        return replace(self, colours=colours, ramp=ramp)


def derive_theme(name: str, given: Mapping[str, str]) -> Theme:
    """A whole theme from a background, a foreground and whatever else is given."""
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
    """The bundled themes, then the user's, which may take their names."""
    folders = (bundled("themes"), config_folder() / "themes")
    paths = [path for folder in folders for path in sorted(folder.glob("*.[tT][oO][mM][lL]"))]
    return {theme_name(path.name): path for path in paths}


def read_theme(path: Path) -> Theme:
    root = read_toml(path, VERSION)
    root.allow_only(["version", "colours", "ramp"])
    table, ramps = root.table("colours"), root.table("ramp")
    table.allow_only(_COLOURS)
    ramps.allow_only(["truecolor", "256"])
    roles = dict.fromkeys(["background", "foreground", *table.values])
    given = {role: _colour(table, role, table.text(role)) for role in roles}
    theme = derive_theme(theme_name(path.name), given)
    if "truecolor" in ramps.values:  # the author has chosen the text's colour to suit it
        colours = {**theme.colours, **given}
        theme = replace(theme, colours=colours, ramp=_read_ramp(ramps, "truecolor"))
    return replace(theme, ramp_256=_read_ramp(ramps, "256")) if "256" in ramps.values else theme


def _read_ramp(table: Table, key: str) -> tuple[str, ...]:
    ramp = tuple(_colour(table, key, colour) for colour in table.texts(key))
    if len(ramp) != RAMP_STEPS - 1:
        raise table.error(key, f"must list {RAMP_STEPS - 1} colours, from sure to unsure.")
    return ramp


def _colour(table: Table, key: str, written: str) -> str:
    if (match := re.fullmatch(r"#?([0-9a-f]{6}|[0-9a-f]{3})", written.lower())) is None:
        raise table.error(key, f'has "{written}" where a colour such as "#1e2030" should be.')
    digits = match[1]
    return "#" + (digits if len(digits) == 6 else "".join(digit * 2 for digit in digits))
