"""A token's card, which shows its probability and its alternatives."""

import math
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size
from rich.style import Style

from playground.analysis.confidence import (
    Row,
    format_percent,
    listed_rows,
    ramp_step,
    remaining_mass,
)
from playground.core.capabilities import Probabilities
from playground.core.events import Token
from playground.core.reply import Reply
from playground.core.text import spell_out
from playground.tui.bar import (
    Span,
    border,
    clip,
    framed,
    width_of,
    wrap_line,
)
from playground.tui.themes import Styles

WIDTH = 40
_BAR_CELLS, _PERCENT_CELLS = 12, 7
_EIGHTHS = " ▏▎▍▌▋▊▉"
_SOURCES = {
    Probabilities.RAW: "raw, before the sampler",
    Probabilities.POST_SAMPLER: "post-sampler",
    Probabilities.UNSTATED: "raw or post-sampler: not stated",
}


class Card:
    """A token's probability and its alternatives, as rows of spans."""

    def __init__(self, reply: Reply, token: Token, styles: Styles, width: int) -> None:
        self._reply = reply
        self._token = token
        self._styles = styles
        self._width = width
        self.scorer = ""
        """The model whose figures these are, if another model wrote the text."""
        self.can_branch = True
        self.buttons: list[Span] = []
        """The row of buttons. A card has one only while it is pinned to the cursor's token."""

    def lines(self, most_alternatives: int) -> list[list[Span]]:
        """Return the card's rows. Alternatives beyond the limit are added to "all others"."""
        styles, rows = self._styles, listed_rows(self._token, most_alternatives)
        body = self._table(rows) if rows else []
        for remark in (*self._remarks(), self.scorer and f"Scored by {self.scorer}."):
            wrapped = wrap_line(remark, self._width - 4)
            body += [[Span(line, styles.muted)] for line in wrapped]
        if 0 < width_of(self.buttons) < self._width - 2:
            body.append(self.buttons)

        source = clip(self._source(), self._width - 4) if rows else ""
        footer = Span(source and f" {source} ", styles.muted)
        return [
            border("╭╮", self._title(), [], styles.muted, self._width),
            *(framed(line, styles.muted, styles.text, self._width) for line in body),
            border("╰╯", [footer], [], styles.muted, self._width),
        ]

    def _source(self) -> str:
        return _SOURCES[self._reply.probabilities]

    def _table(self, rows: Sequence[Row]) -> list[list[Span]]:
        lines = [self._alternative(row) for row in rows]
        others = remaining_mass(row.logprob for row in rows)
        return [
            *self._clickable(rows, lines),
            self._row("all others", others, False, self._styles.muted),
        ]

    def _alternative(self, row: Row) -> list[Span]:
        styles, name, share = self._styles, spell_out(row.text), math.exp(row.logprob)
        if not row.ruled_out:
            return self._row(name, share, row.chosen)
        return [Span("✗ ", styles.warning), *self._row(name, share, False, styles.muted)[1:]]

    def _clickable(self, rows: Sequence[Row], lines: list[list[Span]]) -> list[list[Span]]:
        if not (self.buttons and self.can_branch):
            return lines
        return [
            [
                span._replace(action=f"screen.command('analysis:branch_to', [{number}])")
                for span in line
            ]
            for number, line in zip(self._row_numbers(rows), lines, strict=True)
        ]

    def _row_numbers(self, rows: Sequence[Row]) -> list[int]:
        """Return each row's place in the full list. A shortened list moves the chosen token up."""
        chosen = next((n for n, row in enumerate(listed_rows(self._token)) if row.chosen), 0)
        return [chosen if row.chosen else number for number, row in enumerate(rows)]

    def _title(self) -> list[Span]:
        token, styles = self._token, self._styles
        facts = [f"rank {token.rank}"] if token.rank else []
        facts += [f"id {token.id}"] if token.id is not None and token.span == 1 else []
        after = f" {' · '.join(facts)} " if facts and self._width >= WIDTH else " "
        step = 0 if token.logprob is None else ramp_step(token.logprob)
        name = clip(spell_out(token.as_written), self._width - 4 - len(after))
        style = styles.ramp[step] + Style(bold=True)
        return [Span(" ", styles.text), Span(name, style), Span(after, styles.muted)]

    def _remarks(self) -> list[str]:
        token = self._token
        if token.logprob is None:
            return ["Forced. " * token.forced + (token.note or self._why_no_probability())]
        figures = f"logprob {token.logprob:.3f}" if token.logprob <= -0.001 else ""
        figures = figures or f"logprob {token.logprob:.2g}"
        if token.entropy is not None:
            figures += f" · entropy {token.entropy:.2f} nats"
        remarks = [figures]
        if token.forced or token.ruled_out:
            by = "tool choice" if self._reply.tool_calls else "schema"
            ruled_out = f"✗ The {by} ruled these out." if token.ruled_out else ""
            remarks.append(f"Forced. {ruled_out}".strip() if token.forced else ruled_out)
        if token.span and token.span > 1:
            remarks.append(
                f"{token.span} tokens together, {format_percent(math.exp(token.logprob))}."
                + (" The alternatives are the first one's." if token.top else "")
            )
        elif not token.top:
            remarks.append("No alternatives were reported.")
        return remarks

    def _why_no_probability(self) -> str:
        top_n = self._reply.request.params.get("top_n")
        if top_n is None:
            return "This model gave no probabilities. The note under its reply says why."
        if top_n == 0:
            return "No probabilities were asked for: top-N was 0."
        return "The server gave no probability for this text."

    def _row(self, name: str, share: float, marked: bool, style: Style | None = None) -> list[Span]:
        styles = self._styles
        bar_cells = min(_BAR_CELLS, max(0, self._width - 24))
        room = max(1, self._width - 7 - bar_cells - _PERCENT_CELLS)
        name = clip(name, room)
        style = style or (styles.strong if marked else styles.text)
        return [
            Span("▸ " if marked else "  ", styles.primary),
            Span(name + " " * (room - cell_len(name) + 1), style),
            Span(
                share_bar(share, bar_cells),
                (styles.primary if marked else styles.muted) + styles.surface,
            ),
            Span(format_percent(share).rjust(_PERCENT_CELLS), style),
        ]


def share_bar(share: float, cells: int) -> str:
    whole, part = divmod(round(min(1, share) * cells * 8), 8)
    return set_cell_size("█" * whole + _EIGHTHS[part], cells)
