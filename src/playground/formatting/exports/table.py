"""CSV, with a row for each token of each reply and each score."""

import csv
import io
import json
import math

from playground.core.comparison import Comparison

_HEADER = (
    "pane", "model", "turn", "attempt", "origin", "shown", "scored_by", "position", "text",
    "logprob", "probability", "rank", "entropy", "id", "span", "top",
)  # fmt: skip


def write_csv(comparison: Comparison) -> str:
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(_HEADER)
    for pane, tree in enumerate(comparison.trees, 1):
        for turn in tree.turns:
            attempt, shown = tree.attempts(turn).index(turn) + 1, int(turn in tree.path)
            where = (pane, _inert(str(turn.reply.model)), len(turn.lineage), attempt, turn.origin)
            for reply in (turn.reply, *turn.scores.values()):
                scorer = "" if reply is turn.reply else _inert(str(reply.model))
                writer.writerows(
                    (
                        *(*where, shown, scorer, position, _inert(t.text), t.logprob),
                        None if t.logprob is None else math.exp(t.logprob),
                        *(t.rank, t.entropy, t.id, t.span, json.dumps(t.top, ensure_ascii=False)),
                    )
                    for position, t in enumerate(reply.tokens)
                )
    return output.getvalue()


def _inert(text: str) -> str:
    """Put a ' before text that a spreadsheet would run. Dropping one gives the text back."""
    risky = text.startswith(("'", "\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if risky else text
