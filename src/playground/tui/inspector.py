"""The card that floats beside the token under the pointer or the cursor."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from textual import events
from textual.geometry import Offset, Region, Size
from textual.strip import Strip

from playground.engine.lens import left_out, shaping_params, spreads, why_no_lens
from playground.tui.background import start_latest
from playground.tui.bar import Piece, action_at, to_strip
from playground.tui.canvas import Canvas
from playground.tui.card import WIDTH, Card, place
from playground.tui.context import Context
from playground.tui.token_view import TokenView
from playground.tui.transcript import Spot

if TYPE_CHECKING:
    from playground.analysis.lens import Spread


class Inspector(Canvas):
    def __init__(self, context: Context, room: Callable[[], Size]) -> None:
        """`room` is the part of the screen that it may cover."""
        super().__init__()
        self._room = room
        self.display = False
        self._shared = context
        self._owner: TokenView | None = None
        self._beneath: TokenView | None = None
        self._shown: object = None
        self._lines: list[list[Piece]] = []
        self._strips: list[Strip] = []
        self._box = Region()
        self._pinned = False
        self._hovered = ""
        self._lens_on: Spot | None = None
        self._spread: Spread | None = None

    def attend(self, view: TokenView) -> None:
        """Show what `view` is inspecting. A view under the pointer outranks one with a cursor."""
        owner = self._owner
        if view.inspected is not None:
            if view.pointed_at or not (owner and owner.pointed_at and owner.inspected is not None):
                self._owner = view
        elif view is owner:
            focused = self.screen.focused
            self._owner = focused if isinstance(focused, TokenView) else None
        self._update()

    def render_line(self, y: int) -> Strip:
        return self._strips[y] if y < len(self._strips) else Strip.blank(self._box.width)

    def _draw(self) -> None:
        look = self._shared.look.raised

        def lit(piece: Piece) -> Piece:
            hovered = piece.action and piece.action == self._hovered
            return piece._replace(style=piece.style + look.surface) if hovered else piece

        self._strips = [
            to_strip(map(lit, line), self._box.width, look.text) for line in self._lines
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
        if self._beneath and self.app.mouse_over is not self._beneath:
            self._beneath.point(None)
        self._beneath = None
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
        if self._beneath and self._beneath is not view:
            self._beneath.point(None)
        self._beneath = view
        if view:
            view.point(pointer)

    def _view_at(self, pointer: Offset) -> TokenView | None:
        return next((v for v in self.screen.query(TokenView) if v.region.contains(*pointer)), None)

    def _update(self) -> None:
        view, shared = self._owner, self._shared
        spot = view.inspected if view else None
        anchor = view.token_region(spot) if view and spot else None
        if not (view and spot and anchor):
            self._shown, self._pinned, self.display = None, False, False
            return
        lens = spot == view.cursor and (shared.lens or view.held)
        self._aim_lens(spot if lens else None)
        params = (shared.workbench.params_for(view.pane), view.pane.capabilities) if lens else None
        room, pinned = self._room(), spot == view.cursor
        if self._shown == (shown := (spot, anchor, shared.look, room, pinned, params, view.held)):
            return
        self._shown, width = shown, min(WIDTH, room.width)
        card = self._card(view, spot, width)
        for count in range(min(len(spot.block.tokens[spot.at].top), room.height), -1, -1):
            size = Size(width, len(lines := card.lines(count)))
            if (corner := place(size, anchor, view.region, room)) is not None:
                self._lines, self._box, self._pinned = lines, Region(*corner, *size), pinned
                self.styles.width, self.styles.height = size
                self.styles.offset = corner
                self.display = True
                self._draw()
                return
        self._pinned = self.display = False

    def _card(self, view: TokenView, spot: Spot, width: int) -> Card:
        shared, reply = self._shared, spot.block.reply
        look, token = shared.look.raised, reply.tokens[spot.at]
        card = Card(reply, token, look, width)
        if self._spread:
            from playground.tui.lens_card import LensCard

            params = shaping_params(shared.workbench, view.pane)
            card = LensCard(reply, token, look, width, self._spread, params)
            card.left_out = left_out(shared.workbench, view.pane)
        if reply is not spot.block.turn.reply:
            card.scorer = shared.workbench.title_of(reply.model)
        if spot == view.cursor:
            buttons = (
                {"branch": "branch", "fork": "fork"} if not spot.block.turn.reply.is_score else {}
            )
            buttons = (
                {"leave_parameters": "back to the reply"}
                if view.held
                else buttons | {"lens": "lens"}
            )
            for name, words in buttons.items():
                click = f"screen.perform('{name}')"
                card.buttons += [
                    Piece("  " * bool(card.buttons), look.text),
                    Piece(shared.keymap.label(name), look.primary, click),
                    Piece(f" {words}", look.muted, click),
                ]
        return card

    def _aim_lens(self, spot: Spot | None) -> None:
        if spot == self._lens_on:
            return
        self._lens_on, self._spread = spot, None
        self.workers.cancel_node(self)
        if spot and not why_no_lens(spot.block.reply, spot.at):
            start_latest(self, "lens", partial(self._focus_lens, spot))

    async def _focus_lens(self, spot: Spot) -> None:
        async for spread in spreads(self._shared.workbench, spot.block.reply, spot.at):
            self._spread, self._shown = spread, None
            self._update()
