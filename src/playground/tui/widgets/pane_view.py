"""One pane: its title and status above, its reply, and its figures below."""

import time
from collections.abc import Callable

from rich.cells import cell_len
from rich.style import Style
from textual.app import ComposeResult
from textual.containers import Vertical

from playground.analysis.confidence import Peaks
from playground.core.errors import ErrorKind
from playground.core.events import Status
from playground.core.pane_names import Setting, own_settings
from playground.core.params import PARAMS
from playground.core.steering import STEERING, vectors_in
from playground.reports.summary import figures
from playground.session.conversation import can_truncate
from playground.session.pane import Pane
from playground.session.tool_results import open_calls
from playground.tui.bar import Bar, Span, clip, framed, spread, width_of
from playground.tui.state import AppState
from playground.tui.transcript.token_view import MARGIN, TokenView

_FIGURES_S = 0.2
_BARS = "▁▂▃▄▅▆▇█"
"""The bars of the surprisal strip, one step taller for each bit."""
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
    """A pane's transcript between its title, surprisal strip and footer."""

    BLANK = True

    def __init__(
        self, state: AppState, pane: Pane, inspection_changed: Callable[[TokenView], None]
    ) -> None:
        super().__init__()
        self.pane = pane
        self.body = TokenView(state, pane, self._body_changed)
        self._inspection_changed = inspection_changed
        self._cursor: object = None
        self._edges_key: object = None
        self._edges = [edge(state, self.body) for edge in (PaneTitle, SurprisalStrip, PaneFooter)]

    def compose(self) -> ComposeResult:
        yield from (self._edges[0], self.body, *self._edges[1:])

    def sync(self) -> None:
        self.body.sync()
        for edge in self._edges:
            edge.sync()

    def paint_frame(self) -> None:
        """Paint new text. The title and figures update less often, to be readable and cheap."""
        edges_key = (self.pane.status, self.pane.reply, time.monotonic() // _FIGURES_S)
        if edges_key == self._edges_key and self.pane.running:
            self.body.sync()
        else:
            self._edges_key = edges_key
            self.sync()

    def on_click(self) -> None:
        self.body.focus()

    def _body_changed(self, body: TokenView) -> None:
        self._inspection_changed(body)
        if body.cursor != self._cursor:  # the edges describe the turn that the cursor is in
            self._cursor = body.cursor
            for edge in self._edges:
                edge.sync()


class PaneEdge(Bar):
    """A row of a pane's frame."""

    def __init__(self, state: AppState, body: TokenView) -> None:
        super().__init__(state)
        self.body = body
        self.pane = body.pane

    @property
    def frame(self) -> Style:
        return self.state.styles.primary if self.body.has_focus else self.state.styles.border


class PaneTitle(PaneEdge):
    """The top edge: the pane's number, model, own parameters and status."""

    def spans(self, width: int) -> list[Span]:
        styles, pane, panes = self.state.styles, self.pane, self.state.workbench.panes
        number = f" {panes.index(pane) + 1} " if pane in panes else " "
        start = [Span("╭", self.frame), Span(number, styles.primary)]
        title = " · ".join(filter(None, [pane.label, self.state.workbench.title_of(pane.model)]))
        own, differences = self._describe_overrides()
        # Panes of one model differ only by their parameters, so those get room before the name.
        wanted = cell_len(differences[1]) + 6 if differences else cell_len(title) + 1
        for brevity in range(3):
            end = [*self._status(brevity), Span("╮", self.frame)]
            room = width - width_of(start) - width_of(end) - 1
            if room >= min(wanted, (28, 16 if differences else 9, 0)[brevity]):
                break
        name = clip(title, room)
        if differences and cell_len(title + own) >= room:
            own = next(
                (text for text in differences if cell_len(text) + 5 <= room), differences[-1]
            )
            name = clip(title, left) if (left := room - cell_len(own) - 1) > 2 else ""
        start.append(Span(name and f"{name} ", styles.strong if pane.enabled else styles.muted))
        if own and (room := room - cell_len(start[-1].text)) > 0:
            start.append(
                Span(f"{clip(own, room) if room > 5 or differences else '*'} ", styles.warning)
            )
        return spread(start, Span("─", self.frame), end, width)

    def action_cancel(self) -> None:
        self.pane.cancel()

    def _status(self, brevity: int) -> list[Span]:
        styles, pane = self.state.styles, self.pane
        mark, tone = _STATUS_MARKS[pane.status]
        words = pane.status_text
        if not pane.enabled and not pane.running:
            mark, tone, words = "–", "muted", "disabled"
        spans = [Span(f" {mark} {words} " if brevity < 2 else f" {mark} ", getattr(styles, tone))]
        if pane.running:
            label = " × " if brevity else " × cancel "
            spans.append(Span(label, styles.text + styles.surface, "cancel"))
        return spans

    def _describe_overrides(self) -> tuple[str, list[str]]:
        """Describe the pane's own settings.

        Return all of them as text, and ever shorter texts for only those that differ from other
        panes of the same model.
        """
        own = own_settings(self.pane.setup, self.state.workbench.setups)
        if vectors := vectors_in(self.state.workbench.params_for(self.pane)):
            own = [each for each in own if each.name not in (PARAMS[n].label for n in STEERING)]
            strengths = " ".join(f"{each:+g}" for each in vectors.values())
            own.insert(0, Setting("", f"steered {strengths}", True))
        differing = [setting for setting in own if setting.differs]
        return " · ".join(map(str, own)), [
            " · ".join(
                f"{name if most and '-' in name else name[:most]} {value}".lstrip()
                for name, value, _ in differing
            )
            for most in (None, 4, 0)
            if differing
        ]


class SurprisalStrip(PaneEdge):
    """A bar chart of the surprisal along the reply. A click goes to that token."""

    _peaks: Peaks | None = None

    def __init__(self, state: AppState, body: TokenView) -> None:
        super().__init__(state, body)
        self.display = state.strips

    def sync(self) -> None:
        self.display = self.state.strips
        if self.display:
            super().sync()

    def spans(self, width: int) -> list[Span]:
        styles, turn, cursor, bars = self.state.styles, self.body.turn, self.body.cursor, []
        if turn:
            tokens, room = turn.shown.tokens, width - 2 * MARGIN
            if not (self._peaks and self._peaks.tokens is tokens and self._peaks.most == room):
                self._peaks = Peaks(tokens, room)
            self._peaks.catch_up()
            for cell, (bits, token) in enumerate(self._peaks.cells):
                here = cursor and cursor.block.is_answer and cursor.at // self._peaks.span == cell
                bar = " " if bits < 0 else _BARS[min(int(bits), len(_BARS) - 1)]
                style = (
                    styles.text + styles.surface
                    if here
                    else styles.primary
                    if bits >= 1
                    else styles.border
                )
                bars.append(Span(bar, style, f"go({token})"))
        return framed(bars, self.frame, styles.text, width)

    def action_go(self, token: int) -> None:
        self.screen.set_focus(self.body)
        if turn := self.body.turn:
            self.body.move_cursor(self.body.position(turn, token))


class PaneFooter(PaneEdge):
    """The bottom edge: the reply's figures, and a button for the likeliest next step."""

    def spans(self, width: int) -> list[Span]:
        styles, reply = self.state.styles, self.body.turn.shown if self.body.turn else None
        now = self.state.workbench.clock()
        crowded = bool(reply and len(figures(reply, now)) > width - 6)
        end = [*self._suggestion(crowded), Span("╯", self.frame)]
        label = clip(self._scorer_label(), width - 4 - width_of(end))
        room = width - 3 - width_of(end) - cell_len(label)
        text = figures(reply, now, room) if reply else ""
        gap = " " if label else ""
        start = [
            Span("╰", self.frame),
            Span(label, styles.warning),
            Span(f" {text} " if text else gap, styles.muted, "perform('details')"),
        ]
        return spread(start, Span("─", self.frame), end, width)

    async def action_perform(self, action: str) -> None:
        self.screen.set_focus(self.body)
        await self.run_action(f"screen.perform('{action}')")

    def _scorer_label(self) -> str:
        """Name the model that scored the reply, as its line in the text may be out of view."""
        if (turn := self.body.turn) and turn.shown is not turn.reply:
            return f" ◆ {self.state.workbench.title_of(turn.shown.model)}"
        return ""

    def _suggestion(self, crowded: bool) -> list[Span]:
        """Return a button for the likeliest next step. "Continue" never hides the figures."""
        styles, pane = self.state.styles, self.pane
        error = pane.reply.error if pane.reply else pane.problem
        if error and error.kind is ErrorKind.AUTH:
            action, words = "enter_key", "enter a key"
        elif pane.reply and can_truncate(pane.reply):
            action, words = "truncate", "truncate"
        elif open_calls(pane):
            action, words = "tool_result", "give the result"
        elif self.state.workbench.effort_for_probabilities(pane):
            action, words = "get_probabilities", "probabilities"
        elif self.body.transcript.markdown:
            action, words = "markdown", "tokens"
        elif not crowded and self.body.can_continue:
            action, words = "continue", "continue"
        else:
            return []
        label = f" {self.state.keymap.label(action)} {words} "
        return [Span(label, styles.primary + styles.surface, f"perform('{action}')")]
