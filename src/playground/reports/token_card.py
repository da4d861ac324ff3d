"""What hovering over a token shows, in an exported page and in a notebook."""

import math
from typing import NamedTuple

from playground.analysis.confidence import listed_rows, remaining_mass
from playground.core.events import Token
from playground.core.text import spell_out


class Share(NamedTuple):
    name: str
    probability: float
    chosen: bool


def shares(token: Token) -> list[Share]:
    """Return a row for each of a token's alternatives, and one for all the others together."""
    rows = listed_rows(token)
    listed = [
        Share("✗ " * row.ruled_out + spell_out(row.text), math.exp(row.logprob), row.chosen)
        for row in rows
    ]
    others = Share("all others", remaining_mass(row.logprob for row in rows), False)
    return [*listed, others] if rows else []


def facts(token: Token) -> str:
    if token.logprob is None:
        return token.note or "No probability was reported."
    words = [f"logprob {token.logprob:.3f}"]
    if token.rank:
        words.append(f"rank {token.rank}")
    if token.entropy is not None:
        words.append(f"entropy {token.entropy:.2f} nats")
    if token.forced:
        words.append("forced")
    return " · ".join([*words, "✗ ruled out"] if token.ruled_out else words)


def as_shown(token: Token) -> str:
    """Return a token as it was written. A marker's line breaks are shown as symbols."""
    return token.text if token.raw is None else marker_text(token.raw, token.text)


def marker_text(raw: str, text: str) -> str:
    before, own, after = raw.partition(text) if text else (raw, "", "")
    return before.replace("\n", "↵") + own + after.replace("\n", "↵")
