"""The inspector's card while the sampler lens is on."""

import math
from collections.abc import Sequence

from rich.cells import set_cell_size
from rich.style import Style

from playground.analysis.confidence import Row, format_percent, remaining_mass
from playground.core.capabilities import Probabilities
from playground.core.events import Token
from playground.core.params import PARAMS, SWITCHES, Params, describe_params
from playground.core.reply import Reply
from playground.core.text import spell_out
from playground.core.tools import named_tool
from playground.reports.quantities import format_count
from playground.sampling.lens import Distribution, left_out, sample_shares
from playground.tui.bar import Span, clip
from playground.tui.inspector.card import Card, share_bar
from playground.tui.themes import Styles

_FIGURE_CELLS, _BAR_CELLS = 7, 7
_BIASES = ("logit_bias", "bias_text")


class LensCard(Card):
    """A card with raw and sampled probabilities side by side, and cut tokens struck out."""

    def __init__(
        self,
        reply: Reply,
        token: Token,
        styles: Styles,
        width: int,
        distribution: Distribution,
        params: Params,
    ) -> None:
        super().__init__(reply, token, styles, width)
        self._exact = distribution.exact
        self._params = params
        self._left_out = left_out(distribution, params)
        self._masked = _may_be_masked(reply, token)
        self._sampled = sample_shares(distribution, params)

    def _source(self) -> str:
        exact = self._exact and not self._left_out and not self._masked
        return "sampler lens · " + ("exact" if exact else "an approximation")

    def _table(self, rows: Sequence[Row]) -> list[list[Span]]:
        shares = dict(enumerate(self._sampled.shares))
        lines = [
            self._pair(
                spell_out(row.text), math.exp(row.logprob), shares.pop(number, None), row.chosen
            )
            for number, row in zip(self._row_numbers(rows), rows, strict=True)
        ]
        rest = [share for share in shares.values() if share is not None]
        name = "all others" if self._exact else "unknown"
        others = remaining_mass(row.logprob for row in rows)
        heading = "raw" + "sampled".rjust(1 + _BAR_CELLS + _FIGURE_CELLS)
        return [
            [Span(heading.rjust(self._width - 4), self._styles.muted)],
            *self._clickable(rows, lines),
            self._pair(name, others, sum(rest) if rest else None, False),
        ]

    def _remarks(self) -> list[str]:
        remarks = [" · ".join(_settings(self._params))]
        if not self._exact:
            remarks.append(f"Only the top {len(self._token.top)} are known.")
        elif not self._masked:
            remarks.append(f"{format_count(self._sampled.survivors, 'token')} can be drawn.")
        if self._masked:
            remarks.append("The schema may rule out more than is cut here.")
        if self._left_out:
            remarks.append(f"Not applied: {', '.join(self._left_out)}.")
        if self._reply.probabilities is Probabilities.UNSTATED:
            remarks.append("They are taken to be raw.")
        return remarks

    def _pair(self, name: str, raw: float, sampled: float | None, chosen: bool) -> list[Span]:
        styles = self._styles
        room = max(1, self._width - 7 - _BAR_CELLS - 2 * _FIGURE_CELLS)
        style = styles.muted if sampled is None else styles.strong if chosen else styles.text
        struck = style + Style(strike=sampled is None)
        name, percent = clip(name, room), format_percent(raw)
        gap = set_cell_size(name, room + _FIGURE_CELLS - len(percent))[len(name) :]
        outcome = "cut" if sampled is None else format_percent(sampled)
        return [
            Span("▸ " if chosen else "  ", styles.primary),
            *(Span(name, struck), Span(gap, style), Span(percent, struck), Span(" ", style)),
            Span(share_bar(sampled or 0, _BAR_CELLS), styles.primary + styles.surface),
            Span(outcome.rjust(_FIGURE_CELLS), style),
        ]


def _settings(params: Params) -> list[str]:
    """Describe the parameters that are on. Biases can be many, so they are only named."""
    shown = {
        name: value
        for name, value in params.items()
        if PARAMS[name].off != value and name not in SWITCHES and name not in _BIASES
    }
    biases = [PARAMS[name].label for name in _BIASES if params.get(name)]
    return [*describe_params({"temperature": 1, **shown}), *biases]


def _may_be_masked(reply: Reply, token: Token) -> bool:
    """Return whether a schema or a forced tool call may have ruled tokens out at `token`."""
    request = reply.request
    forces_call = request.tool_choice == "required" or named_tool(request.tool_choice)
    return bool(token.ruled_out or token.forced or request.schema or forces_call)
