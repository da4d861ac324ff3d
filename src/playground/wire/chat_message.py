"""One message in the shape of OpenAI's chat, from Python or from a log."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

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
from playground.wire.provider_data import (
    CUSTOM_CALL,
    EXTRA_CONTENT,
    REASONING_FIELD,
    REDACTED,
    SIGNATURE,
)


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


class _Custom(Struct):
    name: str
    input: str = ""


class _ToolCall(Struct):
    function: _Function | None = None
    custom: _Custom | None = None
    id: str = ""
    extra_content: dict[str, Any] | None = None


class _ThinkingBlock(Struct):
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None


class _ChatMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Text | _Image | _Refusal] | None = None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    thinking_blocks: list[_ThinkingBlock] | None = None


MESSAGE_FIELDS = frozenset(_ChatMessage.__struct_fields__)


def read_message(given: object) -> Message:
    """Return the message, or raise a `ValueError` that says what is wrong with it."""
    chat = msgspec.convert(given, _ChatMessage)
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
    parts = [*_reasoning_parts(chat), *content]
    if chat.refusal:
        parts.append(RefusalPart(well_formed(chat.refusal)))
    return (*parts, *map(_read_call, chat.tool_calls or ()))


def _reasoning_parts(chat: _ChatMessage) -> Iterator[Part]:
    field = "reasoning" if chat.reasoning and not chat.reasoning_content else "reasoning_content"
    blocks, text = chat.thinking_blocks or (), chat.reasoning_content or chat.reasoning
    if text and not any(block.thinking for block in blocks):  # which it would only repeat
        yield ReasoningPart(well_formed(text), provider_data={REASONING_FIELD: field})
    for block in blocks:
        if block.data:
            yield ReasoningPart("", provider_data={REDACTED: block.data})
        elif block.thinking or block.signature:
            signed = {SIGNATURE: block.signature} if block.signature else {}
            data = {REASONING_FIELD: field} | signed
            yield ReasoningPart(well_formed(block.thinking or ""), provider_data=data)


def _read_call(call: _ToolCall) -> ToolCallPart:
    if custom := call.custom:
        return ToolCallPart(custom.input, custom.name, call.id, provider_data={CUSTOM_CALL: True})
    if call.function is None:
        raise ValueError("a tool call has no `function`")
    arguments = call.function.arguments
    text = arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
    data = {EXTRA_CONTENT: call.extra_content} if call.extra_content else {}
    return ToolCallPart(text, call.function.name, call.id, provider_data=data)
