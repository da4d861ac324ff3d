"""Messages in the shape of OpenAI's chat, which other protocols and chat templates build on."""

import json
from typing import Any

from playground.core.errors import ErrorKind, ModelError
from playground.core.messages import (
    ImagePart,
    Message,
    Part,
    ReasoningPart,
    ToolCallPart,
    ToolResultPart,
)
from playground.core.request import BaseRequest
from playground.core.tools import OutputSchema, Tool
from playground.wire.provider_data import (
    CUSTOM_CALL,
    EXTRA_CONTENT,
    REASONING_DETAILS,
    REASONING_FIELD,
)


def with_prefill(request: BaseRequest) -> tuple[Message, ...]:
    """Return the request's messages, and its prefill as an unfinished reply after them."""
    if request.prefill:
        return (*request.messages, Message.of("assistant", request.prefill))
    return request.messages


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


def function_fields(tool: Tool, schema_field: str = "parameters") -> dict[str, Any]:
    """Return a tool's definition. One without arguments gets the schema of an empty object."""
    fields: dict[str, Any] = {"name": tool.name}
    if tool.description:
        fields["description"] = tool.description
    fields[schema_field] = tool.parameters or {"type": "object", "properties": {}}
    if tool.strict is not None:
        fields["strict"] = tool.strict
    return fields


def chat_tool(tool: Tool, with_strict: bool = True) -> dict[str, Any]:
    function = function_fields(tool)
    if not with_strict:
        function.pop("strict", None)
    return {"type": "function", "function": function}


def schema_fields(schema: OutputSchema) -> dict[str, Any]:
    strict = {} if schema.strict is None else {"strict": schema.strict}
    return {"name": schema.name, "schema": schema.schema, **strict}


def response_format(schema: OutputSchema) -> dict[str, Any]:
    if schema.schema is None:
        return {"type": "json_object"}
    return {"type": "json_schema", "json_schema": schema_fields(schema)}


def has_images(request: BaseRequest) -> bool:
    return any(message.parts_of(ImagePart) for message in request.messages)


def reasoning_of(message: Message) -> str:
    return "".join(part.text for part in message.parts_of(ReasoningPart))


def parsed_arguments(call: ToolCallPart) -> dict[str, Any]:
    """Return a call's arguments as an object, for the protocols and templates that want one."""
    try:
        arguments = json.loads(call.text or "{}")
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        raise ModelError(
            ErrorKind.INVALID_REQUEST,
            f"The arguments of the call to {call.name} are not a JSON object, which this model "
            "needs them to be. Mend them, or leave the call out.",
        )
    return arguments


def inline_image(image: ImagePart) -> tuple[str, str] | None:
    """Return the media type and the base64 of an image that is a data URL."""
    head, marker, data = image.url.partition(";base64,")
    return (head.removeprefix("data:"), data) if marker and head.startswith("data:") else None


def _content_part(part: Part) -> dict[str, Any]:
    if not isinstance(part, ImagePart):
        return {"type": "text", "text": part.text}
    detail = {"detail": part.detail} if part.detail else {}
    return {"type": "image_url", "image_url": {"url": part.url, **detail}}
