"""The card that floats beside the token under the pointer or the cursor."""

from textual import events
from textual.geometry import Offset, Size
from textual.strip import Strip
from textual.widget import Widget

from playground.tui.bar import to_strip
from playground.tui.card import WIDTH, Card, place
from playground.tui.context import Context
from playground.tui.token_view import TokenView


class Inspector(Widget):
    ALLOW_SELECT = False

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.auto_links = False
        self.display = False
        self._shared = context
        self._owner: TokenView | None = None
        self._beneath: TokenView | None = None
        self._shown: object = None
        self._lines: list[Strip] = []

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
        return self._lines[y] if y < len(self._lines) else Strip.blank(self.size.width)

    # The card hides other tokens. The mouse goes through it, so that they can still be reached.

    def on_mouse_move(self, event: events.MouseMove) -> None:
        self._pass_pointer(event.screen_offset)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if view := self._view_at(event.screen_offset):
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
        view, look, screen = self._owner, self._shared.look.raised, self.screen.size
        index = view.inspected if view else None
        reply = view.transcript.reply if view else None
        anchor = view.token_region(index) if view and index is not None else None
        if self._shown == (shown := (reply, index, anchor, look, screen)):
            return
        self._shown = shown
        if view and reply and anchor and index is not None:
            token, width = reply.tokens[index], min(WIDTH, screen.width)
            card = Card(reply, token, look, width)
            for count in range(min(len(token.top), screen.height), -1, -1):
                lines = card.lines(count)
                if (
                    corner := place(Size(width, len(lines)), anchor, view.region, screen)
                ) is not None:
                    self._lines = [to_strip(line, width, look.text) for line in lines]
                    self.styles.width, self.styles.height = width, len(lines)
                    self.styles.offset = corner
                    self.display = True
                    self.refresh()
                    return
        self.display = False
