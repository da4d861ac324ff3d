"""Anthropic's messages protocol: reading and writing requests, and reading replies and events."""

import json
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import groupby, takewhile
from typing import Any

from playground.core.errors import ErrorKind
from playground.core.events import Finish, Token, Usage
from playground.core.messages import (
    ImagePart,
    Message,
    Part,
    PartKind,
    ReasoningPart,
    Role,
    TextPart,
    ToolCallPart,
    ToolResultPart,
)
from playground.core.request import Request
from playground.core.text import well_formed
from playground.core.tools import Tool, named_tool
from playground.wire.carried import unpack, unpack_call_id
from playground.wire.chunks import (
    Chunk,
    EndingError,
    Text,
    count,
    finish_chunks,
    left_out,
    part_delta,
    usage_of,
)
from playground.wire.images import inline_image
from playground.wire.json_text import Json
from playground.wire.messages import (
    REDACTED,
    SIGNATURE,
    function_fields,
    parsed_arguments,
    refusal,
    with_prefill,
)
from playground.wire.schemas import (
    LOOKAROUND_OR_BACKREFERENCE,
    STRICT_FORMATS,
    subschemas,
    types_of,
)
from playground.wire.source import (
    OUTSIDE,
    MessageSource,
    UnreadableError,
    extras_of,
    other_content,
    reading_message,
    result_text,
    text_at,
    typed_blocks,
)

_ROLES: dict[str, Role] = {"system": "system", "user": "user", "assistant": "assistant"}
_BLOCK_FIELDS = frozenset(
    {"type", "text", "source", "id", "name", "input", "thinking", "signature", "data", "caller"}
)

_CHOICES = {"auto": "auto", "none": "none", "required": "any"}

_PROMPT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_CACHE_COUNTS = (*_PROMPT_COUNTS[1:], "ephemeral_1h_input_tokens")

_TAKEN = frozenset({
    "type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf",
    "allOf", "$ref", "$defs", "definitions", "$schema", "title", "description", "default",
})  # fmt: skip


def read_system(system: object, field: str) -> MessageSource:
    extras: list[str] = []
    try:
        parts = _read_blocks(typed_blocks(system), extras)
    except ValueError as error:
        raise UnreadableError(f"`{field}` cannot be read: {error}") from None
    return MessageSource(Message("system", parts), (system,), OUTSIDE, tuple(extras))


def read_messages(items: Sequence[Any]) -> Iterator[MessageSource]:
    for index, item in enumerate(items):
        with reading_message("messages", index, item):
            if (role := _ROLES.get(text_at(item, "role"))) is None:
                raise ValueError(f'Anthropic has no role "{item["role"]}"')
            if item.get("content") is None:
                raise ValueError("it has no `content`")
            runs = _runs(typed_blocks(item["content"]))
            for blocks in runs:
                extras = extras_of(item, ("role", "content"), "a message")
                if blocks and blocks[0]["type"] == "tool_result":
                    message = Message("tool", (_read_result(blocks[0], extras),))
                else:
                    message = Message(role, _read_blocks(blocks, extras))
                piece = item if len(runs) == 1 else item | {"content": blocks}
                yield MessageSource(message, (piece,), index, tuple(extras))


