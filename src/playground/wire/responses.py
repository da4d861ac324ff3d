"""OpenAI's Responses protocol: reading and writing requests, and reading replies and events."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from playground.core.messages import (
    ImagePart,
    Message,
    Part,
    PartKind,
    ReasoningPart,
    RefusalPart,
    Role,
    TextPart,
    ToolCallPart,
    ToolResultPart,
)
from playground.core.params import EFFORT
from playground.core.request import Request
from playground.core.text import well_formed
from playground.core.tools import named_tool
from playground.wire.carried import is_own_id, unpack, unpack_call_id
from playground.wire.chunks import Chunk, Text, finish_chunks, left_out, part_delta, usage_of
from playground.wire.json_text import Json, as_text
from playground.wire.logprobs import read_logprobs
from playground.wire.messages import (
    CUSTOM_CALL,
    REASONING_ITEM,
    function_fields,
    schema_fields,
    with_prefill,
)
from playground.wire.responses_tools import NAMESPACE, adds_tools, call_data, call_fields, full_name
from playground.wire.source import (
    DEVELOPER_ROLE,
    MessageSource,
    Unseen,
    extras_of,
    other_content,
    reading_message,
    result_text,
    text_at,
    typed_blocks,
)

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
}
_MESSAGE_FIELDS = frozenset({"type", "role", "content", "id", "status", "phase"})
_BLOCK_FIELDS = frozenset({"type", "text", "refusal", "image_url", "detail", "logprobs"})

PARAM_NAMES = {"max_tokens": "max_output_tokens", EFFORT: "reasoning.effort"}
PARAMS_TAKEN = frozenset({"temperature", "top_p", "top_n", *PARAM_NAMES})
_OF_BUILT_IN_TOOLS = ("_call", "_output", "_tools", "_request", "_response")
_CALLS = ("function_call", "custom_tool_call")
# What the model wrote, in a call of a function, of a custom tool, or of one of OpenAI's own.
_CALL_INPUTS = ("arguments", "input", "action", "actions", "operation", "queries", "code")

INCLUDE_LOGPROBS = "message.output_text.logprobs"


def read_items(items: Sequence[Any]) -> Iterator[MessageSource]:
    """Yield the messages. The items of one reply make one, and an unknown item joins the next."""
    group: list[MessageSource] = []
    for index, item in enumerate(items):
        extras: list[str] = []
        with reading_message("input", index, item):
            message = _read_item(item, extras)
        read = MessageSource(message, (item,), index, tuple(extras))
        if _ends_reply(group, read):
            yield _joined(group)
            group = []
        group.append(read)
        if message.role != "assistant":
            yield _joined(group)
            group = []
    if group:
        yield _joined(group)


def _ends_reply(group: list[MessageSource], following: MessageSource) -> bool:
    if following.message.role != "assistant":
        return any(each.message.parts for each in group)
    return bool(group) and "role" in group[-1].items[0] and "role" in following.items[0]


def _joined(group: list[MessageSource]) -> MessageSource:
    parts = tuple(part for each in group for part in each.message.parts)
    return replace(
        group[-1 if group[-1].message.role != "assistant" else 0],
        message=Message(group[-1].message.role, parts),
        items=tuple(each.items[0] for each in group),
        extras=tuple(extra for each in group for extra in each.extras),
    )


def _read_item(item: dict[str, Any], extras: list[str]) -> Message:
    match kind := item.get("type") or ("message" if "id" not in item or "role" in item else "id"):
        case "message":
            return _read_message(item, extras)
        case "reasoning":
            steps = typed_blocks(item.get("summary") or item.get("content"))
            text = "\n\n".join(text_at(step, "text", "") for step in steps)
            carried = unpack(item.get("encrypted_content"))
            is_ours = carried is not None or is_own_id(item.get("id"))
            data = carried or {} if is_ours else {REASONING_ITEM: item}
            return Message("assistant", (ReasoningPart(text, provider_data=data),))
        case "function_call" | "custom_tool_call":
            text = as_text(item.get("arguments", item.get("input", "")))
            name = full_name(text_at(item, "name"), item.get(NAMESPACE))
            call_id, marks = unpack_call_id(text_at(item, "call_id"))
            marks |= call_data(item)
            return Message("assistant", (ToolCallPart(text, name, call_id, provider_data=marks),))
        case "function_call_output" | "custom_tool_call_output":
            text = result_text(_read_content(item.get("output"), extras), extras)
            call_id, _ = unpack_call_id(text_at(item, "call_id"))
            return Message("tool", (ToolResultPart(text, call_id),))
    if adds_tools(item):  # which are read with the other tools
        return Message("assistant", ())
    words = f'an item of type "{"item_reference" if kind == "id" else kind}"'
    extras.append(words if str(kind).endswith(_OF_BUILT_IN_TOOLS) else Unseen(words))
    # The program's answer to a provider's own tool is its turn, and the model's is next.
    return Message("user" if str(kind).endswith(("_output", "_response")) else "assistant", ())


def _read_message(item: dict[str, Any], extras: list[str]) -> Message:
    if (role := _ROLES.get(text_at(item, "role"))) is None:
        raise ValueError(f'the Responses API has no role "{item["role"]}"')
    if item.get("content") is None:
        raise ValueError("it has no `content`")
    if item["role"] == "developer":
        extras.append(DEVELOPER_ROLE)
    extras += extras_of(item, _MESSAGE_FIELDS, "a message")
    parts = _read_content(item["content"], extras)
    if phase := item.get("phase"):
        data = {"phase": phase}
        parts = [
            TextPart(p.text, provider_data=data) if isinstance(p, TextPart) else p for p in parts
        ]
    return Message(role, tuple(parts))


def _read_content(content: object, extras: list[str]) -> list[Part]:
    parts: list[Part] = []
    for block in typed_blocks(content):
        match block:
            case {"type": "input_text" | "output_text" | "text"}:
                parts.append(TextPart(text_at(block, "text")))
            case {"type": "refusal"}:
                parts.append(RefusalPart(text_at(block, "refusal")))
            case {"type": "input_image", "image_url": str(url)}:
                parts.append(ImagePart(url, text_at(block, "detail", "")))
            case _:
                extras.append(other_content(block))
                continue
        extras += extras_of(block, _BLOCK_FIELDS, "a message")
    return parts


def write_request(request: Request, asks_summary: bool = False) -> Json:
    """Return a request's body without its sampling parameters."""
    items = _write_input(with_prefill(request))
    body: Json = {"model": request.model, "input": items, "stream": True, "store": False}
    if top_n := request.params.get("top_n"):
        body |= {"include": [INCLUDE_LOGPROBS], "top_logprobs": top_n}
    if asks_summary:
        body["reasoning"] = {"summary": "auto"}
    if request.schema and request.schema.schema is not None:
        body["text"] = {"format": {"type": "json_schema", **schema_fields(request.schema)}}
    elif request.schema:
        body["text"] = {"format": {"type": "json_object"}}
    return body | _tool_fields(request)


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
            call = {"call_id": part.id, **call_fields(part.name, part.provider_data)}
            return {"type": "custom_tool_call", **call, "input": part.text}
        case ToolCallPart():
            call = {"call_id": part.id, **call_fields(part.name, part.provider_data)}
            return {"type": "function_call", **call, "arguments": part.text or "{}"}
        case ToolResultPart():
            return {"type": "function_call_output", "call_id": part.call_id, "output": part.text}
    phase = {"phase": part.provider_data["phase"]} if "phase" in part.provider_data else {}
    return {"role": "assistant", "content": part.text, **phase}


def read_event(event: Mapping[str, Any], fail: Callable[[Json], Exception]) -> Iterator[Chunk]:
    """Yield a stream event's chunks. `fail` makes the exception for an error that it reports."""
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
            yield from _read_done_item(event["item"], index)
        case "failed":
            raise fail({"error": event["response"].get("error")})
        case "completed" | "incomplete":
            yield usage_of(event["response"].get("usage"), "input_tokens", "output_tokens")
            yield from finish_chunks(_finish_reason(event["response"]))


def _read_done_item(item: Mapping[str, Any], index: int) -> Iterator[Chunk]:
    kind = item.get("type", "")
    if kind.endswith("_call"):
        given = next((item[key] for key in _CALL_INPUTS if item.get(key)), "")
        yield part_delta(
            PartKind.TOOL_CALL,
            as_text(given),
            index=index,
            call_id=item.get("call_id") or "",
            name=full_name(item.get("name") or kind, item.get(NAMESPACE)),
            provider_data=call_data(item) or None,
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
