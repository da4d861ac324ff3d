"""The widget that floats a token's card beside it."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from textual import events
from textual.geometry import Offset, Region, Size
from textual.strip import Strip

from playground.core.token_place import written_before
from playground.session.lens import distributions, shaping_params, why_no_lens
from playground.tui.background import start_latest
from playground.tui.bar import (
    Canvas,
    Span,
    action_at,
    to_strip,
)
from playground.tui.inspector.card import WIDTH, Card
from playground.tui.state import AppState
from playground.tui.transcript.layout import TokenPosition
from playground.tui.transcript.token_view import TokenView

if TYPE_CHECKING:
    from playground.sampling.lens import Distribution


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
            buttons = {"branch": "branch"} if card.can_branch else {}
            if card.can_branch and not why_no_lens(reply, token):
                buttons["lens"] = "sampler"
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
