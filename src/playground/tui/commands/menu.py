"""The token's menu, which lists the actions on a token and on its reply."""

import textwrap
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.geometry import Offset, Size

from playground.core.errors import UsageError
from playground.core.text import one_line, spell_out
from playground.tui.actions import ACTIONS
from playground.tui.bar import Span, SpanRows, border, clip, framed, spread
from playground.tui.commands.availability import chosen_token
from playground.tui.dialogs.dialog import Dialog
from playground.tui.inspector.widget import place
from playground.tui.keymap import key_label
from playground.tui.screens.main import MainScreen

_WIDTH = 44
_FRAME_ROWS = 3
"""The two borders, and the rule above the note."""


async def show(screen: MainScreen) -> None:
    menu = TokenMenu(screen)
    await menu.check()
    screen.inspector.hide(True)
    screen.ask(menu, screen.action_perform)


class TokenMenu(Dialog[str]):
    """A list beside the token, with a note on the highlighted line. It returns an action's id."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "accept", priority=True),
        Binding("up", "move(-1)", priority=True),
        Binding("down", "move(1)", priority=True),
    ]

    def __init__(self, main: MainScreen) -> None:
        super().__init__()
        self._main, self._view = main, main.grid.current.body
        self._position = chosen_token(main)
        self._title = spell_out(self._position.token.as_written)
        self._actions = [action for action in ACTIONS.values() if action.menu]
        self._why_not: list[str] = []
        """For each action, the reason that it is unavailable, or an empty string."""
        self._highlighted = 0
        self._shown = range(0)
        """The indices of the actions that there is room for."""
        self._box = SpanRows(main.state)

    async def check(self) -> None:
        """Find out which actions are available now."""

        async def why_not(name: str) -> str:
            try:
                await self._main.check_available(name)
            except UsageError as error:
                return one_line(str(error))
            return ""

        self._why_not = [await why_not(action.id) for action in self._actions]

    def compose(self) -> ComposeResult:
        self._draw()
        yield self._box

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw)  # by then the token has moved to its new place

    async def on_key(self, event: events.Key) -> None:
        for index, action in enumerate(self._actions):
            if event.key in self._main.state.keymap.keys(action.id):
                self._highlighted = index
                await self.action_accept()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if (index := self._index_at(event.screen_offset)) is not None:
            self.action_move(index - self._highlighted)

    async def on_mouse_up(self, event: events.MouseUp) -> None:
        if (index := self._index_at(event.screen_offset)) is not None:
            self._highlighted = index
            await self.action_accept()

    def on_mouse_scroll_up(self) -> None:
        self.action_move(max(0, self._shown.start - 1) - self._highlighted)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(min(len(self._actions) - 1, self._shown.stop) - self._highlighted)

    def action_move(self, by: int) -> None:
        self._highlighted = (self._highlighted + by) % len(self._actions)
        self._draw()

    async def action_accept(self) -> None:
        index = self._highlighted
        if self._why_not[index]:
            await self.check()  # the reply may have finished since the menu opened
        if self._why_not[index]:
            self._draw()
        else:
            self.dismiss(self._actions[index].id)

    def _index_at(self, pointer: Offset) -> int | None:
        index = self._shown.start + pointer.y - self._box.region.y - 1
        return index if self._box.region.contains(*pointer) and index in self._shown else None

    def _draw(self) -> None:
        styles, width = self._main.state.styles.raised, min(_WIDTH, self.app.size.width)
        notes = [
            textwrap.wrap(why_not or action.description, max(1, width - 4))
            for action, why_not in zip(self._actions, self._why_not, strict=True)
        ]
        # Room is kept for the longest note, so that the menu holds still under the pointer.
        note_rows = max(map(len, notes))
        rows, corner = self._fit(width, note_rows + _FRAME_ROWS)
        first = min(self._shown.start, self._highlighted, len(self._actions) - rows)
        first = max(first, self._highlighted - rows + 1)
        self._shown = range(first, first + rows)

        tone = styles.warning if self._why_not[self._highlighted] else styles.muted
        note = [*notes[self._highlighted], *[""] * note_rows][:note_rows]
        hidden = {"↑": first, "↓": len(self._actions) - self._shown.stop}
        more = [Span(f" {arrow} {n} more ", styles.muted) for arrow, n in hidden.items() if n]
        title = Span(f" {clip(self._title, width - 4)} ", styles.strong)
        lines = [
            border("╭╮", [title], [], styles.primary, width),
            *(
                framed(self._line(index, width - 4), styles.primary, styles.text, width)
                for index in self._shown
            ),
            border("├┤", [], more, styles.primary, width),
            *(framed([Span(line, tone)], styles.primary, styles.text, width) for line in note),
            border("╰╯", [], [Span(" esc close ", styles.muted)], styles.primary, width),
        ]
        self._box.styles.width, self._box.styles.height = width, len(lines)
        self._box.styles.offset = corner
        self._box.show_lines(lines)

    def _fit(self, width: int, other_rows: int) -> tuple[int, Offset]:
        """Return how many lines fit without covering the token, and where the menu then goes."""
        screen, pane = self.app.size, self._view.region
        token = self._position.block in self._view.transcript.blocks and self._position.is_current
        anchor = (self._view.token_region(self._position) if token else None) or pane
        most = max(1, min(len(self._actions), screen.height * 2 // 3 - other_rows))
        for rows in range(most, 0, -1):
            if (corner := place(Size(width, rows + other_rows), anchor, pane, screen)) is not None:
                return rows, corner
        return most, Offset()

    def _line(self, index: int, width: int) -> list[Span]:
        state, action = self._main.state, self._actions[index]
        styles, available = state.styles.raised, not self._why_not[index]
        text, key = (styles.text, styles.primary) if available else (styles.muted, styles.muted)
        if index == self._highlighted:
            text = key = styles.selected if available else styles.muted + styles.surface
        label = f"{'▸' if index == self._highlighted else ' '} {action.menu}"
        keys = [Span(f"{key_label(each)} ", key) for each in state.keymap.keys(action.id)[:1]]
        return spread([Span(label, text)], Span(" ", text), keys, width)
