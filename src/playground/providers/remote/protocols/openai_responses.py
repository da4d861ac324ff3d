"""OpenAI's Responses protocol: request bodies, and reading events."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from playground.core.messages import (
    ImagePart,
    Message,
    Part,
    PartKind,
    ReasoningPart,
    ToolCallPart,
    ToolResultPart,
)
from playground.core.params import EFFORT
from playground.core.request import Request
from playground.core.text import well_formed
from playground.core.tools import named_tool
from playground.providers.remote.adapter import usage_of
from playground.providers.remote.assemble import Chunk, Text, finish_chunks, left_out, part_delta
from playground.providers.remote.endpoint import Endpoint
from playground.providers.remote.errors import server_error
from playground.providers.remote.learned_limits import SUMMARY, LearnedLimits
from playground.providers.remote.logprobs import read_logprobs
from playground.providers.remote.profile import ModelProfile, merge
from playground.wire.chat_messages import function_fields, schema_fields, with_prefill
from playground.wire.provider_data import CUSTOM_CALL, REASONING_ITEM

_NAMES = {"max_tokens": "max_output_tokens", EFFORT: "reasoning.effort"}
PARAMS_TAKEN = frozenset({"temperature", "top_p", "top_n", *_NAMES})
_CALLS = ("function_call", "custom_tool_call")
# What the model wrote, in a call of a function, of a custom tool, or of one of OpenAI's own.
_CALL_INPUTS = ("arguments", "input", "action", "actions", "operation", "queries", "code")


def build_body(request: Request, profile: ModelProfile, limits: LearnedLimits) -> dict[str, Any]:
    body = replace(profile, rename=_NAMES).body_fields(request.params)
    items = _write_input(with_prefill(request))
    body |= {"model": request.model, "input": items, "stream": True, "store": False}
    if top_n := request.params.get("top_n"):
        body |= {"include": ["message.output_text.logprobs"], "top_logprobs": top_n}
    thinks = profile.efforts and request.params.get("reasoning_effort") != "none"
    if thinks and SUMMARY not in limits.refusals:
        body = merge(body, {"reasoning": {"summary": "auto"}})
    if request.schema and request.schema.schema is not None:
        body["text"] = {"format": {"type": "json_schema", **schema_fields(request.schema)}}
    elif request.schema:
        body["text"] = {"format": {"type": "json_object"}}
    return merge(body | _tool_fields(request), profile.body)


def _tool_fields(request: Request) -> dict[str, Any]:
    if not request.tools:
        return {}
    # Unless it is told otherwise, Responses rewrites a tool's schema to make it strict.
    tools = [{"type": "function", "strict": False, **function_fields(t)} for t in request.tools]
    fields: dict[str, Any] = {"tools": tools}
    if name := named_tool(request.tool_choice):
        fields["tool_choice"] = {"type": "function", "name": name}
    elif request.tool_choice:
        fields["tool_choice"] = request.tool_choice
    return fields


def _write_input(messages: Sequence[Message]) -> list[dict[str, Any]]:
    items = [item for message in messages for item in _write_items(message)]
    custom = {item["call_id"] for item in items if item.get("type") == "custom_tool_call"}
    for item in items:
        if item.get("type") == "function_call_output" and item["call_id"] in custom:
            item["type"] = "custom_tool_call_output"
    return items


def _write_items(message: Message) -> Iterator[dict[str, Any]]:
    if message.parts_of(ImagePart):
        content = [*map(_write_content, message.parts)]
        if results := message.parts_of(ToolResultPart):
            yield _write_item(results[0]) | {"output": content}
        else:
            yield {"role": message.role, "content": content}
    elif message.role in ("system", "user"):
        yield {"role": message.role, "content": message.text}
    else:
        yield from map(_write_item, message.parts)


def _write_content(part: Part) -> dict[str, Any]:
    if isinstance(part, ImagePart):
        return {"type": "input_image", "image_url": part.url, "detail": part.detail or "auto"}
    return {"type": "input_text", "text": part.text}


def _write_item(part: Part) -> dict[str, Any]:
    match part:
        case ReasoningPart():
            return dict(part.provider_data[REASONING_ITEM])
        case ToolCallPart() if CUSTOM_CALL in part.provider_data:
            call = {"call_id": part.id, "name": part.name, "input": part.text}
            return {"type": "custom_tool_call", **call}
        case ToolCallPart():
            call = {"call_id": part.id, "name": part.name, "arguments": part.text or "{}"}
            return {"type": "function_call", **call}
        case ToolResultPart():
            return {"type": "function_call_output", "call_id": part.call_id, "output": part.text}
    phase = {"phase": part.provider_data["phase"]} if "phase" in part.provider_data else {}
    return {"role": "assistant", "content": part.text, **phase}


def read_event(event: Mapping[str, Any], endpoint: Endpoint) -> Iterator[Chunk]:
    index = int(event.get("output_index") or 0)
    match event.get("type", "").removeprefix("response."):
        case "output_text.delta":
            text = well_formed(event["delta"])
            yield Text(text, read_logprobs(event.get("logprobs"), text))
        case "reasoning_summary_text.delta" | "reasoning_text.delta" if event["delta"]:
            yield part_delta(PartKind.REASONING, event["delta"], index=index)
        case "reasoning_summary_part.added" if event.get("summary_index"):
            yield part_delta(PartKind.REASONING, "\n\n", index=index)
        case "refusal.delta":
            yield part_delta(PartKind.REFUSAL, event["delta"])
        case "output_text.annotation.added":
            yield left_out("annotations")
        case "output_item.done":
            yield from _read_item(event["item"], index)
        case "failed":
            raise server_error(endpoint, {"error": event["response"].get("error")})
        case "completed" | "incomplete":
            yield usage_of(event["response"].get("usage"), "input_tokens", "output_tokens")
            yield from finish_chunks(_finish_reason(event["response"]))


def _read_item(item: Mapping[str, Any], index: int) -> Iterator[Chunk]:
    kind = item.get("type", "")
    if kind.endswith("_call"):
        given = next((item[key] for key in _CALL_INPUTS if item.get(key)), "")
        yield part_delta(
            PartKind.TOOL_CALL,
            given if isinstance(given, str) else json.dumps(given, ensure_ascii=False),
            index=index,
            call_id=item.get("call_id") or "",
            name=item.get("name") or kind,
            provider_data={CUSTOM_CALL: True} if kind == "custom_tool_call" else None,
        )
    elif kind == "reasoning" and item.get("encrypted_content"):
        data = {REASONING_ITEM: item}
        yield part_delta(PartKind.REASONING, "", index=index, provider_data=data)
    elif kind == "message" and item.get("phase"):
        yield part_delta(PartKind.TEXT, "", provider_data={"phase": item["phase"]})


def _finish_reason(response: Mapping[str, Any]) -> object:
    if details := response.get("incomplete_details"):
        return details.get("reason")
    called = any(item.get("type") in _CALLS for item in response.get("output") or ())
    status = response.get("status") or "completed"
    return "function_call" if called and status == "completed" else status
