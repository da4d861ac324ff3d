"""A message as text that can be edited, and back. One with tool calls is edited as JSON."""

import json
from collections.abc import Sequence

import msgspec

from playground.core.errors import UsageError
from playground.core.messages import (
    Message,
    PartKind,
    ReasoningPart,
    Role,
    ToolCallPart,
    ToolResultPart,
)
from playground.core.tools import Tool
from playground.wire.chat_messages import chat_message, read_message
from playground.wire.tools import parse_json


def editable_text(message: Message) -> str:
    if not message.parts_of(ToolCallPart):
        return message.text
    fields = chat_message(message.without(PartKind.REASONING))
    return json.dumps(fields, indent=2, ensure_ascii=False)


def edited(message: Message, text: str) -> Message:
    """Return what `message` becomes when its editable text is changed to `text`."""
    if not message.parts_of(ToolCallPart):
        changed = message.reworded(text)
    elif text == editable_text(message):
        return message  # with all that its provider wants back
    else:
        try:
            read = read_message(parse_json(text, "the message"))
        except (ValueError, TypeError, msgspec.ValidationError) as error:
            problem = str(error).rstrip(".")
            raise UsageError(f"This is not an OpenAI chat message. {problem}.") from None
        changed = Message(read.role, (*message.parts_of(ReasoningPart), *read.parts))
    if changed.is_plain and not changed.text.strip():
        raise UsageError("A message cannot be empty. Type some text, or close this and delete it.")
    return changed


def blank_message(role: Role, before: Sequence[Message]) -> Message:
    """Return an empty message to follow `before`. A tool message answers the first open call."""
    if role != "tool":
        return Message(role, ())
    answered = {part.call_id for message in before for part in message.parts_of(ToolResultPart)}
    calls = (call for message in before for call in message.parts_of(ToolCallPart))
    if (call := next((call for call in calls if call.id not in answered), None)) is None:
        raise UsageError("No tool call above this place lacks its result. Add the call first.")
    return Message("tool", (ToolResultPart("", call.id),))


def blank_call(tools: Sequence[Tool], messages: Sequence[Message]) -> Message:
    """Return an assistant's message with a call whose id none of `messages` has."""
    taken = {call.id for message in messages for call in message.parts_of(ToolCallPart)}
    ids = (f"call{number:05}" for number in range(1, len(taken) + 2))
    name = tools[0].name if tools else "name"
    return Message("assistant", (ToolCallPart("{}", name, next(i for i in ids if i not in taken)),))
