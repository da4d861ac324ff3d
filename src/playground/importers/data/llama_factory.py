"""LLaMA-Factory's messages of typed parts, and its tools, whose schemas may name Python's types."""

import re
from typing import Any

from playground.wire.chat_messages import Turn
from playground.wire.json_text import Json, as_text, decoded, without
from playground.wire.schemas import subschemas

_TYPES = {
    **dict.fromkeys(("dict", "object"), "object"),
    **dict.fromkeys(("list", "tuple", "set", "array"), "array"),
    **dict.fromkeys(("str", "string"), "string"),
    **dict.fromkeys(("int", "integer", "long"), "integer"),
    **dict.fromkeys(("float", "double", "number"), "number"),
    **dict.fromkeys(("bool", "boolean"), "boolean"),
}
_PYTHON_TYPE = re.compile(r"(\w+)(?:\[(.*)\])?(?:, *(?:optional|default).*)?", re.IGNORECASE)


def has_typed_parts(item: Json) -> bool:
    parts = item.get("content")
    return isinstance(parts, list) and any(isinstance(p, dict) and "value" in p for p in parts)


def read_message(item: Json) -> Json:
    """Return a message of typed parts as OpenAI's, or raise a `ValueError`."""
    turn, calls, thoughts = Turn(item.get("role")), list[Json](), list[str]()
    for part in item["content"]:
        match part:
            case {"type": "text", "value": text}:
                turn.text(as_text(text))
            case {"type": "reasoning", "value": text}:
                thoughts.append(as_text(text))
            case {"type": "tool_call", "value": call}:
                calls += read_calls(call)
            case {"type": "image_url", "value": address}:
                turn.image(image_address(address))
            case _:
                kind = part.get("type") if isinstance(part, dict) else None
                raise ValueError(f'its part of type "{kind}" cannot be sent. Take it out')
    more = {"tool_calls": calls, "reasoning_content": "".join(thoughts)}
    return without(item, "loss_weight") | turn.messages()[0] | {k: v for k, v in more.items() if v}


def image_address(address: object) -> str:
    """Return an image's address. A path is refused, since a row never makes a file be read."""
    if not (isinstance(address, str) and address.startswith(("data:", "http://", "https://"))):
        raise ValueError("its image is a file, which is not read. Give it as a data: or web URL")
    return address


def read_calls(value: object) -> list[Json]:
    """Return OpenAI's calls for {"name": …, "arguments": …} or a list of those, or their JSON."""
    calls = value if isinstance(value := decoded(value), list) else [value]
    if not (calls and all(isinstance(c, dict) and isinstance(c.get("name"), str) for c in calls)):
        raise ValueError('its tool call is not JSON such as {"name": "add", "arguments": {"a": 1}}')
    return [
        {"function": {"name": call["name"], "arguments": as_text(_arguments(call))}}
        for call in calls
    ]


def _arguments(call: Json) -> object:
    return call.get("arguments") or call.get("parameters") or {}


def standard_tool(tool: Any) -> Any:
    """Return a tool with its parameters in JSON Schema. A tool that is valid keeps its meaning."""
    if not isinstance(tool := decoded(tool), dict):
        return tool
    if isinstance(tool.get("function"), dict):
        return tool | {"function": standard_tool(tool["function"])}
    # Going through its text makes a copy, so that the row's own cell is not changed.
    if not isinstance(schema := decoded(as_text(tool.get("parameters"))), dict):
        return tool
    if _is_only_properties(schema):
        schema = {"type": "object", "properties": schema}
    if isinstance(tool.get("required"), list) and not schema.get("required"):
        tool, schema = without(tool, "required"), schema | {"required": tool["required"]}
    for _, _, each in subschemas(schema):
        if isinstance(each, dict):
            _standardise(each)
    return tool | {"parameters": schema}


def _is_only_properties(schema: Json) -> bool:
    fields = schema.values()
    is_typed = all(isinstance(each, dict) and isinstance(each.get("type"), str) for each in fields)
    return bool(fields) and is_typed


def _standardise(schema: Json) -> None:
    """Mend one level of a schema, before `subschemas` looks into it."""
    for holder in (schema, schema.get("properties")):
        if isinstance(holder, dict):  # a table gives null for each key that only other rows have
            for key in [key for key, value in holder.items() if value is None]:
                if holder is not schema or key not in ("const", "default"):
                    del holder[key]
    named = isinstance(schema.get("type"), str) and _PYTHON_TYPE.fullmatch(schema["type"].strip())
    if not named:
        return
    name, inner = named[1].lower(), (named[2] or "").strip()
    if name == "optional" and inner:
        schema["type"] = inner
        _standardise(schema)
    elif name in ("any", "union", "callable"):
        del schema["type"]
    elif name in _TYPES:
        schema["type"] = _TYPES[name]
        if _TYPES[name] == "array" and named[0] != "array":  # OpenAI refuses one with no `items`
            schema.setdefault("items", {"type": inner} if inner and name != "tuple" else {})
