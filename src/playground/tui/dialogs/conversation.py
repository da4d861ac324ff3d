"""The dialog that shows a whole conversation, to edit it and send it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import ClassVar, Literal, TypeAlias

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import OptionList
from textual.widgets.option_list import Option

from playground.core.errors import UsageError
from playground.core.messages import Message, Role, ToolCallPart
from playground.core.text import excerpt, one_line
from playground.core.tools import Tool
from playground.importers.draft import Draft, DraftMessage
from playground.reports.quantities import format_count
from playground.reports.summary import format_message
from playground.session.message_editing import blank_call, blank_message, editable_text, edited
from playground.tui.compat import PatchedOptionList
from playground.tui.dialogs.chooser import Item, Menu
from playground.tui.dialogs.dialog import Dialog, Note, frame
from playground.tui.dialogs.edit import EditDialog
from playground.tui.errors import logged
from playground.tui.keymap import binding
from playground.tui.state import AppState

Outcome: TypeAlias = Literal["run", "score"]
_ROLES: Sequence[Role] = ("user", "assistant", "system")
_ROLE_CELLS, _LONGEST_ROW = 10, 200
_HINTS = "enter edit · a add · d delete · m mute · r role · < > move · u undo"


class ConversationDialog(Dialog[Outcome]):
    """Edits a draft in place. It returns whether to run the draft or to score its reply."""

    BINDINGS: ClassVar[list[BindingType]] = [
        binding("run_again", "finish('run')"),
        Binding("enter", "choose", priority=True),
        Binding("e", "change('edit')", priority=True),
        Binding("a,insert", "change('add')", priority=True),
        Binding("d,delete", "change('delete')", priority=True),
        Binding("m,space", "change('mute')", priority=True),
        Binding("r", "change('role')", priority=True),
        Binding("less_than_sign,shift+up", "change('up')", priority=True),
        Binding("greater_than_sign,shift+down", "change('down')", priority=True),
        Binding("u", "undo", priority=True),
        *(Binding(key, f"list('cursor_{key}')", priority=True) for key in ("up", "down")),
    ]

    def __init__(
        self, state: AppState, title: str, draft: Draft, tools: Sequence[Tool], about: str = ""
    ) -> None:
        super().__init__()
        self._state = state
        self._heading = title
        self._draft = draft
        self._tools = tools
        self._undo: list[list[DraftMessage]] = []
        self._closing_asked = False
        self._about, self._message = Note("about", about), Note("message")
        self._list = PatchedOptionList(compact=True)

    def compose(self) -> ComposeResult:
        yield frame(self._heading, _HINTS, self._about, self._message, self._list)

    def on_mount(self) -> None:
        self._refill(None)
        self._message.show(" ".join(self._draft.notices))

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        if event.option in self._list.options:  # unless the list has changed since the click
            self.action_choose()

    async def action_list(self, action: str) -> None:
        await self._list.run_action(action)

    def action_choose(self) -> None:
        if self._row is None:
            self.action_finish(list(self._outcomes)[self._list.highlighted or 0])
        else:
            self.action_change("edit")

    def action_finish(self, outcome: Outcome) -> None:
        try:
            self._draft.check()
        except UsageError as error:
            self._message.show(logged(error))
        else:
            self.dismiss(outcome)

    def action_close(self) -> None:
        if self._undo and not self._closing_asked:
            self._message.show("These changes have not been run. Press esc again to drop them.")
            self._closing_asked = True
        else:
            self.dismiss()

    def action_undo(self) -> None:
        if self._undo:
            row, self._draft.rows = self._row, self._undo.pop()
            self._refill(row)

    def action_change(self, how: str) -> None:
        changes: dict[str, Callable[[int], None]] = {
            "edit": self._edit,
            "delete": lambda at: self._replace(at, at + 1, []),
            "mute": self._mute,
            "role": self._next_role,
            "up": partial(self._move, by=-1),
            "down": partial(self._move, by=1),
        }
        if how == "add":
            self._add(len(self._draft.rows) if self._row is None else self._row + 1)
        elif self._row is None:
            self._message.show("Choose a message first, with the arrows.")
        else:
            changes[how](self._row)

    @property
    def _outcomes(self) -> dict[Outcome, str]:
        panes, key = len(self._state.workbench.enabled), self._state.keymap.label("run_again")
        outcomes: dict[Outcome, str] = {"run": f"Run in {format_count(panes, 'pane')} ({key})"}
        if self._draft.reply:
            outcomes["score"] = "Score the reply that it got"
        return outcomes

    @property
    def _row(self) -> int | None:
        """The index of the highlighted message, or None if the highlight is above the messages."""
        at = (self._list.highlighted or 0) - len(self._outcomes)
        return at if at >= 0 else None

    def _edit(self, at: int) -> None:
        row = self._draft.rows[at]
        self._write(row.message, lambda new: self._replace(at, at + 1, [replace(row, message=new)]))

    def _add(self, at: int) -> None:
        messages = [row.message for row in self._draft.rows]

        def chosen(role: Role | Literal["call"] | None) -> None:
            if role is None:
                return
            try:
                blank = (
                    blank_call(self._tools, messages)
                    if role == "call"
                    else blank_message(role, messages[:at])
                )
            except UsageError as error:
                self._message.show(logged(error))
            else:
                self._write(blank, lambda new: self._replace(at, at, [DraftMessage(new)]))

        options: list[tuple[Item, Role | Literal["call"]]] = [(Item(r), r) for r in _ROLES]
        options += [(Item("tool call", "as the assistant"), "call"), (Item("tool result"), "tool")]
        after_user = at > 0 and messages[at - 1].role == "user"
        self.app.push_screen(RoleChooser("Add a message", options, after_user), chosen)

    def _write(self, message: Message, then: Callable[[Message], None]) -> None:
        title = (
            "Tool call, as JSON" if message.parts_of(ToolCallPart) else f"{message.role} message"
        )
        text, read = editable_text(message), partial(edited, message)
        dialog = EditDialog(self._state, title[0].upper() + title[1:], text, read, "save")
        self.app.push_screen(dialog, lambda new: then(new) if new else None)

    def _mute(self, at: int) -> None:
        row = self._draft.rows[at]
        self._replace(at, at + 1, [replace(row, muted=not row.muted)])

    def _next_role(self, at: int) -> None:
        row = self._draft.rows[at]
        if not row.message.is_plain:
            self._message.show("Only a message of plain text can change its role.")
            return
        role = _ROLES[(_ROLES.index(row.message.role) + 1) % len(_ROLES)]
        self._replace(at, at + 1, [DraftMessage(Message(role, row.message.parts), row.muted)])

    def _move(self, at: int, by: int) -> None:
        if 0 <= (first := min(at, at + by)) < len(self._draft.rows) - 1:
            self._replace(first, first + 2, self._draft.rows[first : first + 2][::-1])
            self._list.highlighted = len(self._outcomes) + at + by

    def _replace(self, start: int, end: int, rows: list[DraftMessage]) -> None:
        self._undo.append(before := self._draft.rows)
        self._draft.rows = [*before[:start], *rows, *before[end:]]
        self._refill(start)

    def _refill(self, row: int | None) -> None:
        outcomes, rows = self._outcomes, self._draft.rows
        actions = [Option(Content.styled(f"▶ {words}", "bold")) for words in outcomes.values()]
        lines = map(partial(_line, len(rows)), count(1), rows, self._draft.unshown())
        self._list.set_options([*actions, *map(Option, lines)])
        chosen = 0 if row is None or not rows else len(outcomes) + min(row, len(rows) - 1)
        self._list.highlighted, self._closing_asked = chosen, False
        self._message.show("")


class RoleChooser(Menu[Role | Literal["call"]]):
    """Chooses the kind of a new message."""


def _line(most: int, number: int, row: DraftMessage, unshown: Sequence[str]) -> Content:
    place = f"{number:>{len(str(most))}} "
    role = ("reply" if row.is_reply and row.muted else row.message.role).ljust(_ROLE_CELLS)
    words = one_line(excerpt(format_message(row.message), _LONGEST_ROW))
    if row.muted:
        state = "(not sent) " if row.is_reply else "(muted) "
        return Content.styled(place + role + state + words, "dim")
    more = one_line(excerpt(f" + {', '.join(unshown)}", _LONGEST_ROW)) if unshown else ""
    return Content.assemble((place, "dim"), (role, "bold"), words, (more and f" {more}", "dim"))
