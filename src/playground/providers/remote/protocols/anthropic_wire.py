"""Anthropic's messages protocol: the messages, tools and schema of a request's body."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from playground.core.messages import (
    ImagePart,
    Message,
    Part,
    ReasoningPart,
    ToolCallPart,
    ToolResultPart,
)
from playground.core.request import Request
from playground.core.tools import Tool, named_tool
from playground.providers.remote.protocols.anthropic_schema import enforceable
from playground.providers.remote.tool_fitting import refusal
from playground.wire.chat_messages import function_fields, inline_image, parsed_arguments
from playground.wire.provider_data import REDACTED, SIGNATURE

_CHOICES = {"auto": "auto", "none": "none", "required": "any"}


def tool_and_schema_fields(request: Request) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if request.tools:
        fields["tools"] = [*map(_write_tool, request.tools)]
        if name := named_tool(request.tool_choice):
            fields["tool_choice"] = {"type": "tool", "name": name}
        elif request.tool_choice:
            fields["tool_choice"] = {"type": _CHOICES[request.tool_choice]}
    if request.schema:
        if request.schema.schema is None:
            raise refusal("Anthropic cannot be asked for any JSON object. Give it a schema.")
        output = {"type": "json_schema", "schema": enforceable(request.schema.schema)}
        fields["output_config"] = {"format": output}
    return fields


def _write_tool(tool: Tool) -> dict[str, Any]:
    fields = function_fields(tool, "input_schema")
    if tool.strict:
        fields["input_schema"] = enforceable(fields["input_schema"])
    return fields


def write_messages(messages: Sequence[Message]) -> list[dict[str, Any]]:
    written: list[dict[str, Any]] = []
    for role, group in groupby(messages, lambda message: message.role):
        if role == "tool":  # the results of one reply's calls go together, as the user's
            blocks = [block for message in group for block in _write_results(message)]
            written.append({"role": "user", "content": blocks})
        else:
            written += ({"role": role, "content": _write_content(message)} for message in group)
    return written


def _write_results(message: Message) -> list[dict[str, Any]]:
    results = [*map(write_block, message.parts_of(ToolResultPart))]
    others = [write_block(p) for p in message.parts if not isinstance(p, ToolResultPart)]
    if results and others:  # an image that the tool gave belongs inside its result
        text = results[-1]["content"]
        results[-1]["content"] = [{"type": "text", "text": text}, *others] if text else others
    return results or others


def _write_content(message: Message) -> str | list[dict[str, Any]]:
    if message.is_plain:
        return message.text
    # The API refuses a text block that is empty.
    return [block for block in map(write_block, message.parts) if block.get("text") != ""]


def write_block(part: Part) -> dict[str, Any]:
    match part:
        case ReasoningPart(provider_data=data) if REDACTED in data:
            return {"type": "redacted_thinking", "data": data[REDACTED]}
        case ReasoningPart(provider_data=data):
            return {"type": "thinking", "thinking": part.text, "signature": data[SIGNATURE]}
        case ToolCallPart():
            arguments = parsed_arguments(part)
            return {"type": "tool_use", "id": part.id, "name": part.name, "input": arguments}
        case ToolResultPart():
            return {"type": "tool_result", "tool_use_id": part.call_id, "content": part.text}
        case ImagePart():
            source = {"type": "url", "url": part.url}
            if inline := inline_image(part):
                source = {"type": "base64", "media_type": inline[0], "data": inline[1]}
            return {"type": "image", "source": source}
    return {"type": "text", "text": part.text}
