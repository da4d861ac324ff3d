"""Gemini's generateContent, as its REST API and its SDKs spell it."""

from collections.abc import Iterator
from typing import Any

from playground.wire.chat_messages import Turn, schema_format
from playground.wire.json_text import Json, object_at, objects, snake_case, snake_keys, without
from playground.wire.messages import cannot_read

_RENAMED = {"candidate_count": "n", "logprobs": "top_logprobs", "response_logprobs": "logprobs"}
_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_KEYWORDS = {snake_case(each): each for each in (*_COUNTS, "anyOf", "additionalProperties")}


def is_body(record: Json) -> bool:
    contents = record.get("contents")
    items = contents if isinstance(contents, list) else [contents]
    return any(isinstance(each, dict) and "parts" in each for each in items) or (
        bool(contents) and "model" in record and all(isinstance(each, str) for each in items)
    )


def read_message(item: Json) -> list[Json]:
    turn = Turn("assistant" if item.get("role") == "model" else item.get("role") or "user")
    parts = item["parts"] if isinstance(item["parts"], list) else [item["parts"]]
    for given in objects([{"text": each} if isinstance(each, str) else each for each in parts]):
        match part := snake_keys(given):
            case {"text": text, "thought": True}:
                turn.thought(text)
            case {"text": text}:
                turn.text(text)
            case {"function_call": dict(call)}:
                signature = {"thought_signature": part.get("thought_signature")}
                more = {"extra_content": {"google": signature}} if any(signature.values()) else {}
                turn.call(call.get("name"), call.get("args"), call.get("id"), **more)
            case {"function_response": dict(result)} if not result.get("parts"):
                turn.result(result.get("response"), result.get("id"), result.get("name"))
            case {"inline_data": dict(file)} if (kind := _image_type(file)) and "data" in file:
                # The SDKs write base64 in its URL-safe alphabet.
                data = str(file["data"]).replace("-", "+").replace("_", "/")
                turn.image(f"data:{kind};base64,{data}")
            case _ if part.keys() != {"thought_signature"}:
                raise cannot_read("content", (key for key in given if given[key] is not None))
    return turn.messages()


def read_body(record: Json) -> Json:
    """Return a body with its contents under `messages`, and all else as chat has it."""
    given = snake_keys(record)
    for holder in ("config", "generation_config"):
        given = without(given, holder) | snake_keys(object_at(given, holder))
    if given.get("cached_content"):
        raise cannot_read("earlier content on Google's server", ["cachedContent"])
    body = {_RENAMED.get(key, key): value for key, value in given.items()}
    system = [each | {"role": "system"} for each in _contents(body.pop("system_instruction", []))]
    body["messages"] = [*system, *_contents(body.pop("contents"))]
    if tools := body.pop("tools", None):
        body["tools"] = [function for tool in objects(tools) for function in _functions(tool)]
    calling = object_at(snake_keys(object_at(body, "tool_config")), "function_calling_config")
    thinking = snake_keys(object_at(body, "thinking_config"))
    body = without(body, "tool_config", "thinking_config") | _choice(snake_keys(calling), body)
    if "thinking_level" in thinking:
        body["reasoning_effort"] = str(thinking["thinking_level"]).lower()
    elif "thinking_budget" in thinking:
        body["reasoning_effort"] = "on" if thinking["thinking_budget"] else "none"
    own_schema = _json_schema(body.pop("response_schema", None))
    is_json = body.pop("response_mime_type", None) == "application/json"
    if schema := body.pop("response_json_schema", own_schema):
        body["response_format"] = schema_format(schema)
    elif is_json:
        body["response_format"] = {"type": "json_object"}
    return body


def _contents(given: object) -> list[Json]:
    items: list[Any] = given if isinstance(given, list) else [given]
    are_turns = all(isinstance(each, dict) and "parts" in each for each in items)
    return items if are_turns else [{"parts": items}]


def _image_type(file: Json) -> str:
    kind = str(snake_keys(file).get("mime_type"))
    return kind if kind.startswith("image/") else ""


def _functions(tool: Json) -> Iterator[Json]:
    tool = snake_keys(tool)
    for function in map(snake_keys, objects(tool.pop("function_declarations", None))):
        schema = function.get("parameters_json_schema", _json_schema(function.get("parameters")))
        yield {key: function.get(key) for key in ("name", "description")} | {"parameters": schema}
    yield from ({"type": name} for name in tool)  # Google's own, such as its search


def _choice(config: Json, body: Json) -> Json:
    mode = str(config.get("mode", "auto")).lower()
    choice: Json = {"tool_choice": mode} if mode in ("any", "none") else {}
    if isinstance(names := config.get("allowed_function_names"), list) and names:
        choice["tools"] = [tool for tool in body.get("tools", ()) if tool.get("name") in names]
    return choice


def _json_schema(schema: Any) -> Any:
    """Return the JSON Schema for one in Gemini's dialect of OpenAPI."""
    if isinstance(schema, list):
        return [_json_schema(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    read: Json = {_KEYWORDS.get(k) or k: rule for k, rule in schema.items() if rule is not None}
    read = without(read, "nullable", "propertyOrdering", "property_ordering")
    read |= {key: _json_schema(read[key]) for key in ("items", "anyOf") if key in read}
    read |= {key: int(read[key]) for key in _COUNTS if str(read.get(key)).isdecimal()}
    if isinstance(read.get("type"), str):
        read["type"] = read["type"].lower()
    if properties := object_at(read, "properties"):
        read["properties"] = {name: _json_schema(each) for name, each in properties.items()}
    return {"anyOf": [read, {"type": "null"}]} if schema.get("nullable") else read
