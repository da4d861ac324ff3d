"""The card that floats beside a token, and shows its probability and its alternatives."""

import math
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from rich.cells import cell_len, set_cell_size
from rich.style import Style
from textual import events
from textual.geometry import Offset, Region, Size
from textual.strip import Strip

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
from playground.core.text import one_line, spell_out
from playground.core.token_place import written_before
from playground.session.lens import distributions, shaping_params, why_no_lens
from playground.tui.background import start_latest
from playground.tui.state import AppState
from playground.tui.themes import Styles
from playground.tui.transcript.layout import TokenPosition
from playground.tui.transcript.token_view import TokenView
from playground.tui.widgets.bar import (
    Canvas,
    Span,
    action_at,
    border,
    clip,
    framed,
    to_strip,
    width_of,
)

if TYPE_CHECKING:
    from playground.sampling.lens import Distribution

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
            wrapped = textwrap.wrap(one_line(remark), max(1, self._width - 4))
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


def place(size: Size, token: Region, pane: Region, screen: Size) -> Offset | None:
    """Return where a card fits on the screen below, above or beside the token, if anywhere."""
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


class Inspector(Canvas):
    """The floating widget that draws the inspected token's card."""

    def __init__(self, state: AppState, room: Callable[[], Size]) -> None:
        """`room` returns the part of the screen that the card may cover."""
        super().__init__()
        self._room = room
        self.display = False
        self._state = state
        self._owner: TokenView | None = None
        self._view_beneath: TokenView | None = None
        self._shown: object = None
        self._lines: list[list[Span]] = []
        self._strips: list[Strip] = []
        self._box = Region()
        self._pinned = False
        self._hidden = False
        self._hovered = ""
        self._lens_position: TokenPosition | None = None
        self._distribution: Distribution | None = None

    def follow(self, view: TokenView) -> None:
        """Show what `view` is inspecting. A view under the pointer outranks one with a cursor."""
        owner = self._owner
        if view.inspected is not None:
            if view.pointed_at or not (owner and owner.pointed_at and owner.inspected is not None):
                self._owner = view
        elif view is owner:
            focused = self.screen.focused
            self._owner = focused if isinstance(focused, TokenView) else None
        self._update()

    def hide(self, hidden: bool) -> None:
        """Keep the card out of sight, as when the token's menu takes its place, or show it."""
        self._hidden = hidden
        self._update()

    def render_line(self, y: int) -> Strip:
        return self._strips[y] if y < len(self._strips) else Strip.blank(self._box.width)

    def _draw(self) -> None:
        styles = self._state.styles.raised

        def highlight(span: Span) -> Span:
            hovered = span.action and span.action == self._hovered
            return span._replace(style=span.style + styles.surface) if hovered else span

        self._strips = [
            to_strip(map(highlight, line), self._box.width, styles.text) for line in self._lines
        ]
        self.refresh()

    # The card hides other tokens. The mouse goes through it, so that they can still be reached,
    # unless the cursor has pinned it to its token.

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if (action := self._action_at(event.screen_offset)) is None:
            self._pass_pointer(event.screen_offset)
        self._hover(action or "")

    async def on_mouse_down(self, event: events.MouseDown) -> None:
        if (action := self._action_at(event.screen_offset)) is not None:
            if action:
                await self.run_action(action)
        elif view := self._view_at(event.screen_offset):
            view.focus()
            view.press(event.screen_offset)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        if view := self._view_at(event.screen_offset):
            view.on_mouse_scroll_up(event)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        if view := self._view_at(event.screen_offset):
            view.on_mouse_scroll_down(event)

    def on_leave(self) -> None:
        if self._view_beneath and self.app.mouse_over is not self._view_beneath:
            self._view_beneath.point(None)
        self._view_beneath = None
        self._hover("")

    def _action_at(self, pointer: Offset) -> str | None:
        if not (self._pinned and self._box.contains(*pointer)):
            return None
        return action_at(self._lines[pointer.y - self._box.y], pointer.x - self._box.x)

    def _hover(self, action: str) -> None:
        if action != self._hovered:
            self._hovered = action
            self._draw()

    def _pass_pointer(self, pointer: Offset) -> None:
        view = self._view_at(pointer)
        if self._view_beneath and self._view_beneath is not view:
            self._view_beneath.point(None)
        self._view_beneath = view
        if view:
            view.point(pointer)

    def _view_at(self, pointer: Offset) -> TokenView | None:
        return next((v for v in self.screen.query(TokenView) if v.region.contains(*pointer)), None)

    def _update(self) -> None:
        view, state = self._owner, self._state
        position = view.inspected if view else None
        anchor = view.token_region(position) if view and position else None
        if self._hidden or not (view and position and anchor):
            self._shown, self._pinned, self.display = None, False, False
            return
        lens = position == view.cursor and (state.lens or view.keeps_cursor)
        self._set_lens_position(position if lens else None)
        params = (state.workbench.params_for(view.pane), view.pane.capabilities) if lens else None
        room, pinned = self._room(), position == view.cursor
        if self._shown == (
            shown := (position, anchor, state.styles, room, pinned, params, view.keeps_cursor)
        ):
            return
        self._shown, width = shown, min(WIDTH, room.width)
        card = self._card(view, position, width)
        for count in range(min(len(position.token.top), room.height), -1, -1):
            size = Size(width, len(lines := card.lines(count)))
            if (corner := place(size, anchor, view.region, room)) is not None:
                self._lines, self._box, self._pinned = lines, Region(*corner, *size), pinned
                self.styles.width, self.styles.height = size
                self.styles.offset = corner
                self.display = True
                self._draw()
                return
        self._pinned = self.display = False

    def _card(self, view: TokenView, position: TokenPosition, width: int) -> Card:
        state, reply = self._state, position.block.reply
        styles, token = state.styles.raised, position.token
        card = Card(reply, token, styles, width)
        if self._distribution:
            from playground.tui.inspector.lens_card import LensCard

            params = shaping_params(state.workbench, view.pane)
            card = LensCard(reply, token, styles, width, self._distribution, params)
        if reply is not position.block.turn.reply:
            card.scorer = state.workbench.title_of(reply.model)
        if position == view.cursor:
            card.can_branch = position.place is not None and not position.block.turn.reply.is_score
            buttons = {"branch": "branch", "lens": "sampler"} if card.can_branch else {}
            buttons["token_menu"] = "menu"
            if view.keeps_cursor:
                buttons = {"leave_parameters": "back to the reply"}
            for name, words in buttons.items():
                click = f"screen.perform('{name}')"
                card.buttons += [
                    Span("  " if card.buttons else "", styles.text),
                    Span(state.keymap.label(name), styles.primary, click),
                    Span(f" {words}", styles.muted, click),
                ]
        return card

    def _set_lens_position(self, position: TokenPosition | None) -> None:
        if position == self._lens_position:
            return
        self._lens_position, self._distribution = position, None
        self.workers.cancel_node(self)
        if position and not why_no_lens(position.block.reply, position.token):
            start_latest(self, "lens", partial(self._load_distributions, position))

    async def _load_distributions(self, position: TokenPosition) -> None:
        if not position.is_current or (place := position.place) is None:
            return
        workbench, reply = self._state.workbench, position.block.reply
        before = partial(written_before, reply, place)
        async for distribution in distributions(workbench, reply, position.token, before):
            self._distribution, self._shown = distribution, None
            self._update()
