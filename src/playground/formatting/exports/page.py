"""One HTML page that needs nothing else, and may load nothing else."""

import base64
import hashlib
import json
import math
from collections.abc import Iterator
from pathlib import Path

import jinja2

from playground.analysis.confidence import (
    RAMP_LABELS,
    format_percent,
    listed_rows,
    ramp_step,
    remaining_mass,
)
from playground.config.files import bundled
from playground.config.themes import read_theme
from playground.core.comparison import Comparison
from playground.core.events import Token
from playground.core.reply import Reply
from playground.core.text import printable, spell_out
from playground.formatting.exports.layout import columns, score_line

_HERE = Path(__file__).parent


def write_page(comparison: Comparison) -> str:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"printable": printable, "spans": _spans, "score_line": score_line}
    script = (_HERE / "page.js").read_text(encoding="utf-8")
    return environment.from_string((_HERE / "page.html").read_text(encoding="utf-8")).render(
        title=comparison.title or "playground",
        columns=list(columns(comparison)),
        themes={name: read_theme(bundled("themes") / f"{name}.toml") for name in ("light", "dark")},
        legend=RAMP_LABELS,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _spans(reply: Reply) -> Iterator[tuple[str, str, str]]:
    """Each token's text, its class, and what its card says."""
    for token in reply.tokens:
        step = 0 if token.logprob is None else ramp_step(token.logprob)
        text = printable(token.text)
        kind = "unrated" if token.logprob is None and reply.coverage else f"s{step}"
        yield text.replace("\n", "↵\n") if step else text, kind, _card(token)


def _card(token: Token) -> str:
    rows = listed_rows(token)
    shares = [(spell_out(text), math.exp(logprob), marked) for text, logprob, marked in rows]
    shares += [("all others", remaining_mass(row.logprob for row in rows), False)] * bool(rows)
    facts = [token.note or "No probability was reported."]
    if token.logprob is not None:
        facts = [f"logprob {token.logprob:.3f}", *[f"rank {token.rank}"] * bool(token.rank)]
        facts += [] if token.entropy is None else [f"entropy {token.entropy:.2f} nats"]
    lines = [(name, format_percent(p), round(p, 3), int(marked)) for name, p, marked in shares]
    return json.dumps([" · ".join(facts), *lines], ensure_ascii=False, separators=(",", ":"))
