"""From a prompt given in Python, as text or as OpenAI-style messages, to typed messages."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import Struct

from playground.api.reply import Reply, as_message
from playground.core.errors import UsageError
from playground.core.messages import (
    ImagePart,
    Message,
    Part,
    ReasoningPart,
    RefusalPart,
    TextPart,
    ToolCallPart,
    ToolResultPart,
)
from playground.core.text import well_formed
from playground.providers.chat_messages import EXTRA_CONTENT, REASONING_FIELD

Prompt: TypeAlias = str | Sequence[Mapping[str, Any] | Reply]


class _Text(Struct, tag="text"):
    text: str


class _Refusal(Struct, tag="refusal"):
    refusal: str


class _Address(Struct):
    url: str
    detail: str | None = None


class _Image(Struct, tag="image_url"):
    image_url: _Address | str


class _Function(Struct):
    name: str
    arguments: str | dict[str, Any] = "{}"


class _ToolCall(Struct):
    function: _Function
    id: str = ""
    extra_content: dict[str, Any] | None = None


class _ChatMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Text | _Image | _Refusal] | None = None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None


def read_prompt(prompt: Prompt) -> tuple[list[Message], list[str]]:
    """Return a prompt's messages, and a notice for whatever of them is not sent as it was."""
    if isinstance(prompt, str):
        return [Message.of("user", well_formed(prompt))], []
    if not isinstance(prompt, list | tuple):
        raise TypeError(f"A prompt is text or a list of messages, not {type(prompt).__name__}.")
    messages, notices = [], []
    for number, given in enumerate(prompt):
        if isinstance(given, Reply):
            messages.append(as_message(given))
            continue
        try:
            chat = msgspec.convert(_plain(given), _ChatMessage)
            messages.append(_read_message(chat))
            msgspec.json.encode(messages[-1])  # half of a surrogate pair could not be sent
        except (ValueError, TypeError, msgspec.ValidationError) as error:
            raise UsageError(f"Message {number} is not an OpenAI chat message: {error}.") from None
        if chat.role == "developer":
            notices.append("A developer message was sent as a system message.")
        unknown = (key for key in given if key not in _ChatMessage.__struct_fields__)
        notices += (
            f'The "{key}" of a message was left out.' for key in unknown if _is_set(given[key])
        )
    _check_tool_results(messages)
    return messages, list(dict.fromkeys(notices))


def _plain(message: object) -> object:
    """Return a message whose texts are of the type str itself, and not NumPy's."""
    if not isinstance(message, Mapping):
        return message
    return {key: well_formed(v) if isinstance(v, str) else v for key, v in message.items()}


def _is_set(value: object) -> bool:
    return value is not None and not (isinstance(value, str | list | dict) and not value)


def _read_message(chat: _ChatMessage) -> Message:
    content = [_Text(chat.content)] if isinstance(chat.content, str) else chat.content or []
    parts = [_read_content(item) for item in content]
    if chat.role != "user" and any(isinstance(part, ImagePart) for part in parts):
        raise ValueError("only the user's messages can hold images")
    if chat.role == "assistant":
        return Message("assistant", _assistant_parts(chat, parts))
    if chat.content is None:
        raise ValueError("it has no `content`")
    if chat.tool_calls or chat.refusal or chat.reasoning or chat.reasoning_content:
        raise ValueError("only the assistant's messages can hold calls, refusals and reasoning")
    if chat.role == "tool":
        text = "\n".join(part.text for part in parts)
        return Message("tool", (ToolResultPart(text, chat.tool_call_id or ""),))
    return Message("user" if chat.role == "user" else "system", tuple(parts))


def _read_content(item: _Text | _Image | _Refusal) -> Part:
    if isinstance(item, _Image):
        address = _Address(item.image_url) if isinstance(item.image_url, str) else item.image_url
        return ImagePart(address.url, address.detail or "")
    if isinstance(item, _Refusal):
        return RefusalPart(well_formed(item.refusal))
    return TextPart(well_formed(item.text))


def _assistant_parts(chat: _ChatMessage, content: list[Part]) -> tuple[Part, ...]:
    parts: list[Part] = []
    if reasoning := chat.reasoning_content or chat.reasoning:
        field = "reasoning_content" if chat.reasoning_content else "reasoning"
        parts.append(ReasoningPart(well_formed(reasoning), provider_data={REASONING_FIELD: field}))
    parts += content
    if chat.refusal:
        parts.append(RefusalPart(well_formed(chat.refusal)))
    for call in chat.tool_calls or ():
        arguments = call.function.arguments
        text = arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
        data = {EXTRA_CONTENT: call.extra_content} if call.extra_content else {}
        parts.append(ToolCallPart(text, call.function.name, call.id, provider_data=data))
    return tuple(parts)


def _check_tool_results(messages: Sequence[Message]) -> None:
    called: set[str] = set()
    for number, message in enumerate(messages):
        called.update(call.id for call in message.parts_of(ToolCallPart))
        for result in message.parts_of(ToolResultPart):
            if result.call_id not in called:
                raise UsageError(
                    f'Message {number} is the result of the tool call "{result.call_id}", which no '
                    "earlier message makes. Check its tool_call_id."
                )
