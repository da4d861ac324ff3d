"""Themes: a few colours, and the ramp that tokens are tinted with."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from playground.analysis.confidence import RAMP_STEPS
from playground.core.settings import Table
from playground.store.config import Config
from playground.store.files import bundled, read_toml

VERSION = 1

_COLOURS = (
    "background", "surface", "foreground", "muted", "border", "primary", "success", "warning",
    "error",
)  # fmt: skip


@dataclass(frozen=True, slots=True)
class Theme:
    name: str
    dark: bool
    colours: Mapping[str, str]
    ramp: tuple[str, ...]
    """Backgrounds for text, from the second step on: the surest tokens have none."""
    ramp_256: tuple[str, ...]
    """The same for a terminal of 256 colours, where rounding would merge steps."""

    def for_256_colours(self) -> "Theme":
        colours = {name: _nearest_of_256(colour) for name, colour in self.colours.items()}
        return replace(self, colours=colours, ramp=self.ramp_256)


def load_themes() -> dict[str, Theme]:
    return {path.stem: _read_theme(path) for path in sorted(bundled("themes").glob("*.toml"))}


def chosen_theme(config: Config, themes: Mapping[str, Theme]) -> Theme:
    return themes[config.root.choice("theme", themes, "dark")]


def _nearest_of_256(colour: str) -> str:
    """Rich rounds a tinted grey into the colour cube, where dark backgrounds all turn black."""
    rgb = bytes.fromhex(colour[1:])
    cube = [min((0, 95, 135, 175, 215, 255), key=lambda level: abs(level - c)) for c in rgb]
    greys = ([level] * 3 for level in range(8, 248, 10))
    return "#" + bytes(min(cube, *greys, key=lambda other: math.dist(other, rgb))).hex()


def _read_theme(path: Path) -> Theme:
    root = read_toml(path, VERSION)
    root.allow_only(["version", "dark", "colours", "ramp"])
    colours, ramps = root.table("colours"), root.table("ramp")
    colours.allow_only(_COLOURS)
    ramps.allow_only(["truecolor", "256"])
    ramp = _read_ramp(ramps, "truecolor")
    return Theme(
        path.stem,
        root.flag("dark"),
        {name: _check_colour(colours, name, colours.text(name)) for name in _COLOURS},
        ramp,
        _read_ramp(ramps, "256") if "256" in ramps.values else ramp,
    )


def _read_ramp(table: Table, key: str) -> tuple[str, ...]:
    ramp = tuple(_check_colour(table, key, colour) for colour in table.texts(key))
    if len(ramp) != RAMP_STEPS - 1:
        raise table.error(key, f"must list {RAMP_STEPS - 1} colours, from sure to unsure.")
    return ramp


def _check_colour(table: Table, key: str, colour: str) -> str:
    if not re.fullmatch(r"#[0-9a-fA-F]{6}", colour):
        raise table.error(key, f'has "{colour}" where a colour such as "#1e2030" should be.')
    return colour.lower()
