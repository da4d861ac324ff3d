"""Size and speed against divergence, so that one of several models can be picked."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from rich.columns import Columns
from rich.console import Group, RenderableType
from rich.text import Text

from playground.core.diff import Compared, Diff
from playground.core.text import format_bytes, one_line
from playground.reports.tables import tables_view
from playground.runs.diff.kl import kl_figures
from playground.runs.diff.report import figures_table, format_kl, input_differences, worst_tables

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
            if (x := figure(model)) and (y := kl_figures(model).mean) is not None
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
    if drawn := [_drawn(plot) for plot in plots(diff)]:
        parts += [Text(), Columns(drawn, padding=(1, 2))]
    if worst := list(worst_tables(diff)):
        parts += [Text(), tables_view(worst)]
    return Group(*parts)


def _drawn(plot: Plot) -> Text:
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
