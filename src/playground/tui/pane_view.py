"""One pane: its title and status above, its reply, and its figures below."""

from collections.abc import Callable

from rich.cells import cell_len
from rich.style import Style
from textual.app import ComposeResult
from textual.containers import Vertical

from playground.core.errors import ErrorKind
from playground.core.events import Status
from playground.core.params import PARAMS
from playground.engine.pane import Pane
from playground.engine.summary import figures, status_words
from playground.tui.bar import Bar, Piece, clip, spread, width_of
from playground.tui.context import Context
from playground.tui.token_view import TokenView

_STATUS_MARKS = {
    Status.IDLE: ("○", "muted"),
    Status.DOWNLOADING: ("↓", "warning"),
    Status.LOADING: ("◌", "warning"),
    Status.WAITING: ("◌", "primary"),
    Status.STREAMING: ("●", "primary"),
    Status.COMPLETED: ("✓", "success"),
    Status.CANCELLED: ("■", "warning"),
    Status.FAILED: ("✗", "error"),
}


class PaneView(Vertical):
    def __init__(self, context: Context, pane: Pane, attend: Callable[[TokenView], None]) -> None:
        super().__init__()
        self.pane = pane
        self.body = TokenView(context, pane, attend)
        self._edges = (PaneTitle(context, self.body), PaneFooter(context, self.body))

    def compose(self) -> ComposeResult:
        yield from (self._edges[0], self.body, self._edges[1])

    def sync(self) -> None:
        self.body.sync()
        for edge in self._edges:
            edge.sync()

    def on_click(self) -> None:
        self.body.focus()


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
        for brevity in range(3):
            end = [*self._status(brevity), Piece("╮", self.frame)]
            room = width - width_of(start) - width_of(end) - 1
            if room >= min(cell_len(pane.title) + 1, (28, 9, 0)[brevity]):
                break
        name = clip(pane.title, room)
        start.append(Piece(f"{name} ", look.strong if pane.enabled else look.muted))
        if (own := self._own_parameters()) and (room := room - cell_len(name) - 1) > 0:
            start.append(Piece(f"{clip(own, room) if room > 5 else '*'} ", look.warning))
        return spread(start, Piece("─", self.frame), end, width)

    def action_cancel(self) -> None:
        self.pane.cancel()

    def _status(self, brevity: int) -> list[Piece]:
        look, pane = self.shared.look, self.pane
        mark, tone = _STATUS_MARKS[pane.status]
        words = status_words(pane.reply) if pane.reply else pane.status.value
        if not pane.enabled and not pane.running:
            mark, tone, words = "–", "muted", "disabled"
        pieces = [Piece(f" {mark} {words} " if brevity < 2 else f" {mark} ", getattr(look, tone))]
        if pane.running:
            label = " × " if brevity else " × cancel "
            pieces.append(Piece(label, look.text + look.surface, "cancel"))
        return pieces

    def _own_parameters(self) -> str:
        return " · ".join(
            f"{PARAMS[name].label} {'unset' if value is None else PARAMS[name].format(value)}"
            for name, value in self.pane.overrides.items()
        )


class PaneFooter(PaneEdge):
    def pieces(self, width: int) -> list[Piece]:
        look, reply = self.shared.look, self.pane.reply
        end = [*self._offer(), Piece("╯", self.frame)]
        room = width - 3 - width_of(end)
        text = figures(reply, self.shared.workbench.clock(), room) if reply else ""
        start = [Piece("╰", self.frame), Piece(text and f" {text} ", look.muted)]
        return spread(start, Piece("─", self.frame), end, width)

    async def action_accept_offer(self, action: str) -> None:
        self.screen.set_focus(self.body)
        await self.run_action(f"screen.perform('{action}')")

    def _offer(self) -> list[Piece]:
        """A button for what would mend this pane."""
        look, pane = self.shared.look, self.pane
        error = pane.reply.error if pane.reply else pane.problem
        if error and error.kind is ErrorKind.AUTH:
            action, words = "enter_key", "enter a key"
        elif self.shared.workbench.effort_for_probabilities(pane):
            action, words = "get_probabilities", "probabilities"
        else:
            return []
        label = f" {self.shared.keymap.label(action)} {words} "
        return [Piece(label, look.primary + look.surface, f"accept_offer('{action}')")]
