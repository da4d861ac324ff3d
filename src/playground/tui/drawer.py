"""A table under the panes that is there only when asked for, and keeps up with them."""

from typing import Protocol

from textual import events
from textual.strip import Strip

from playground.tui.bar import Piece, action_at, clip, spread, to_strip, width_of
from playground.tui.canvas import Canvas
from playground.tui.context import Context


class Finding(Protocol):
    title: str

    def lines(self, width: int) -> list[list[Piece]]: ...

    def close(self) -> None: ...


class Drawer(Canvas):
    def __init__(self, context: Context) -> None:
        super().__init__()
        self.display = False
        self.finding: Finding | None = None
        self._shared = context
        self._lines: list[list[Piece]] = []
        self._strips: list[Strip] = []
        self._top = 0

    def show(self, finding: Finding | None) -> None:
        if self.finding:
            self.finding.close()
        self.finding, self.display, self._top = finding, finding is not None, 0
        self.sync()

    def sync(self) -> None:
        if self.finding is None:
            return
        look, (width, height) = self._shared.look, self.screen.size
        body, room = self.finding.lines(width - 4), max(1, height // 2 - 2)
        self._top = max(0, min(self._top, len(body) - room))
        more = " scroll for more " * (len(body) > room)
        rule, side, blank = Piece("─", look.border), Piece("│", look.border), Piece(" ", look.text)
        end = [Piece(" × close ", look.text + look.surface, "close"), Piece("╮", look.border)]
        title = Piece(f" {clip(self.finding.title, width - width_of(end) - 3)} ", look.strong)
        lines = [
            spread([Piece("╭", look.border), title], rule, end, width),
            *(
                spread([side, blank, *line], blank, [side], width)
                for line in body[self._top :][:room]
            ),
            spread(
                [Piece("╰", look.border), Piece(more, look.muted)],
                rule,
                [Piece("╯", look.border)],
                width,
            ),
        ]
        if lines != self._lines:
            self._lines, self.styles.height = lines, len(lines)
            self._strips = [to_strip(line, width, look.text) for line in lines]
            self.refresh()

    def render_line(self, y: int) -> Strip:
        return self._strips[y] if y < len(self._strips) else Strip.blank(self.size.width)

    def action_close(self) -> None:
        self.show(None)

    async def on_click(self, event: events.Click) -> None:
        if event.y < len(self._lines) and (action := action_at(self._lines[event.y], event.x)):
            await self.run_action(action)

    def on_resize(self) -> None:
        self.sync()

    def on_mouse_scroll_up(self) -> None:
        self._top -= 1
        self.sync()

    def on_mouse_scroll_down(self) -> None:
        self._top += 1
        self.sync()
