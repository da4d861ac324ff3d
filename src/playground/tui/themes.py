"""Themes by name, from files or from Textual, and the styles that our widgets paint with."""

from dataclasses import replace
from typing import NamedTuple

from rich.style import Style
from textual.color import Color
from textual.theme import BUILTIN_THEMES
from textual.theme import Theme as TextualTheme

from playground.config.files import bundled
from playground.config.loading import Config
from playground.config.saved_theme import configured_theme, read_saved_theme
from playground.config.themes import (
    DEFAULT_THEME,
    Theme,
    bundled_theme,
    derive_theme,
    read_theme,
    theme_files,
)
from playground.core.errors import UsageError

_RAMP_WITHOUT_COLOUR = (
    "none",
    "none",
    "underline",
    "underline",
    "bold underline",
    "bold underline",
)
_ROLES = ("background", "foreground", "primary", "success", "warning", "error")


def textual_theme(theme: Theme) -> TextualTheme:
    colours = theme.colours
    return TextualTheme(
        name=theme.name,
        dark=theme.dark,
        primary=colours["primary"],
        accent=colours["primary"],
        success=colours["success"],
        warning=colours["warning"],
        error=colours["error"],
        foreground=colours["foreground"],
        background=colours["background"],
        surface=colours["surface"],
        panel=colours["surface"],
        variables={
            # Textual would round these, and they have to match what our own widgets paint.
            "background": colours["background"],
            "surface": colours["surface"],
            "border": colours["primary"],
            "border-blurred": colours["border"],
            "text-muted": colours["muted"],
            "block-cursor-background": colours["primary"],
            "block-cursor-foreground": colours["background"],
            "scrollbar": colours["border"],
            "scrollbar-background": colours["background"],
        },
    )


class Styles:
    """A theme's Rich styles, built once so that painting a token is only a lookup."""

    def __init__(self, theme: Theme, no_color: bool, raised: bool = False) -> None:
        colours = dict(theme.colours)
        if raised:
            colours |= {"background": colours["surface"], "surface": colours["background"]}
        self.raised: Styles = self if raised else Styles(theme, no_color, raised=True)
        """The same styles on the surface colour, for cards that float above the panes."""

        def style(name: str, plain: str = "none", on: str = colours["background"]) -> Style:
            return Style.parse(plain) if no_color else Style(color=colours[name], bgcolor=on)

        self.text = style("foreground")
        self.strong = self.text + Style(bold=True)
        self.muted = style("muted", "dim")
        self.reasoning = self.muted + Style(italic=True)
        self.border = style("border", "dim")
        self.primary = style("primary", "bold")
        self.success = style("success")
        self.warning = style("warning")
        self.error = style("error", "bold")
        self.selected = style("background", "reverse", on=colours["primary"])
        self.cursor = style("background", "reverse", on=colours["foreground"])
        self.branch = Style(underline=True, bold=True, italic=no_color or None)
        self.forced = Style(underline=True, italic=True)
        self.lowered = style("error", "dim") + Style(italic=True)
        self.chosen = Style(reverse=True) if no_color else Style(bold=True, underline=True)
        """Marks the chosen item without hiding its tint."""
        self.special = Style(bold=True) if no_color else Style(bold=True, color=colours["primary"])
        self.surface = Style() if no_color else Style(bgcolor=colours["surface"])
        self.tinted = not no_color
        """Whether the ramp is of tints, and not of underlines."""
        tints = (colours["background"], *theme.ramp)
        self.ramp = [
            style("foreground", plain, on=tint)
            for plain, tint in zip(_RAMP_WITHOUT_COLOUR, tints, strict=True)
        ]


class ChosenTheme(NamedTuple):
    """The theme to start with."""

    name: str
    saved: bool = False
    """Whether it was chosen in the app, and not in the config."""
    notice: str = ""
    """A warning to show if the theme that was last chosen in the app is not used."""


class Themes:
    """Finds the themes. A theme's file is read only when it is used."""

    def __init__(self, truecolor: bool = True, no_color: bool = False) -> None:
        self._truecolor = truecolor
        self._no_color = no_color
        self._files = theme_files()

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self._files, *BUILTIN_THEMES]))

    def origin(self, name: str) -> str:
        if name not in self._files:
            return "Textual"
        return "" if self._files[name].parent == bundled("themes") else "yours"

    def chosen(self, config: Config) -> ChosenTheme:
        """Return the theme that was chosen last, in the app or the config. A bad config raises."""
        named = configured_theme(config)
        name = DEFAULT_THEME if named is None else config.theme.location.choose(named, self.names)
        try:
            saved = read_saved_theme()
            if saved and saved.outranks(config):
                if saved.name not in self.names:
                    raise UsageError(f'There is no theme "{saved.name}" any more.')
                self.colours(saved.name)  # a broken file must not stop the launch
                return ChosenTheme(saved.name, saved=True)
        except UsageError as error:
            return ChosenTheme(name, notice=f"The saved theme is not used. {error}")
        if saved and saved.is_out_of_date(config) and saved.name != name:
            notice = f'The config\'s theme has changed, so "{name}" replaces "{saved.name}".'
            return ChosenTheme(name, notice=notice)
        return ChosenTheme(name)

    def colours(self, name: str) -> Theme | None:
        """Read a theme's colours. Return None for a theme that uses the terminal's own."""
        if name in self._files:
            theme = read_theme(self._files[name])
        elif BUILTIN_THEMES[name].ansi:
            return None
        else:
            made = BUILTIN_THEMES[name].to_color_system().generate()
            theme = derive_theme(
                name, {role: Color.parse(made[role]).hex6.lower() for role in _ROLES}
            )
        return theme if self._truecolor else theme.for_256_colours()

    def load(self, name: str) -> tuple[TextualTheme, Styles]:
        if theme := self.colours(name):
            return textual_theme(theme), Styles(theme, self._no_color)
        # No tint is sure to be legible on unknown colours, so unsure tokens are underlined.
        own = BUILTIN_THEMES[name]
        own = replace(own, variables={**own.variables, "border": "ansi_default"})
        return own, Styles(bundled_theme(DEFAULT_THEME), no_color=True)
