"""CSV, with a row for each token of each reply and each score."""

import csv
import io
import json
import math
from collections.abc import Iterator

from playground.core.comparison import Comparison
from playground.core.pane_names import label_of
from playground.core.reply import Reply
from playground.reports.results import end_json, fields_json, part_json

_PLACE = ("pane", "model", "turn", "attempt", "origin", "shown", "scored_by")
_TOKEN = ("position", "text", "logprob", "probability", "rank", "entropy", "id", "span", "top")
_ADDED = ("forced", "label", "reasoning", "tool_calls", "fields", "end")


def write_csv(comparison: Comparison) -> str:
    output = io.StringIO()
    writer = csv.DictWriter(output, (*_PLACE, *_TOKEN, *_ADDED))
    writer.writeheader()
    panes = comparison.lineup.panes
    for number, (pane, tree) in enumerate(zip(panes, comparison.trees, strict=True), 1):
        label = inert(label_of(pane, panes))
        for turn in tree.turns:
            attempt, shown = tree.attempts(turn).index(turn) + 1, int(turn in tree.path)
            where = (number, inert(str(turn.reply.model)), len(turn.lineage), attempt, turn.origin)
            for reply in (turn.reply, *turn.scores.values()):
                scorer = "" if reply is turn.reply else inert(str(reply.model))
                place = dict(zip(_PLACE, (*where, shown, scorer), strict=True), label=label)
                writer.writerows(place | row for row in _rows(reply))
    return output.getvalue()


def _rows(reply: Reply) -> Iterator[dict[str, object]]:
    """Yield a row for each token of the answer. The first has the reply's other parts too.

    Those get no rows of their own, since scripts join a reply's rows to get its answer.
    """
    calls = [part_json(call, lambda t: (t.as_written, t.logprob)) for call in reply.tool_calls]
    others: dict[str, object] = {
        "reasoning": inert(reply.reasoning_text),
        "tool_calls": _json(calls),
        "fields": _json(fields_json(reply)),
        "end": _json(end_json(reply) if reply.end_cause else None),
    }
    for position, t in enumerate(reply.tokens):
        probability = None if t.logprob is None else math.exp(t.logprob)
        top = json.dumps(t.top, ensure_ascii=False)
        values = (
            position,
            inert(t.text),
            t.logprob,
            probability,
            t.rank,
            t.entropy,
            t.id,
            t.span,
            top,
        )
        yield dict(zip(_TOKEN, values, strict=True), forced=int(t.forced)) | others
        others = {}
    if any(others.values()):
        yield others


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if value else ""


def inert(text: str) -> str:
    """Put a ' before text that a spreadsheet would run. Dropping one gives the text back."""
    return f"'{text}" if text.startswith("'") or is_formula(text) else text


def is_formula(text: str) -> bool:
    return text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
