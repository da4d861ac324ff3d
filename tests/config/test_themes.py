import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.color import Color, ColorSystem
from textual.theme import BUILTIN_THEMES

from playground.config.files import bundled
from playground.config.themes import contrast, derive_theme, read_theme
from playground.core.errors import UsageError
from playground.tui.themes import Themes

BUNDLED = sorted(path.stem for path in bundled("themes").glob("*.toml"))
TINTED = [*BUNDLED, *(name for name, theme in BUILTIN_THEMES.items() if not theme.ansi)]
# Weights of linear red, green and blue in lightness, roughly, for an eye that lacks one cone.
EYES = {"protan": (0.10, 0.80, 0.10), "deutan": (0.28, 0.68, 0.04), "tritan": (0.22, 0.74, 0.04)}


def steps(theme):
    return [theme.colours["background"], *theme.ramp]


def test_contrast_is_wcags():
    assert contrast("#000000", "#ffffff") == pytest.approx(21)
    assert contrast("#767676", "#ffffff") == pytest.approx(4.54, abs=0.005)


@pytest.mark.parametrize("truecolor", [True, False])
@pytest.mark.parametrize("name", TINTED)
def test_text_is_legible_on_every_step_of_every_ramp(name, truecolor):
    theme = Themes(truecolor).colours(name)
    contrasts = [contrast(theme.colours["foreground"], step) for step in steps(theme)]
    assert min(contrasts) >= (7 if name == "high-contrast" else 4.5)
    if truecolor or name in BUNDLED:
        assert contrasts == sorted(set(contrasts), reverse=True)


@pytest.mark.parametrize("name", BUNDLED)
def test_the_steps_stay_apart_in_256_colours(name):
    colours = steps(Themes(truecolor=False).colours(name))
    assert len({Color.parse(c).downgrade(ColorSystem.EIGHT_BIT).number for c in colours}) == 6


@pytest.mark.parametrize("weights", EYES.values(), ids=EYES)
def test_the_colour_blind_ramp_keeps_its_order(weights):
    rgb = np.array([list(bytes.fromhex(c[1:])) for c in steps(Themes().colours("colour-blind"))])
    lightness = (rgb / 255) ** 2.2 @ weights
    assert (lightness[1:] > 1.2 * lightness[:-1]).all()


colours = st.binary(min_size=3, max_size=3).map(lambda rgb: "#" + rgb.hex())


@given(colours, colours, colours)
def test_a_derived_ramp_is_legible_at_its_far_end_whatever_the_colours(paper, ink, error):
    theme = derive_theme("t", {"background": paper, "foreground": ink, "error": error})
    assert contrast(theme.colours["foreground"], theme.ramp[-1]) >= 4.5


def test_the_theme_in_the_docs_as_windows_would_save_it(home):
    docs = (Path(__file__).parents[2] / "docs/themes.md").read_text(encoding="utf-8")
    text = re.search(r"```toml\n(.*?)```", docs, re.DOTALL)[1].replace("colours", "Colors")
    folder = home / ".config/playground/themes"
    folder.mkdir(parents=True)
    (folder / "My Own.TOML").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert Themes().colours("my-own").colours["primary"] == "#e0a458"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[colours]\nbackground = "#000"', "colours.foreground is missing"),
        ('[colours]\nbackgrund = "#000"', 'Did you mean "background"'),
        ('[colours]\nbackground = "navy"', "a colour such as"),
        (
            '[colours]\nbackground = "000"\nforeground = "FFF"\n[ramp]\ntruecolor = ["#111"]',
            "5 colours",
        ),
        ("version = 2", "Upgrade"),
    ],
)
def test_a_fault_in_a_theme(text, words, home):
    (home / "t.toml").write_text(text)
    with pytest.raises(UsageError, match=words):
        read_theme(home / "t.toml")
