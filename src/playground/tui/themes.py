"""Every theme by name: the files, then Textual's own. Each is read only when it is wanted."""

from dataclasses import replace
from typing import NamedTuple

from textual.color import Color
from textual.theme import BUILTIN_THEMES
from textual.theme import Theme as TextualTheme

from playground.config.files import bundled
from playground.config.saved_theme import configured_theme, read_saved_theme
from playground.config.settings import Config
from playground.config.themes import (
    DEFAULT_THEME,
    Theme,
    bundled_theme,
    derive_theme,
    read_theme,
    theme_files,
)
from playground.core.errors import UsageError
from playground.tui.styles import Styles, textual_theme

_ROLES = ("background", "foreground", "primary", "success", "warning", "error")


class ChosenTheme(NamedTuple):
    """The theme to start with."""

    name: str
    saved: bool = False
    """Whether it was chosen in the app, and not in the config."""
    notice: str = ""
    """Why it is not the one that was last chosen in the app, if that is news."""


class Themes:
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
        """Return the later of the app's and the config's choice. Only a faulty config raises."""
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
        """Read a theme's colours. Return None if it takes the terminal's, which are unknown."""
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
        # No tint is sure to be legible on unknown colours, so doubt is underlined instead.
        own = BUILTIN_THEMES[name]
        own = replace(own, variables={**own.variables, "border": "ansi_default"})
        return own, Styles(bundled_theme(DEFAULT_THEME), no_color=True)
