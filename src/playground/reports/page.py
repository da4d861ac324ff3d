"""Filling in a self-contained HTML page, whose security policy lets it load nothing else."""

import base64
import hashlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import jinja2

from playground.analysis.confidence import RAMP_LABELS, format_percent, ramp_step
from playground.analysis.validation import marked_problems
from playground.config.themes import bundled_theme
from playground.core.events import Token
from playground.core.text import printable
from playground.reports.summary import format_end
from playground.reports.token_card import as_shown, facts, shares

_TEMPLATES = Path(__file__).with_name("templates")


def fill_page(template: Path, **variables: object) -> Iterator[str]:
    """Yield a page in pieces. Its template extends base.html, and may import tokens.html."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, _TEMPLATES]),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "printable": printable,
        "spans": _spans,
        "format_end": format_end,
        "marked_problems": marked_problems,
    }
    script = (_TEMPLATES / "page.js").read_text(encoding="utf-8")
    return environment.get_template(template.name).generate(
        themes={name: bundled_theme(name) for name in ("light", "dark")},
        legend=RAMP_LABELS,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **variables,
    )


def _spans(tokens: Iterable[Token], written: bool = False) -> Iterator[tuple[str, str, str]]:
    """Yield each token's text, its class, and its hover card. `written` shows markers too."""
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
