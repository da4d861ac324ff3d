"""A diff's plots, its view in a terminal, and its report."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from rich.columns import Columns
from rich.console import Group, RenderableType
from rich.text import Text

from playground.core.diff import Compared, Diff
from playground.core.text import format_bytes, one_line, spell_out
from playground.reports.formats import Block, Report
from playground.reports.notebook import Tinted
from playground.reports.page import fill_page
from playground.reports.tables import tables_view
from playground.runs.diff.kl import compared_places, figures_of, finite, floats, token_spans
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
    positions_of,
    prompt_of,
    worst_tables,
)

_COLUMNS, _ROWS, _AXIS = 28, 8, 8


class Point(NamedTuple):
    name: str
    x: float
    y: float
    """From 0 to 1, like `x`."""


class Plot(NamedTuple):
    title: str
    left: str
    right: str
    top: str
    points: list[Point]


def plots(diff: Diff) -> Iterator[Plot]:
    """Yield a plot for the size and one for the speed, if several models have them."""
    axes: list[tuple[str, Callable[[Compared], float | None], Callable[[float], str]]] = [
        ("Mean KL by size", lambda each: each.weight_bytes, lambda x: format_bytes(int(x))),
        ("Mean KL by speed", lambda each: each.tokens_per_s, lambda x: f"{x:.0f} tok/s"),
    ]
    for title, figure, words in axes:
        found = [
            (str(number), x, y)
            for number, model in enumerate(diff.models, 1)
            if (x := figure(model)) and (y := figures_of(diff, model).mean) is not None
        ]
        if len(found) > 1:
            low, high = min(x for _, x, _ in found), max(x for _, x, _ in found)
            top = max(y for _, _, y in found)
            points = [Point(n, (x - low) / (high - low or 1), y / (top or 1)) for n, x, y in found]
            yield Plot(title, words(low), words(high), format_kl(top), points)


def diff_view(diff: Diff) -> Group:
    """Return all that a terminal shows of a diff."""
    parts: list[RenderableType] = [Text(one_line(text), "bold") for text in input_differences(diff)]
    parts += [*[Text()] * bool(parts), tables_view([figures_table(diff)])]
    if drawn := [_text_plot(plot) for plot in plots(diff)]:
        parts += [Text(), Columns(drawn, padding=(1, 2))]
    if worst := list(worst_tables(diff)):
        parts += [Text(), tables_view(worst)]
    return Group(*parts)


def _text_plot(plot: Plot) -> Text:
    rows = [[" "] * _COLUMNS for _ in range(_ROWS)]
    for name, x, y in plot.points:
        row, wanted = rows[round((1 - y) * (_ROWS - 1))], round(x * (_COLUMNS - len(name)))
        free = (
            at
            for at in range(_COLUMNS - len(name) + 1)
            if not "".join(row[max(0, at - 1) : at + len(name) + 1]).strip()
        )
        at = min(free, key=lambda at: abs(at - wanted), default=wanted)
        row[at : at + len(name)] = name
    text = Text.assemble((plot.title, "bold"), no_wrap=True)
    for label, row in zip([plot.top, *[""] * (_ROWS - 2), "0"], rows, strict=True):
        text.append(f"\n{label:>{_AXIS - 1}}{'┤' if label else '│'}", "dim").append("".join(row))
    axis = f"\n{'└':>{_AXIS}}{'─' * _COLUMNS}\n{'':{_AXIS}}"
    return text.append(axis + plot.left + plot.right.rjust(_COLUMNS - len(plot.left)), "dim")


# A browser is slow with more.
_MOST_TOKENS = 60_000


_FIELDS = ("model", "label", "at", "text", "kl", "same_top", "logprob", "reference_logprob")


class DiffReport(Report):
    """Its records are the measured tokens under each model. An infinite figure is None."""

    def __init__(self, diff: Diff, number: int | None) -> None:
        self.title = format_diff(diff)
        self._diff, self._number = diff.masked(), number

    def document(self) -> list[str]:
        record = msgspec.to_builtins(self._diff, builtin_types=(bytes, bytearray), str_keys=True)
        document = diff_json(self._diff, self._number) | {"record": record}
        # The arrays are in hexadecimal, since base64 can by chance look like a key.
        text = json.dumps(document, ensure_ascii=False, allow_nan=False, default=lambda a: a.hex())
        return [text, "\n"]

    def page(self) -> Iterator[str]:
        return _page(self._diff)

    def blocks(self) -> Iterator[Block]:
        yield input_differences(self._diff)
        yield figures_table(self._diff)._replace(title="")
        yield list(findings(self._diff))
        yield from worst_tables(self._diff)

    def columns(self) -> Sequence[str]:
        return _FIELDS

    def records(self) -> Iterator[dict[str, Any]]:
        diff = self._diff
        spans, positions = token_spans(diff), positions_of(diff)
        reference = floats(diff.reference.logprobs)
        for model in diff.models:
            arrays = floats(model.kl), floats(model.logprobs), reference
            for at in compared_places(model).tolist():
                kl, *logprobs = (finite(each[at]) for each in arrays)
                same_top = None if diff.positions else bool(model.same_top[at])
                token = positions[at], diff.text[spans[at, 0] : spans[at, 1]]
                values = (model.model, model.label or None, *token, kl, same_top, *logprobs)
                yield dict(zip(_FIELDS, values, strict=True))


def tinted_text(diff: Diff, model: Compared) -> Iterator[Tinted]:
    done = 0
    for (start, end, _), kl in zip(token_spans(diff), map(float, floats(model.kl)), strict=False):
        yield from [Tinted(diff.text[done:start], None)] * (int(start) > done)
        step = None if math.isnan(kl) else kl_step(kl)
        yield Tinted(diff.text[max(done, start) : end], step, f"KL {format_kl(kl)}")
        done = int(end)


def _page(diff: Diff) -> Iterator[str]:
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
