"""A diff as a file: one HTML page with its text tinted by divergence, or JSON."""

import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

from playground.core.diff import Compared, Diff
from playground.core.errors import UsageError
from playground.core.text import spell_out
from playground.reports.exports import Format, format_of
from playground.reports.exports.page import fill_page
from playground.runs.diff.kl import floats, token_spans
from playground.runs.diff.plot import plots
from playground.runs.diff.report import (
    KL_FLOORS,
    diff_json,
    figures_table,
    findings,
    format_chance,
    format_diff,
    format_kl,
    input_differences,
    kl_step,
    name_of,
    prompt_of,
    worst_tables,
)

DIFF_FORMATS = {
    "html": Format((".html", ".htm"), "", "one page, with plots and the tinted text"),
    "json": Format((".json",), "", "the figures and the worst tokens"),
}
# A browser is slow with more.
_MOST_TOKENS = 60_000


def diff_format(name: str | None, path: Path | None) -> str:
    if (name := name or (format_of(path, DIFF_FORMATS) if path else "json")) not in DIFF_FORMATS:
        raise UsageError("A diff is written as html or json. Name one, or a file with that ending.")
    return str(name)


def write_diff(diff: Diff, number: int | None, name: str) -> Iterable[str]:
    diff = diff.masked()
    if name == "json":
        return [json.dumps(diff_json(diff, number), ensure_ascii=False, allow_nan=False), "\n"]
    most, notes = _MOST_TOKENS // len(diff.models), list(findings(diff))
    if diff.count > most:
        notes.append(f"The text is shown up to its first {most:,} measured tokens.")
    return fill_page(
        Path(__file__).with_name("diff.html"),
        title=format_diff(diff),
        floors=KL_FLOORS,
        figures=figures_table(diff),
        plots=list(plots(diff)),
        worst=list(worst_tables(diff)),
        notes=notes,
        differences=input_differences(diff),
        texts=[
            (name_of(diff, each), prompt_of(diff, each), _spans(diff, each, most))
            for each in diff.models
            if each.kl
        ],
    )


def _spans(diff: Diff, model: Compared, most: int) -> Iterator[tuple[str, str, str, str]]:
    """Yield for each token the unmeasured text before it, its own, its class and its card."""
    done = 0
    pairs = zip(token_spans(diff)[:most].tolist(), floats(model.kl).tolist(), strict=False)
    for at, ((start, end, _), divergence) in enumerate(pairs):
        rows = [
            (
                f"{whose}: {spell_out(each.text)}",
                format_chance(logprob),
                0 if logprob is None else round(math.exp(logprob), 3),
                int(whose == "model"),
            )
            for each in model.candidates.get(at, ())[:5]
            for whose, logprob in (("reference", each.reference), ("model", each.model))
        ]
        card = json.dumps([f"KL {format_kl(divergence)}", *rows], ensure_ascii=False)
        yield (
            diff.text[done:start],
            diff.text[max(done, start) : end],
            "muted" if math.isnan(divergence) else f"s{kl_step(divergence)}",
            card,
        )
        done = end
