"""A reply as Rich text, for `rich.print`."""

from rich.style import Style
from rich.text import Text

from playground.analysis.confidence import ramp_step
from playground.config.themes import DEFAULT_THEME, bundled_theme
from playground.core.reply import Reply
from playground.core.text import printable
from playground.reports.summary import caption, remarks

_UNRATED = Style(dim=True, italic=True)


def reply_text(reply: Reply) -> Text:
    theme = bundled_theme(DEFAULT_THEME)
    # A tint sets the text's colour too, since the terminal's own is unknown.
    tints = [Style(), *(Style(color=theme.colours["foreground"], bgcolor=c) for c in theme.ramp)]
    text = Text()
    if reply.has_reasoning:
        text.append(printable(reply.reasoning_text) + "\n", _UNRATED)
    text.append(printable(reply.request.prefill), "dim")
    for index in range(len(reply.tokens)):
        if (logprob := reply.tokens.logprob(index)) is not None:
            style = tints[ramp_step(logprob)]
        else:  # among rated tokens, a plain one would pass for a sure one
            style = _UNRATED if reply.coverage else tints[0]
        text.append(printable(reply.tokens.texts[index]), style)
    lines = [Text(printable(line), "yellow") for line in remarks(reply)]
    return Text("\n").join(filter(None, [text, *lines, Text(printable(caption(reply)), "dim")]))
