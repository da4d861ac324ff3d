"""One row of a block, as styled segments."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from rich.segment import Segment
from rich.style import Style

from playground.analysis.confidence import Measure
from playground.tui.styles import Styles
from playground.tui.transcript.blocks import Block, StyledBlock, TokenBlock, cluster_start


class Mark(NamedTuple):
    """Characters of a block that are drawn in another style: the cursor, or a selection."""

    start: int
    end: int
    style: Style
    over: bool = False
    """Whether it adds to the tint instead of hiding it."""


def paint_row(
    block: Block, row: int, styles: Styles, measure: Measure | None, marks: Sequence[Mark]
) -> list[Segment]:
    text, base = block.wrapped.rows[row], block.wrapped.starts[row]
    shown = list(block.glyphs(row).shown)
    tone: Style = getattr(styles, block.tone)
    cell_styles = [tone] * len(text)
    runs: Iterable[tuple[int, int, Style]] = ()
    if isinstance(block, TokenBlock):
        runs = _tints(block, base, base + len(text), styles, measure)
    elif isinstance(block, StyledBlock):
        runs = block.style_runs(base, base + len(text))
    for start, end, style in runs:
        cell_styles[start - base : end - base] = [style] * (end - start)
    for mark in marks:
        start, end = max(0, mark.start - base), min(len(text), mark.end - base)
        if start < end:
            start = cluster_start(shown, start)
            style = cell_styles[end - 1] + mark.style if mark.over else mark.style
            cell_styles[start:end] = [style] * (end - start)
    if text.endswith("\n") and cell_styles[-1] not in (tone, styles.ramp[0], styles.reasoning):
        shown[-1] = "↵"  # or a line break's tint would be invisible

    marker = " " * len(block.marker) if row else block.marker
    segments = [Segment(marker, tone)] if marker else []
    at = 0
    for _, run in groupby(cell_styles, id):
        end = at + len(list(run))
        segments.append(Segment("".join(shown[at:end]), cell_styles[at]))
        at = end
    return segments


def _tints(
    block: TokenBlock, start: int, end: int, styles: Styles, measure: Measure | None
) -> Iterator[tuple[int, int, Style]]:
    first, tokens = block.token_at(max(start, block.bounds[0])), block.tokens
    plain = styles.ramp[0] if block.plain_tone == "text" else getattr(styles, block.plain_tone)
    for index in range(block.count if first is None else first, block.count):
        begins, ends = block.span(index)
        if begins >= end:
            return
        step = measure.step(tokens, index) if measure else None
        if ends > end and block.word_span(index)[0] >= end:  # only its space is on this row
            style = plain
        elif step is not None:
            style = styles.ramp[step] if step else plain
        elif measure and (block.has_figures or (block.is_answer and block.reply.is_score)):
            # Among rated tokens, a plain one would pass for a sure one.
            style = styles.reasoning if tokens.logprob(index) is None else plain
        elif (
            block.start is None and index % 2 and not block.has_figures
        ):  # a prompt's tokens are told apart by stripes
            style = styles.raised.text
        else:
            style = plain
        if tokens.is_forced(index):
            style += styles.forced
        elif index in block.special:
            style += styles.special
        yield max(begins, start), min(ends, end), style
