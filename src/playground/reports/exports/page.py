"""One HTML page that needs nothing else, and may load nothing else."""

import base64
import hashlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import jinja2

from playground.analysis.confidence import (
    RAMP_LABELS,
    format_percent,
    ramp_step,
)
from playground.config.themes import bundled_theme
from playground.core.comparison import Comparison
from playground.core.events import Token
from playground.core.text import printable
from playground.reports.exports.layout import columns, score_line
from playground.reports.summary import format_end
from playground.reports.token_card import as_shown, facts, shares

_HERE = Path(__file__).parent


def write_page(comparison: Comparison) -> str:
    title = comparison.title or "playground"
    return "".join(fill_page(_HERE / "page.html", title=title, columns=list(columns(comparison))))


def fill_page(template: Path, **variables: object) -> Iterator[str]:
    """Yield a page in pieces. Its template extends base.html, and may import tokens.html."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, _HERE]),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"printable": printable, "spans": _spans, "score_line": score_line}
    environment.filters["format_end"] = format_end
    script = (_HERE / "page.js").read_text(encoding="utf-8")
    return environment.get_template(template.name).generate(
        themes={name: bundled_theme(name) for name in ("light", "dark")},
        legend=RAMP_LABELS,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **variables,
    )


def _spans(tokens: Iterable[Token], written: bool = False) -> Iterator[tuple[str, str, str]]:
    """Yield each token's text, its class, and what its card says. `written` shows markers too."""
    tokens = list(tokens)
    rated = any(token.logprob is not None for token in tokens)
    for token in tokens:
        step = 0 if token.logprob is None else ramp_step(token.logprob)
        text = printable(as_shown(token) if written else token.text)
        kind = "unrated" if token.logprob is None and rated else f"s{step}"
        kind += " forced" if token.forced else ""
        yield text.replace("\n", "↵\n") if step else text, kind, _card(token)


def _card(token: Token) -> str:
    rows = [
        (name, format_percent(p), round(p, 3), int(chosen)) for name, p, chosen in shares(token)
    ]
    return json.dumps([facts(token), *rows], ensure_ascii=False, separators=(",", ":"))