def _runs(blocks: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """Split a message's blocks so that each tool result stands alone."""
    runs: list[list[dict[str, Any]]] = []
    for are_results, group in groupby(blocks, lambda block: block["type"] == "tool_result"):
        run = list(group)
        runs += [[block] for block in run] if are_results else [run]
    return runs or [[]]


def _read_result(block: dict[str, Any], extras: list[str]) -> ToolResultPart:
    known = ("type", "tool_use_id", "content", *(() if block.get("is_error") else ("is_error",)))
    extras += extras_of(block, known, "a tool result")
    text = result_text(_read_blocks(typed_blocks(block.get("content")), extras), extras)
    return ToolResultPart(text, unpack_call_id(text_at(block, "tool_use_id"))[0])


def _read_blocks(blocks: list[dict[str, Any]], extras: list[str]) -> tuple[Part, ...]:
    parts = []
    for block in blocks:
        if (part := _read_block(block)) is None:
            extras.append(other_content(block))
        else:
            parts.append(part)
            extras += extras_of(block, _BLOCK_FIELDS, "a message")
    return tuple(parts)


def _read_block(block: dict[str, Any]) -> Part | None:
    match block:
        case {"type": "text"}:
            return TextPart(text_at(block, "text"))
        case {"type": "thinking"}:
            signed = {SIGNATURE: block[SIGNATURE]} if block.get(SIGNATURE) else {}
            carried = unpack(block.get(SIGNATURE))
            data = signed if carried is None else carried
            return ReasoningPart(text_at(block, "thinking", ""), provider_data=data)
        case {"type": "redacted_thinking"}:
            return ReasoningPart("", provider_data={REDACTED: text_at(block, "data")})
        case {"type": "tool_use"}:
            arguments = json.dumps(block.get("input", {}), ensure_ascii=False)
            call_id, data = unpack_call_id(text_at(block, "id"))
            return ToolCallPart(arguments, text_at(block, "name"), call_id, provider_data=data)
        case {"type": "image", "source": {"type": "base64"} as source}:
            media_type, content = text_at(source, "media_type"), text_at(source, "data")
            return ImagePart(f"data:{media_type};base64,{content}")
        case {"type": "image", "source": {"type": "url"} as source}:
            return ImagePart(text_at(source, "url"))
    return None


def write_request(request: Request) -> Json:
    """Return a request's body without its sampling parameters."""
    body, messages = _tool_and_schema_fields(request), with_prefill(request)
    if system := list(takewhile(lambda message: message.role == "system", messages)):
        body["system"] = "\n\n".join(message.text for message in system)
    written = _write_messages(messages[len(system) :])
    return {"model": request.model, "stream": True, "messages": written} | body


def _tool_and_schema_fields(request: Request) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if request.tools:
        fields["tools"] = [*map(_write_tool, request.tools)]
        if name := named_tool(request.tool_choice):
            fields["tool_choice"] = {"type": "tool", "name": name}
        elif request.tool_choice:
            fields["tool_choice"] = {"type": _CHOICES[request.tool_choice]}
    if request.schema:
        if request.schema.schema is None:
            raise refusal("Anthropic cannot be asked for any JSON object.", "Give it a schema.")
        output = {"type": "json_schema", "schema": enforceable(request.schema.schema)}
        fields["output_config"] = {"format": output}
    return fields


def _write_tool(tool: Tool) -> dict[str, Any]:
    fields = function_fields(tool, "input_schema")
    if tool.strict:
        fields["input_schema"] = enforceable(fields["input_schema"])
    return fields


def _write_messages(messages: Sequence[Message]) -> list[dict[str, Any]]:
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


def without_cache_marks(value: Any) -> Any:
    """Return a message or a tool without `cache_control`, which clients move on with each turn."""
    if isinstance(value, list | tuple):
        return [*map(without_cache_marks, value)]
    if not isinstance(value, dict):
        return value
    return {
        key: without_cache_marks(item) if key == "content" else item
        for key, item in value.items()
        if key != "cache_control"
    }


def read_reply(response: Json) -> Iterator[MessageSource]:
    return read_messages([{"role": "assistant", "content": response["content"]}])


def read_event(event: Mapping[str, Any], counts: dict[str, int]) -> Iterator[Chunk]:
    kind = event.get("type")
    if kind == "message_start":
        yield replace(_tally(event["message"].get("usage"), counts), completion_tokens=None)
    elif kind in ("content_block_start", "content_block_delta"):
        yield from _read_content(
            event.get("content_block") or event["delta"], event.get("index", 0)
        )
    elif kind == "message_delta":
        yield _tally(event.get("usage"), counts)
        if explanation := (event["delta"].get("stop_details") or {}).get("explanation"):
            yield part_delta(PartKind.REFUSAL, explanation)
        if (reason := event["delta"].get("stop_reason")) == "schema_enforcement_failed":
            raise EndingError(
                ErrorKind.SERVER,
                "Anthropic could not hold this reply to its schema (schema_enforcement_failed), so "
                "neither its text nor its tool calls can be relied on.",
                "Run again, or simplify the schema.",
            )
        if reason:
            stop = event["delta"].get("stop_sequence")
            token = Token(well_formed(stop)) if stop else None
            yield from finish_chunks(reason, token=token)
    elif kind == "message_stop":
        yield Finish(None)


def _read_content(block: Mapping[str, Any], index: int) -> Iterator[Chunk]:
    kind = block.get("type", "")
    if text := block.get("text"):
        yield Text(well_formed(text))
    elif kind == "redacted_thinking":
        data = {REDACTED: block["data"]}
        yield part_delta(PartKind.REASONING, "", index=index, provider_data=data)
    elif block.get("thinking") or block.get(SIGNATURE):
        signed = {SIGNATURE: block[SIGNATURE]} if block.get(SIGNATURE) else None
        thinking = block.get("thinking") or ""
        yield part_delta(PartKind.REASONING, thinking, index=index, provider_data=signed)
    elif kind.endswith("tool_use"):
        call_id, name = block.get("id") or "", block["name"]
        yield part_delta(PartKind.TOOL_CALL, "", index=index, call_id=call_id, name=name)
    elif arguments := block.get("partial_json"):
        yield part_delta(PartKind.TOOL_CALL, arguments, index=index)
    elif kind == "citations_delta":
        yield left_out("citations")
    elif kind.endswith("tool_result"):
        yield left_out("the results of the provider's own tools")


def _tally(usage: Mapping[str, Any] | None, counts: dict[str, int]) -> Usage:
    """Add an event's usage to `counts`. Events omit some, and count cached tokens apart."""
    given = {**(usage or {}), **((usage or {}).get("cache_creation") or {})}
    counts |= {key: n for key, value in given.items() if (n := count(value)) is not None}
    prompt = [counts[key] for key in _PROMPT_COUNTS if key in counts]
    thought = usage_of(usage, "input_tokens", "output_tokens").reasoning_tokens
    cache = map(counts.get, _CACHE_COUNTS)
    return Usage(sum(prompt) if prompt else None, counts.get("output_tokens"), thought, *cache)


def enforceable(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Return a schema with its objects closed, and its other limits told in descriptions.

    The answer is checked against the schema as the user wrote it, so those limits still count.
    The SDK's `transform_schema` is similar, but it drops `pattern` and `definitions`, and closes
    an object of arbitrary keys, after which the model can only write `{}`.
    """
    rewritten = deepcopy(dict(schema))
    for place, _, each in subschemas(rewritten):  # which goes on into what is left of each
        if not isinstance(each, dict):
            continue
        if "oneOf" in each and "anyOf" not in each:
            each["anyOf"] = each.pop("oneOf")
        if "object" in types_of(each) or "properties" in each:
            _close(each, place)
        if told := {key: each.pop(key) for key in list(each) if not _is_taken(key, each[key])}:
            lines = (each.get("description"), json.dumps(told, ensure_ascii=False))
            each["description"] = "\n\n".join(map(str, filter(None, lines)))
    return rewritten


def _close(schema: dict[str, Any], place: str) -> None:
    others = schema.get("additionalProperties", "properties" not in schema)
    if "patternProperties" in schema or (others is not False and not schema.get("properties")):
        raise refusal(
            f"Anthropic writes only the keys that a schema lists, and {place} is an object of any "
            "keys.",
            'List them under "properties", or choose another model.',
        )
    schema["additionalProperties"] = False


def _is_taken(keyword: str, value: Any) -> bool:
    if keyword == "format":
        return value in (*STRICT_FORMATS, "uri")
    if keyword == "pattern":
        return not (LOOKAROUND_OR_BACKREFERENCE.search(str(value)) or "\\b" in str(value).lower())
    return value in (0, 1) if keyword == "minItems" else keyword in _TAKEN
