"""A reply, or any tinted text, as HTML for a notebook.

Notebooks strip scripts and style sheets, so the tints are inline and the hover is a title.
"""

from collections.abc import Iterable
from html import escape
from itertools import islice
from typing import NamedTuple

from playground.analysis.confidence import RAMP_LABELS, format_percent, ramp_step
from playground.analysis.validation import marked_problems
from playground.config.themes import Theme, bundled_theme
from playground.core.events import Token
from playground.core.reply import Reply
from playground.core.text import printable
from playground.core.token_list import TokenList
from playground.reports.summary import caption, warnings
from playground.reports.token_card import facts, shares

# A notebook keeps its outputs in its file, and a token's hover takes about 300 bytes.
_MOST_TINTED = 10_000


def reply_html(reply: Reply) -> str:
    # Its own background and text colour, since the notebook's may be light or dark.
    theme = bundled_theme("light")
    colours = theme.colours
    muted, small = f"color:{colours['muted']}", "font-size:.85em;margin-top:.4em"
    blocks = []
    if reply.has_reasoning:
        reasoning = _tinted(reply.reasoning, theme)
        blocks.append(f'<details style="{muted}"><summary>Reasoning</summary>{reasoning}</details>')
    answer = _tinted(reply.tokens, theme)
    prefill = f'<span style="{muted}">{_text(reply.request.prefill)}</span>'
    blocks.append(f'<div dir="auto">{prefill}{answer}</div>')
    for call in reply.tool_calls:
        name = f'<span style="color:{colours["primary"]}">→ {_text(call.name)}</span>'
        blocks.append(f"<div>{name} {_tinted(call.token_list, theme)}</div>")
    problems = (each for call in reply.tool_calls for each in marked_problems(call))
    lines = [*problems, *warnings(reply)]
    warning = f"color:{colours['warning']}"
    blocks += (f'<div style="{warning};{small}">{_text(line)}</div>' for line in lines)
    blocks.append(f'<div style="{muted};{small}">{_text(caption(reply))}</div>')
    if reply.coverage:
        blocks.append(f'<div style="{small}">{_legend(theme)}</div>')
    return _boxed(blocks, theme)


class Tinted(NamedTuple):
    text: str
    step: int | None
    """Its step of the ramp, which is negative for the opposite effect, or None to dim it."""
    hover: str = ""


def passages_html(
    sentences: Iterable[str], passages: Iterable[tuple[str, Iterable[Tinted]]], legend: str
) -> str:
    """Return some findings, and then tinted texts under their headings."""
    theme, left = bundled_theme("light"), _MOST_TINTED
    muted = f"color:{theme.colours['muted']}"
    styles = {None: muted, 0: ""} | {n: f"background:{c}" for n, c in enumerate(theme.ramp, 1)}
    lowered = f"color:{theme.colours['error']};font-style:italic"
    blocks = [
        f"<div>{_text(each)}</div>" if at else f"<div><b>{_text(each)}</b></div>"
        for at, each in enumerate(sentences)
    ]
    for heading, pieces in passages:
        spans = [
            f'<span style="{styles.get(step, lowered)}" title="{_text(hover)}">{_text(text)}</span>'
            for text, step, hover in islice(pieces, left)
        ]
        blocks.append(f'<div style="{muted};margin-top:.8em">{_text(heading)}</div>')
        blocks.append(f'<div dir="auto">{"".join(spans)}</div>')
        if not (left := left - len(spans)):
            legend += f" Only the first {_MOST_TINTED:,} tokens are shown."
            break
    blocks.append(f'<div style="{muted};font-size:.85em;margin-top:.4em">{_text(legend)}</div>')
    return _boxed(blocks, theme)


def _boxed(blocks: Iterable[str], theme: Theme) -> str:
    colours = theme.colours
    box = (
        f"background:{colours['background']};color:{colours['foreground']};padding:.6em .8em;"
        "border-radius:.4em;font-family:ui-monospace,monospace;line-height:1.6;"
        "white-space:pre-wrap;overflow-wrap:anywhere"
    )
    # The classes keep MathJax from typesetting whatever stands between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{box}">{"".join(blocks)}</div>'


def _tinted(tokens: TokenList, theme: Theme) -> str:
    shown = [token for token in tokens.between(0, min(len(tokens), _MOST_TINTED)) if token.text]
    if all(token.logprob is None for token in shown):
        return _text("".join(tokens.texts))
    html = "".join(_token(token, theme) for token in shown)
    if rest := "".join(tokens.texts[_MOST_TINTED:]):
        title = f"Only the first {_MOST_TINTED:,} tokens are tinted here."
        html += f'<span style="{_unrated(theme)}" title="{title}">{_text(rest)}</span>'
    return html


def _unrated(theme: Theme) -> str:
    return f"color:{theme.colours['muted']};font-style:italic"


def _token(token: Token, theme: Theme) -> str:
    text, style = _text(token.text), ""
    if token.logprob is None:
        style = _unrated(theme)
    elif step := ramp_step(token.logprob):
        text, style = text.replace("\n", "↵\n"), f"background:{theme.ramp[step - 1]}"
    style += ";font-style:italic;text-decoration:underline" if token.forced else ""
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
