"""Amazon Bedrock's Converse API, whose blocks are told apart by their one key."""

from typing import Any

from playground.wire.chat_messages import Turn, schema_format
from playground.wire.json_text import (
    Json,
    as_text,
    decoded,
    object_at,
    objects,
    snake_keys,
    without,
)
from playground.wire.messages import cannot_read

FIELDS = ("inferenceConfig", "toolConfig", "additionalModelRequestFields", "outputConfig")


def is_message(item: Json) -> bool:
    content = item.get("content")
    return isinstance(content, list) and any(
        isinstance(block, dict) and "type" not in block for block in content
    )


def read_message(item: Json) -> list[Json]:
    turn = Turn(item.get("role"))
    for block in objects(item["content"]):
        match block:
            case {"text": text} | {"guardContent": {"text": {"text": text}}}:
                turn.text(text)
            case {"image": {"format": kind, "source": {"bytes": str(data)}}}:
                turn.image(f"data:image/{kind};base64,{data}")
            case {"toolUse": dict(call)}:
                turn.call(call.get("name"), call.get("input"), call.get("toolUseId"))
            case {"toolResult": dict(result)}:
                texts = map(_result_text, objects(result.get("content")))
                turn.result("\n".join(texts), result.get("toolUseId"))
            case {"reasoningContent": dict(reasoning)}:
                if thought := object_at(reasoning, "reasoningText"):
                    turn.thought(thought.get("text"), thought.get("signature"))
            case _ if "cachePoint" not in block:
                raise cannot_read("content", block)
    return turn.messages()


def read_settings(body: Json) -> Json:
    """Return a body with all but its messages as chat has them."""
    if body.get("promptVariables"):
        raise cannot_read("a stored prompt", ["promptVariables"])
    read = without(body, *FIELDS, "modelId", "schemaVersion")
    read |= object_at(body, "additionalModelRequestFields")
    read |= snake_keys(object_at(body, "inferenceConfig"))
    if "max_new_tokens" in read:  # as Nova's own body has it
        read["max_tokens"] = read.pop("max_new_tokens")
    if "modelId" in body:
        read["model"] = body["modelId"]
    if isinstance(system := body.get("system"), list):
        read["system"] = read_message({"content": system})[-1]["content"]
    config, output = object_at(body, "toolConfig"), object_at(body, "outputConfig")
    if tools := [each for each in objects(config.get("tools")) if "cachePoint" not in each]:
        read["tools"] = [_tool(each) for each in tools]
    match config.get("toolChoice"):
        case {"tool": {"name": name}}:
            read["tool_choice"] = {"type": "function", "function": {"name": name}}
        case dict(choice) if choice:
            read["tool_choice"] = next(iter(choice))
    match output.get("textFormat"):
        case {"structure": {"jsonSchema": {"schema": schema}}}:
            read["response_format"] = schema_format(decoded(schema))
        case other if other:
            raise cannot_read("an output format", ["textFormat"])
    return read | ({"reasoning_effort": output["effort"]} if "effort" in output else {})


def _result_text(block: Json) -> str:
    if not block.keys() & {"text", "json"}:
        raise cannot_read("a tool result", block)
    return as_text(block.get("text", block.get("json")))


def _tool(tool: Json) -> Any:
    if not (spec := object_at(tool, "toolSpec")):
        raise cannot_read("a tool", tool)
    schema = decoded(object_at(spec, "inputSchema").get("json"))
    return without(spec, "inputSchema") | {"parameters": schema}
