"""What the inspector says about a token, and where it goes."""

import math
import textwrap

from rich.cells import cell_len, set_cell_size
from rich.style import Style
from textual.geometry import Offset, Region, Size

from playground.analysis.confidence import chosen_row, format_percent, ramp_step, remaining_mass
from playground.core.capabilities import Probabilities
from playground.core.events import Token
from playground.core.reply import Reply
from playground.core.text import spell_out
from playground.tui.bar import Piece, clip, spread
from playground.tui.look import Look

WIDTH = 40
_BAR_CELLS, _PERCENT_CELLS = 12, 7
_EIGHTHS = " ▏▎▍▌▋▊▉"
_SOURCES = {
    Probabilities.RAW: "raw, before the sampler",
    Probabilities.POST_SAMPLER: "post-sampler",
    Probabilities.UNSTATED: "raw or post-sampler: not stated",
}


class Card:
    def __init__(self, reply: Reply, token: Token, look: Look, width: int) -> None:
        self._reply = reply
        self._token = token
        self._look = look
        self._width = width

    def lines(self, most_alternatives: int) -> list[list[Piece]]:
        """Alternatives that are cut for lack of room count among the others."""
        token, look = self._token, self._look
        top, chosen = token.top[:most_alternatives], chosen_row(token)
        rows = [(text, logprob, row == chosen) for row, (text, logprob) in enumerate(top)]
        if token.logprob is not None and (chosen is None or chosen >= len(top)):
            rows.append((token.text, token.logprob, True))
        body = [self._row(spell_out(text), math.exp(p), marked) for text, p, marked in rows]
        if rows:
            others = remaining_mass(logprob for _, logprob, _ in rows)
            body.append(self._row("all others", others, marked=False, style=look.muted))
        for remark in self._remarks():
            wrapped = textwrap.wrap(remark, max(1, self._width - 4))
            body += [[Piece(line, look.muted)] for line in wrapped]

        side = Piece("│", look.muted)
        inner = [
            spread([side, Piece(" ", look.text), *line], Piece(" ", look.text), [side], self._width)
            for line in body
        ]
        source = _SOURCES[self._reply.probabilities] if rows else ""
        bottom = self._edge(
            "╰╯", [Piece(source and f" {clip(source, self._width - 4)} ", look.muted)]
        )
        return [self._edge("╭╮", self._title()), *inner, bottom]

    def _title(self) -> list[Piece]:
        token, look = self._token, self._look
        facts = [f"rank {token.rank}"] if token.rank else []
        facts += [f"id {token.id}"] if token.id is not None and token.span == 1 else []
        after = f" {' · '.join(facts)} " if facts and self._width >= WIDTH else " "
        step = 0 if token.logprob is None else ramp_step(token.logprob)
        name = clip(spell_out(token.text), self._width - 4 - len(after))
        style = look.ramp[step] + Style(bold=True)
        return [Piece(" ", look.text), Piece(name, style), Piece(after, look.muted)]

    def _remarks(self) -> list[str]:
        token = self._token
        if token.logprob is None:
            return [token.note or self._why_unknown()]
        figures = f"logprob {token.logprob:.3f}" if token.logprob <= -0.001 else ""
        figures = figures or f"logprob {token.logprob:.2g}"
        if token.entropy is not None:
            figures += f" · entropy {token.entropy:.2f} nats"
        remarks = [figures]
        if token.span and token.span > 1:
            remarks.append(
                f"{token.span} tokens together, {format_percent(math.exp(token.logprob))}."
                + (" The alternatives are the first one's." if token.top else "")
            )
        elif not token.top:
            remarks.append("No alternatives were reported.")
        return remarks

    def _why_unknown(self) -> str:
        top_n = self._reply.request.params.get("top_n")
        if top_n is None:
            return "This model gave no probabilities. The note under its reply says why."
        if top_n == 0:
            return "No probabilities were asked for: top-N was 0."
        return "The server gave no probability for this text."

    def _row(
        self, name: str, share: float, marked: bool, style: Style | None = None
    ) -> list[Piece]:
        look = self._look
        bar_cells = min(_BAR_CELLS, max(0, self._width - 24))
        room = max(1, self._width - 7 - bar_cells - _PERCENT_CELLS)
        whole, part = divmod(round(share * bar_cells * 8), 8)
        bar = set_cell_size("█" * whole + _EIGHTHS[part], bar_cells)
        name = clip(name, room)
        style = style or (look.strong if marked else look.text)
        return [
            Piece("▸ " if marked else "  ", look.primary),
            Piece(name + " " * (room - cell_len(name) + 1), style),
            Piece(bar, (look.primary if marked else look.muted) + look.surface),
            Piece(format_percent(share).rjust(_PERCENT_CELLS), style),
        ]

    def _edge(self, corners: str, label: list[Piece]) -> list[Piece]:
        frame = self._look.muted
        start, end = [Piece(corners[0], frame), *label], [Piece(corners[1], frame)]
        return spread(start, Piece("─", frame), end, self._width)


def place(size: Size, token: Region, pane: Region, screen: Size) -> Offset | None:
    """Below the token, above it or beside it: wholly on the screen, and never over it."""
    x = max(pane.x, min(token.x - 2, pane.right - size.width))  # clear of other panes if it can be
    x = min(x, screen.width - size.width)
    y = min(max(0, token.y - size.height // 2), screen.height - size.height)
    for corner in (
        Offset(x, token.bottom),
        Offset(x, token.y - size.height),
        Offset(token.right + 1, y),
        Offset(token.x - size.width - 1, y),
    ):
        if screen.region.contains_region(Region(*corner, *size)):
            return corner
    return None
