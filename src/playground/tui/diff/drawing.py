"""The table, the legend and the two distributions of the diff screen."""

import math

from playground.core.diff import Compared, Diff
from playground.core.text import spell_out
from playground.runs.diff.report import KL_FLOORS, figures_table, format_chance, name_of
from playground.tui.bar import Span, padded
from playground.tui.themes import Styles
from playground.tui.widgets.legend import floor_swatches
from playground.tui.widgets.reports import table

_NAME_CELLS, _FIGURE_CELLS, _WIDEST_BAR = 16, 8, 40
_NOT_KEPT = " Only the worst tokens of a long text keep their alternatives."


def figures(diff: Diff, chosen: int, rows: int, width: int, styles: Styles) -> list[list[Span]]:
    """Return the reference's row, and those of the models around the chosen one."""
    figures = figures_table(diff)
    reference, *others = figures.rows
    cells = [
        [Span(f"  {text}" if not at else text, styles.muted) for at, text in enumerate(row)]
        for row in (figures.header, reference)
    ]
    top = max(0, chosen - rows + 1)
    for at, (name, *rest) in enumerate(others[top : top + rows], top):
        style, mark = (styles.strong, "▸") if at == chosen else (styles.text, " ")
        cells.append(
            [Span(text, style, f"screen.choose({at})") for text in (f"{mark} {name}", *rest)]
        )
    return table(cells, width - 1)


def legend(styles: Styles) -> list[Span]:
    return [Span(" KL ", styles.muted), *floor_swatches(KL_FLOORS, styles)]


def distributions(
    diff: Diff,
    model: Compared,
    at: int,
    logprobs: tuple[float, float],
    rows: int,
    width: int,
    styles: Styles,
) -> list[list[Span]]:
    """Return both distributions at a token. `logprobs` are the two models' for that token."""
    bar = max(1, min(_WIDEST_BAR, (width - _NAME_CELLS - 3) // 2 - _FIGURE_CELLS - 2))
    column = bar + _FIGURE_CELLS + 2
    names = (padded(name_of(diff, each), column, 1) for each in (diff.reference, model))
    lines = [[Span(" " * (_NAME_CELLS + 3) + "".join(names), styles.muted)]]

    def line(name: str, is_next: bool, *figures: float | None) -> list[Span]:
        label = padded(name, _NAME_CELLS, 1)
        spans = [
            Span(f" {'▸' if is_next else ' '} {label}", styles.strong if is_next else styles.text)
        ]
        for logprob in figures:
            cells = 0 if logprob is None else round(bar * math.exp(logprob))
            spans.append(Span(f"{format_chance(logprob):>{_FIGURE_CELLS - 2}}  ", styles.text))
            spans.append(
                Span(("█" * cells).ljust(bar + 2), styles.primary if is_next else styles.muted)
            )
        return spans

    if candidates := model.candidates.get(at):
        shown = candidates[:rows]
        if not any(each.is_next for each in shown):
            shown[-1:] = [each for each in candidates if each.is_next]
        lines += (
            line(spell_out(each.text), each.is_next, each.reference, each.model) for each in shown
        )
    elif diff.positions is None:
        lines += [line("this token", True, *logprobs), [Span(_NOT_KEPT, styles.muted)]]
    return [*lines, *[[]] * rows][: rows + 1]
