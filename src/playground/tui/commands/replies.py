"""The command that edits a pane's reply."""

import asyncio
from collections.abc import Callable
from functools import partial

from playground.client.retries import check_calls
from playground.core.conversation_tree import Turn
from playground.core.messages import Message, ToolCallPart
from playground.core.text import excerpt
from playground.session import message_editing, reply_editing
from playground.tui.commands.turns import selected_turn
from playground.tui.dialogs.chooser import Item, Menu
from playground.tui.dialogs.edit import EditDialog
from playground.tui.screens.main import MainScreen

_ABOUT = "The edited reply is another attempt, with no probabilities. The original stays."


def edit(screen: MainScreen) -> None:
    view, turn = screen.grid.current, selected_turn(screen)
    message = reply_editing.written_message(turn.reply)

    async def keep(edited: Message) -> None:
        if edited != message or turn.reply.error:
            await _show(screen, reply_editing.add_edit(view.pane, turn, edited))

    def ask(title: str, text: str, read: Callable[[str], Message]) -> None:
        screen.ask(EditDialog(screen.state, title, text, read, "keep", _ABOUT), keep)

    def ask_for_text(keeps_calls: bool) -> None:
        read = partial(reply_editing.with_text, message, keeps_calls=keeps_calls)
        ask("Edit the reply", message.text, read)

    if not (calls := message.parts_of(ToolCallPart)):
        ask_for_text(True)
        return
    options: list[tuple[Item, Callable[[], None]]] = [
        (
            Item(f"The arguments of {call.name}", excerpt(call.text, 40)),
            partial(
                ask,
                f"Edit the arguments of {call.name}",
                reply_editing.arguments_text(call),
                partial(reply_editing.with_arguments, message, call),
            ),
        )
        for call in calls
    ]
    as_json = message_editing.editable_text(message)
    options += [
        (Item("The text", excerpt(message.text, 40)), partial(ask_for_text, True)),
        (Item("A text in place of the calls"), partial(ask_for_text, False)),
        (
            Item("All of it, as JSON", "to add, rename or remove a call"),
            partial(ask, "Edit the reply", as_json, partial(_read_json, message)),
        ),
    ]
    screen.ask(Menu("Edit what?", options), lambda choose: choose())


def _read_json(message: Message, text: str) -> Message:
    return reply_editing.checked(message_editing.edited(message, text))


async def _show(screen: MainScreen, turn: Turn) -> None:
    view, reply, shown = screen.grid.current, turn.reply, screen.state.trace
    if reply.request.tools:
        await asyncio.to_thread(check_calls, reply.tool_calls, reply.request.tools, False)
    screen.state.workbench.announce(view.pane)
    view.sync()
    view.body.scroll_to_turn(turn)
    if shown and (stop := shown.stop_in(screen.state.workbench)):
        shown.edits[stop.step] = reply
