"""The Responses protocol's grouped and free-text tools, as the functions that any model takes.

A tool may be in a namespace, may take any text in place of JSON, and may be listed among the input
as well as under `tools`. Codex does all three.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from msgspec import structs

from playground.core.messages import Message, Part, ToolCallPart
from playground.wire.json_text import Json, decoded, object_at, without
from playground.wire.messages import CUSTOM_CALL
from playground.wire.source import ToolSource
from playground.wire.tools import tool_sources

ADDITIONAL_TOOLS, NAMESPACE = "additional_tools", "namespace"
_USUAL_NAMESPACE, _INPUT = "functions", "input"
_TAKES_TEXT = {"type": "object", "properties": {_INPUT: {"type": "string"}}, "required": [_INPUT]}


def adds_tools(item: object) -> bool:
    return isinstance(item, dict) and item.get("type") == ADDITIONAL_TOOLS


def read_tools(listed: list[Any], conversation: object) -> Iterator[ToolSource]:
    items = filter(adds_tools, conversation if isinstance(conversation, list) else ())
    for given in (*listed, *(tool for item in items for tool in _tools_in(item))):
        is_group = isinstance(given, dict) and given.get("type") == NAMESPACE
        for tool in _tools_in(given) if is_group else [given]:
            source = _source(tool, given.get("name") if is_group else None)
            lost = ["the description of a namespace"] * bool(is_group and given.get("description"))
            yield replace(source, extras=(*source.extras, *lost))


def full_name(name: str, namespace: object) -> str:
    return name if namespace in (None, "", _USUAL_NAMESPACE) else f"{namespace}__{name}"


def call_fields(name: str, data: Mapping[str, Any]) -> Json:
    """Return the fields that name a call's tool, given its full name and its provider data."""
    if not (namespace := data.get(NAMESPACE)):
        return {"name": name}
    return {"name": name.removeprefix(full_name("", namespace)), NAMESPACE: namespace}


def call_data(item: Mapping[str, Any]) -> Json:
    """Return the provider data of a call, or of any call of a tool."""
    data: Json = {NAMESPACE: item[NAMESPACE]} if item.get(NAMESPACE) else {}
    return (
        data | {CUSTOM_CALL: True} if item.get("type") in ("custom", "custom_tool_call") else data
    )


def as_function_calls(message: Message) -> Message:
    """Return a message in which each call of a free-text tool has JSON for its arguments."""

    def lowered(part: Part) -> Part:
        if not (isinstance(part, ToolCallPart) and CUSTOM_CALL in part.provider_data):
            return part
        text = json.dumps({_INPUT: part.text}, ensure_ascii=False)
        return structs.replace(
            part, text=text, provider_data=without(part.provider_data, CUSTOM_CALL)
        )

    return Message(message.role, tuple(map(lowered, message.parts)))


def free_text(arguments: str) -> str:
    """Return the text that a model gave a free-text tool, which it took for a function."""
    given = decoded(arguments)
    text = given.get(_INPUT) if isinstance(given, dict) else None
    return text if isinstance(text, str) else arguments


def _tools_in(holder: Json) -> list[Any]:
    return holder["tools"] if isinstance(holder.get("tools"), list) else []


def _source(tool: Any, namespace: object) -> ToolSource:
    if not (isinstance(tool, dict) and isinstance(name := tool.get("name"), str)):
        return next(tool_sources([tool]))
    item = function = tool | {"name": full_name(name, namespace)}
    if tool.get("type") == "custom":
        grammar = object_at(tool, "format").get("definition")
        lines = (tool.get("description"), grammar and f"The input follows this grammar:\n{grammar}")
        about = {"type": "function", "description": "\n\n".join(map(str, filter(None, lines)))}
        function = without(item, "format") | about | {"parameters": _TAKES_TEXT}
    source = next(tool_sources([function]))
    return replace(source, item=item, call_data=call_data(tool | {NAMESPACE: namespace}))
