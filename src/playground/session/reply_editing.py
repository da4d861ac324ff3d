"""Rewriting a model's reply by hand: its text, or the arguments of one of its calls."""

import json

from msgspec import structs

from playground.core.conversation_tree import Origin, Turn
from playground.core.errors import UsageError
from playground.core.messages import Message, PartKind, ToolCallPart
from playground.core.reply import Reply
from playground.core.written_reply import edited_reply
from playground.providers.tool_calls.prompting import AS_WRITTEN
from playground.session.conversation import check_finished
from playground.session.pane import Pane
from playground.wire.json_text import decoded, without
from playground.wire.messages import CUSTOM_CALL
from playground.wire.tools import parse_json


def check_can_edit(turn: Turn) -> None:
    if turn.reply.is_score:
        raise UsageError("This text was scored, and is no reply. Edit the prompt instead.")
    check_finished(turn)


def written_message(reply: Reply) -> Message:
    """Return what the model wrote, without any prefill."""
    return Message("assistant", tuple(part.as_message_part() for part in reply.parts))


def arguments_text(call: ToolCallPart) -> str:
    arguments = decoded(call.text)
    is_object = isinstance(arguments, dict) and CUSTOM_CALL not in call.provider_data
    return json.dumps(arguments, indent=2, ensure_ascii=False) if is_object else call.text


def with_arguments(message: Message, call: ToolCallPart, text: str) -> Message:
    if CUSTOM_CALL not in call.provider_data:
        if not isinstance(arguments := parse_json(text, "the arguments"), dict):
            raise UsageError('The arguments must be a JSON object, such as {"id": 7}.')
        is_unchanged = arguments_text(call) == json.dumps(arguments, indent=2, ensure_ascii=False)
        text = call.text if is_unchanged else json.dumps(arguments, ensure_ascii=False)
    if text == call.text:
        return message
    data = without(call.provider_data, AS_WRITTEN)  # how the model spelt the old arguments
    changed = structs.replace(call, text=text, provider_data=data)
    return Message(message.role, tuple(changed if part is call else part for part in message.parts))


def with_text(message: Message, text: str, keeps_calls: bool) -> Message:
    changed = (message if keeps_calls else message.without(PartKind.TOOL_CALL)).reworded(text)
    if not (changed.text.strip() or changed.parts_of(ToolCallPart)):
        raise UsageError("A reply cannot be empty. Type some text, or close this.")
    return changed


def checked(message: Message) -> Message:
    if message.role != "assistant":
        raise UsageError('A reply\'s role is "assistant". Change that back.')
    return message


def add_edit(pane: Pane, turn: Turn, message: Message) -> Turn:
    """Show an edited reply as another attempt. The original stays one key away."""
    edit = edited_reply(turn.reply, message)
    return pane.tree.add(Turn(edit, turn.parent, Origin.EDITED, muted=turn.muted))
