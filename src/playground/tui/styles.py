"""A theme as Textual's colours, and as the few styles that our own widgets paint with."""

from rich.style import Style
from textual.theme import Theme as TextualTheme

from playground.config.themes import Theme

_RAMP_WITHOUT_COLOUR = (
    "none",
    "none",
    "underline",
    "underline",
    "bold underline",
    "bold underline",
)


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
        """Marks what is chosen, and leaves its tint to be seen."""
        self.special = Style(bold=True) if no_color else Style(bold=True, color=colours["primary"])
        self.surface = Style() if no_color else Style(bgcolor=colours["surface"])
        self.tinted = not no_color
        """Whether the ramp is of tints, and not of underlines."""
        tints = (colours["background"], *theme.ramp)
        self.ramp = [
            style("foreground", plain, on=tint)
            for plain, tint in zip(_RAMP_WITHOUT_COLOUR, tints, strict=True)
        ]
