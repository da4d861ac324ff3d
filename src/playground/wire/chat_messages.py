"""Reading and writing the messages, tools and schema of OpenAI's chat protocol.

Other protocols, chat templates and the importers all build on this shape.
"""

from collections.abc import Iterator, Sequence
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
from playground.core.request import BaseRequest
from playground.core.text import well_formed
from playground.core.tools import OutputSchema, Tool, named_tool
from playground.wire.json_text import Json, as_text
from playground.wire.messages import (
    CUSTOM_CALL,
    EXTRA_CONTENT,
    REASONING_DETAILS,
    REASONING_FIELD,
    REDACTED,
    SIGNATURE,
    function_fields,
    schema_fields,
    with_prefill,
)
from playground.wire.source import (
    DEVELOPER_ROLE,
    MessageSource,
    Unseen,
    extras_of,
    other_content,
    reading_message,
    text_at,
    typed_blocks,
)

_BLOCK_FIELDS = frozenset({"type", "text", "refusal", "image_url"})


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


_LOGGED_FIELDS = MESSAGE_FIELDS | {"function_call"}


def read_messages(items: Sequence[Any]) -> Iterator[MessageSource]:
    legacy_id = ""
    for index, item in enumerate(items):
        with reading_message("messages", index, item):
            role = text_at(item, "role")
            known = _LOGGED_FIELDS | {"name"} if role in ("function", "tool") else _LOGGED_FIELDS
            extras = extras_of(item, known, "a message")
            plain = item | {"content": _known_content(item, extras)}
            if role == "developer":
                extras.append(DEVELOPER_ROLE)
            elif role == "function":  # this role predates call ids, so it answers the last call
                plain |= {"role": "tool", "tool_call_id": legacy_id or text_at(item, "name", "")}
            elif item.get("function_call"):
                legacy_id = f"call_{index:04}"
                plain["tool_calls"] = [{"id": legacy_id, "function": item["function_call"]}]
            elif isinstance(item.get("tool_calls"), list):
                plain["tool_calls"] = [_with_id(call) for call in item["tool_calls"]]
            yield MessageSource(read_message(plain), (item,), index, tuple(extras))


def read_reply(message: Json) -> Iterator[MessageSource]:
    return read_messages([{"role": "assistant", **message}])


def _known_content(item: dict[str, Any], extras: list[str]) -> object:
    """Return the content that a typed message can hold, and add the rest to `extras`."""
    content, role = item.get("content"), item["role"]
    if isinstance(content, str) or content is None:
        return (content or None) if role == "assistant" else content
    if role in ("tool", "function") and not _is_blocks(content):
        return as_text(content)
    kept = []
    for block in typed_blocks(content):
        if block["type"] in ("text", "refusal") or (block["type"], role) == ("image_url", "user"):
            kept.append(block)
            extras += extras_of(block, _BLOCK_FIELDS, "a message")
        elif block["type"] == "thinking" and role == "assistant":  # as Cohere and Mistral have it
            extras.append("the reasoning of an earlier reply")
        elif block["type"] == "image_url":
            extras.append(
                Unseen(f"an image in {'a tool result' if role == 'tool' else 'a message'}")
            )
        else:
            extras.append(other_content(block))
    return kept


def _is_blocks(content: object) -> bool:
    return isinstance(content, list) and all(isinstance(b, dict) and "type" in b for b in content)


def _with_id(call: Any) -> Any:
    return call | {"id": call.get("id") or ""} if isinstance(call, dict) else call


def chat_messages(request: BaseRequest) -> list[dict[str, Any]]:
    return [chat_message(message) for message in with_prefill(request)]


def chat_message(message: Message) -> dict[str, Any]:
    fields: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.parts_of(ImagePart):
        fields["content"] = [_content_part(part) for part in message.parts]
    if results := message.parts_of(ToolResultPart):
        fields["tool_call_id"] = results[0].call_id
    if calls := message.parts_of(ToolCallPart):
        fields |= {"content": message.text or None, "tool_calls": [*map(chat_call, calls)]}
    for part in message.parts_of(ReasoningPart):
        if name := part.provider_data.get(REASONING_FIELD):
            fields[name] = fields.get(name, "") + part.text
        if details := part.provider_data.get(REASONING_DETAILS):
            fields[REASONING_DETAILS] = [*fields.get(REASONING_DETAILS, ()), *details]
    return fields


def chat_call(call: ToolCallPart, no_arguments: str = "{}") -> dict[str, Any]:
    if CUSTOM_CALL in call.provider_data:
        return {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": call.text}}
    function = {"name": call.name, "arguments": call.text or no_arguments}
    fields = {"id": call.id, "type": "function", "function": function}
    if EXTRA_CONTENT in call.provider_data:
        fields[EXTRA_CONTENT] = call.provider_data[EXTRA_CONTENT]
    return fields


def chat_tool(tool: Tool, with_strict: bool = True) -> dict[str, Any]:
    function = function_fields(tool)
    if not with_strict:
        function.pop("strict", None)
    return {"type": "function", "function": function}


def response_format(schema: OutputSchema) -> dict[str, Any]:
    if schema.schema is None:
        return {"type": "json_object"}
    return {"type": "json_schema", "json_schema": schema_fields(schema)}


def _content_part(part: Part) -> dict[str, Any]:
    if not isinstance(part, ImagePart):
        return {"type": "text", "text": part.text}
    detail = {"detail": part.detail} if part.detail else {}
    return {"type": "image_url", "image_url": {"url": part.url, **detail}}


class Turn:
    """Builds one chat message. Its tool results become separate messages that come before it."""

    def __init__(self, role: object) -> None:
        self._message: Json = {"role": role, "content": []}
        self._results: list[Json] = []

    def add(self, block: object) -> None:
        self._message["content"].append(block)

    def text(self, text: object) -> None:
        self.add({"type": "text", "text": text})

    def image(self, url: object) -> None:
        self.add({"type": "image_url", "image_url": {"url": url}})

    def thought(self, text: object, signature: object = None) -> None:
        block = {"thinking": text, "signature": signature}
        self._message.setdefault("thinking_blocks", []).append(block)

    def call(self, name: object, arguments: object, call_id: object, **more: object) -> None:
        function = {"name": name, "arguments": as_text({} if arguments is None else arguments)}
        call = {"id": call_id, "type": "function", "function": function, **more}
        self._message.setdefault("tool_calls", []).append(call)

    def result(self, content: object, call_id: object, name: object = None) -> None:
        fields = {"content": as_text(content), "tool_call_id": call_id, "name": name}
        self._results.append({"role": "tool", **fields})

    def messages(self) -> list[Json]:
        is_empty = not any(value for key, value in self._message.items() if key != "role")
        return self._results if self._results and is_empty else [*self._results, self._message]


def schema_format(schema: object) -> Json:
    return {"type": "json_schema", "json_schema": {"schema": schema}}


def tool_fields(request: BaseRequest) -> dict[str, Any]:
    if not request.tools:
        return {}
    fields: dict[str, Any] = {"tools": [chat_tool(tool) for tool in request.tools]}
    if name := named_tool(request.tool_choice):
        fields["tool_choice"] = {"type": "function", "function": {"name": name}}
    elif request.tool_choice:
        fields["tool_choice"] = request.tool_choice
    return fields
