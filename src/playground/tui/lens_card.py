"""The inspector's card as the sampler lens: raw beside sampled, and what is cut off struck out."""

import math
from collections.abc import Sequence

from rich.cells import set_cell_size
from rich.style import Style

from playground.analysis.confidence import Row, format_percent, listed_rows, remaining_mass
from playground.analysis.lens import Spread, sample_shares
from playground.core.capabilities import Probabilities
from playground.core.events import Token
from playground.core.params import Params, describe_params
from playground.core.reply import Reply
from playground.core.text import spell_out
from playground.tui.bar import Piece, clip
from playground.tui.card import Card, share_bar
from playground.tui.look import Look

_FIGURE_CELLS, _BAR_CELLS = 7, 7
_OFF = {"top_k": 0, "top_p": 1, "min_p": 0, "typical_p": 1}


class LensCard(Card):
    def __init__(
        self, reply: Reply, token: Token, look: Look, width: int, spread: Spread, params: Params
    ) -> None:
        super().__init__(reply, token, look, width)
        self._exact = spread.exact
        self._params = params
        self.left_out: list[str] = []
        self._sampled = sample_shares(spread, params)

    def _source(self) -> str:
        return "sampler lens · " + (
            "exact" if self._exact and not self.left_out else "an approximation"
        )

    def _table(self, rows: Sequence[Row]) -> list[list[Piece]]:
        shares, every = dict(enumerate(self._sampled.shares)), listed_rows(self._token)
        lines = [
            self._pair(
                spell_out(row.text), math.exp(row.logprob), shares.pop(number, None), row.chosen
            )
            for number, row in zip(map(every.index, rows), rows, strict=True)
        ]
        rest = [share for share in shares.values() if share is not None]
        name = "all others" if self._exact else "unknown"
        others = remaining_mass(row.logprob for row in rows)
        heading = "raw" + "sampled".rjust(1 + _BAR_CELLS + _FIGURE_CELLS)
        return [
            [Piece(heading.rjust(self._width - 4), self._look.muted)],
            *self._clickable(rows, lines),
            self._pair(name, others, sum(rest) if rest else None, False),
        ]

    def _remarks(self) -> list[str]:
        active = {name: value for name, value in self._params.items() if _OFF.get(name) != value}
        remarks = [" · ".join(describe_params({"temperature": 1, **active}))]
        if self._exact:
            count = self._sampled.survivors
            remarks.append(f"{count:,} token{'s' * (count > 1)} can be drawn.")
        else:
            remarks.append(f"Only the top {len(self._token.top)} are known.")
        if self.left_out:
            remarks.append(f"Not applied: {', '.join(self.left_out)}.")
        if self._reply.probabilities is Probabilities.UNSTATED:
            remarks.append("They are taken to be raw.")
        return remarks

    def _pair(self, name: str, raw: float, sampled: float | None, chosen: bool) -> list[Piece]:
        look = self._look
        room = max(1, self._width - 7 - _BAR_CELLS - 2 * _FIGURE_CELLS)
        style = look.muted if sampled is None else look.strong if chosen else look.text
        struck = style + Style(strike=sampled is None)
        name, percent = clip(name, room), format_percent(raw)
        gap = set_cell_size(name, room + _FIGURE_CELLS - len(percent))[len(name) :]
        outcome = "cut" if sampled is None else format_percent(sampled)
        return [
            Piece("▸ " if chosen else "  ", look.primary),
            *(Piece(name, struck), Piece(gap, style), Piece(percent, struck), Piece(" ", style)),
            Piece(share_bar(sampled or 0, _BAR_CELLS), look.primary + look.surface),
            Piece(outcome.rjust(_FIGURE_CELLS), style),
        ]
