"""One pane: its title and status above, its reply, and its figures below."""

import time
from collections.abc import Callable

from rich.cells import cell_len
from rich.style import Style
from textual.app import ComposeResult
from textual.containers import Vertical

from playground.analysis.peaks import Peaks
from playground.core.errors import ErrorKind
from playground.core.events import Status
from playground.core.params import PARAMS, describe_params
from playground.core.summary import figures
from playground.engine.pane import Pane
from playground.tui.bar import Bar, Piece, clip, spread, width_of
from playground.tui.context import Context
from playground.tui.rows_view import MARGIN
from playground.tui.token_view import TokenView

_FIGURES_S = 0.2
_BARS = "▁▂▃▄▅▆▇█"
"""A step for each bit of surprisal."""
_STATUS_MARKS = {
    Status.IDLE: ("○", "muted"),
    Status.QUEUED: ("…", "muted"),
    Status.DOWNLOADING: ("↓", "warning"),
    Status.LOADING: ("◌", "warning"),
    Status.WAITING: ("◌", "primary"),
    Status.STREAMING: ("●", "primary"),
    Status.COMPLETED: ("✓", "success"),
    Status.CANCELLED: ("■", "warning"),
    Status.FAILED: ("✗", "error"),
}


class PaneView(Vertical):
    BLANK = True

    def __init__(self, context: Context, pane: Pane, attend: Callable[[TokenView], None]) -> None:
        super().__init__()
        self.pane = pane
        self.body = TokenView(context, pane, self._moved)
        self._attend = attend
        self._cursor: object = None
        self._moment: object = None
        self._edges = [edge(context, self.body) for edge in (PaneTitle, SurprisalStrip, PaneFooter)]

    def compose(self) -> ComposeResult:
        yield from (self._edges[0], self.body, *self._edges[1:])

    def sync(self) -> None:
        self.body.sync()
        for edge in self._edges:
            edge.sync()

    def paint_frame(self) -> None:
        """Figures that changed with every token could not be read, and cost more than the text."""
        moment = (self.pane.status, self.pane.reply, time.monotonic() // _FIGURES_S)
        if moment == self._moment and self.pane.running:
            self.body.sync()
        else:
            self._moment = moment
            self.sync()

    def on_click(self) -> None:
        self.body.focus()

    def _moved(self, body: TokenView) -> None:
        self._attend(body)
        if body.cursor != self._cursor:  # the edges speak of the turn that it is in
            self._cursor = body.cursor
            for edge in self._edges:
                edge.sync()


class PaneEdge(Bar):
    def __init__(self, context: Context, body: TokenView) -> None:
        super().__init__(context)
        self.body = body
        self.pane = body.pane

    @property
    def frame(self) -> Style:
        return self.shared.look.primary if self.body.has_focus else self.shared.look.border


class PaneTitle(PaneEdge):
    def pieces(self, width: int) -> list[Piece]:
        look, pane, panes = self.shared.look, self.pane, self.shared.workbench.panes
        number = f" {panes.index(pane) + 1} " if pane in panes else " "
        start = [Piece("╭", self.frame), Piece(number, look.primary)]
        title = self.shared.workbench.title_of(pane.model)
        own, telling = self._own_parameters()
        # Twins are told apart by their own values, so there the name gives way.
        wanted = cell_len(telling[1]) + 6 if telling else cell_len(title) + 1
        for brevity in range(3):
            end = [*self._status(brevity), Piece("╮", self.frame)]
            room = width - width_of(start) - width_of(end) - 1
            if room >= min(wanted, (28, 16 if telling else 9, 0)[brevity]):
                break
        name = clip(title, room)
        if telling and cell_len(title + own) >= room:
            own = next((text for text in telling if cell_len(text) + 5 <= room), telling[-1])
            name = clip(title, left) if (left := room - cell_len(own) - 1) > 2 else ""
        start.append(Piece(name and f"{name} ", look.strong if pane.enabled else look.muted))
        if own and (room := room - cell_len(start[-1].text)) > 0:
            start.append(Piece(f"{clip(own, room) if room > 5 or telling else '*'} ", look.warning))
        return spread(start, Piece("─", self.frame), end, width)

    def action_cancel(self) -> None:
        self.pane.cancel()

    def _status(self, brevity: int) -> list[Piece]:
        look, pane = self.shared.look, self.pane
        mark, tone = _STATUS_MARKS[pane.status]
        words = pane.status_words
        if not pane.enabled and not pane.running:
            mark, tone, words = "–", "muted", "disabled"
        pieces = [Piece(f" {mark} {words} " if brevity < 2 else f" {mark} ", getattr(look, tone))]
        if pane.running:
            label = " × " if brevity else " × cancel "
            pieces.append(Piece(label, look.text + look.surface, "cancel"))
        return pieces

    def _own_parameters(self) -> tuple[str, list[str]]:
        """All of them, and ever shorter ways to say those that its twins do not share."""
        pane = self.pane
        twins = [other for other in self.shared.workbench.panes if other.model == pane.model]
        own = " · ".join(
            describe_params(pane.overrides) + ["own system"] * (pane.system is not None)
        )
        differing = [
            (PARAMS[name].label, "unset" if value is None else PARAMS[name].format(value))
            for name, value in pane.overrides.items()
            if any(other.overrides.get(name, ...) != value for other in twins)
        ]
        return own, [
            " · ".join(
                f"{label if most and '-' in label else label[:most]} {value}".lstrip()
                for label, value in differing
            )
            for most in (None, 4, 0)
            if differing
        ]


class SurprisalStrip(PaneEdge):
    _peaks: Peaks | None = None

    def __init__(self, context: Context, body: TokenView) -> None:
        super().__init__(context, body)
        self.display = context.strips

    def sync(self) -> None:
        self.display = self.shared.strips
        if self.display:
            super().sync()

    def pieces(self, width: int) -> list[Piece]:
        look, turn, cursor, bars = self.shared.look, self.body.turn, self.body.cursor, []
        if turn:
            tokens, room = turn.shown.tokens, width - 2 * MARGIN
            if not (self._peaks and self._peaks.tokens is tokens and self._peaks.most == room):
                self._peaks = Peaks(tokens, room)
            self._peaks.catch_up()
            for cell, (bits, token) in enumerate(self._peaks.cells):
                here = cursor and cursor.at // self._peaks.span == cell
                bar = " " if bits < 0 else _BARS[min(int(bits), len(_BARS) - 1)]
                style = (
                    look.text + look.surface if here else look.primary if bits >= 1 else look.border
                )
                bars.append(Piece(bar, style, f"go({token})"))
        start = [Piece("│ ", self.frame), *bars]
        return spread(start, Piece(" ", look.text), [Piece("│", self.frame)], width)

    def action_go(self, token: int) -> None:
        self.screen.set_focus(self.body)
        if turn := self.body.turn:
            self.body.go(self.body.spot(turn, token))


class PaneFooter(PaneEdge):
    def pieces(self, width: int) -> list[Piece]:
        look, reply = self.shared.look, self.body.turn.shown if self.body.turn else None
        now = self.shared.workbench.clock()
        crowded = bool(reply and len(figures(reply, now)) > width - 6)
        end = [*self._offer(crowded), Piece("╯", self.frame)]
        label = clip(self._label(), width - 4 - width_of(end))
        room = width - 3 - width_of(end) - cell_len(label)
        text = figures(reply, now, room) if reply else ""
        start = [
            Piece("╰", self.frame),
            Piece(label, look.warning),
            Piece(
                f" {text} " if text else " " * bool(label), look.muted, "accept_offer('details')"
            ),
        ]
        return spread(start, Piece("─", self.frame), end, width)

    async def action_accept_offer(self, action: str) -> None:
        self.screen.set_focus(self.body)
        await self.run_action(f"screen.perform('{action}')")

    def _label(self) -> str:
        """Its line in the text may have scrolled away."""
        if (turn := self.body.turn) and turn.shown is not turn.reply:
            return f" ◆ {self.shared.workbench.title_of(turn.shown.model)}"
        return ""

    def _offer(self, crowded: bool) -> list[Piece]:
        """A button for what would mend this pane. Continuing is too common to hide the figures."""
        look, pane = self.shared.look, self.pane
        error = pane.reply.error if pane.reply else pane.problem
        if error and error.kind is ErrorKind.AUTH:
            action, words = "enter_key", "enter a key"
        elif self.shared.workbench.effort_for_probabilities(pane):
            action, words = "get_probabilities", "probabilities"
        elif self.body.transcript.markdown:
            action, words = "markdown", "tokens"
        elif not crowded and self.body.can_continue:
            action, words = "continue", "continue"
        else:
            return []
        label = f" {self.shared.keymap.label(action)} {words} "
        return [Piece(label, look.primary + look.surface, f"accept_offer('{action}')")]
