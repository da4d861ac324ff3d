"""A reply as HTML for a notebook.

Notebooks strip scripts and style sheets, so the tints are inline and the hover is a title.
"""

from html import escape

from playground.analysis.confidence import RAMP_LABELS, format_percent, ramp_step
from playground.config.themes import Theme, bundled_theme
from playground.core.events import Token
from playground.core.reply import Reply
from playground.core.text import printable
from playground.formatting.summary import caption, remarks
from playground.formatting.token_card import facts, shares

# A notebook keeps its outputs in its file, and a token's hover takes about 300 bytes.
_MOST_TINTED = 10_000


def reply_html(reply: Reply) -> str:
    # Its own background and text colour, since the notebook's may be light or dark.
    theme = bundled_theme("light")
    colours = theme.colours
    muted, small = f"color:{colours['muted']}", "font-size:.85em;margin-top:.4em"
    blocks = []
    if reply.has_reasoning:
        reasoning = _text(reply.reasoning_text)
        blocks.append(f'<details style="{muted}"><summary>Reasoning</summary>{reasoning}</details>')
    tinted = reply.tokens.between(0, min(len(reply.tokens), _MOST_TINTED))
    answer = "".join(_token(token, theme, rated=bool(reply.coverage)) for token in tinted)
    if rest := "".join(reply.tokens.texts[_MOST_TINTED:]):
        title = f"Only the first {_MOST_TINTED:,} tokens are tinted here."
        answer += f'<span style="{muted};font-style:italic" title="{title}">{_text(rest)}</span>'
    prefill = f'<span style="{muted}">{_text(reply.request.prefill)}</span>'
    blocks.append(f'<div dir="auto">{prefill}{answer}</div>')
    warning = f"color:{colours['warning']}"
    blocks += (f'<div style="{warning};{small}">{_text(line)}</div>' for line in remarks(reply))
    legend = _legend(theme) if reply.coverage else ""
    blocks.append(f'<div style="{muted};{small}">{_text(caption(reply))} {legend}</div>')
    box = (
        f"background:{colours['background']};color:{colours['foreground']};padding:.6em .8em;"
        "border-radius:.4em;font-family:ui-monospace,monospace;line-height:1.6;"
        "white-space:pre-wrap;overflow-wrap:anywhere"
    )
    # The classes keep MathJax from typesetting whatever stands between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{box}">{"".join(blocks)}</div>'


def _token(token: Token, theme: Theme, rated: bool) -> str:
    text, style = _text(token.text), ""
    if token.logprob is None:
        style = f"color:{theme.colours['muted']};font-style:italic" if rated else ""
    elif step := ramp_step(token.logprob):
        text, style = text.replace("\n", "↵\n"), f"background:{theme.ramp[step - 1]}"
    rows = [f"{'▸' if c else ' '} {format_percent(p):>6}  {name}" for name, p, c in shares(token)]
    title = _text("\n".join([*rows, facts(token)]))
    return f'<span style="{style}" title="{title}">{text}</span>'


def _legend(theme: Theme) -> str:
    tints = (theme.colours["background"], *theme.ramp)
    ink = theme.colours["foreground"]
    swatches = (
        f'<span style="background:{tint};color:{ink}"> {_text(label)} </span>'
        for tint, label in zip(tints, RAMP_LABELS, strict=True)
    )
    return f'<span style="white-space:pre">{"".join(swatches)}</span>'


def _text(text: str) -> str:
    return escape(printable(text))
