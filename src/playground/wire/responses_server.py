"""Serving OpenAI's Responses protocol: reading a client's request, and writing its response."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from playground.core.events import FinishReason, Token, Usage
from playground.core.messages import PartKind
from playground.core.reply_part import ReplyPart
from playground.core.request import Api, Mode
from playground.wire.blocks import BlockEvents, BlockWriter
from playground.wire.body import parsed
from playground.wire.carried import own_id, pack
from playground.wire.chat.replies import write_error
from playground.wire.chunks import Chunk
from playground.wire.json_text import Json, without
from playground.wire.logprobs import chat_logprobs
from playground.wire.messages import CUSTOM_CALL, REASONING_ITEM
from playground.wire.responses import INCLUDE_LOGPROBS, read_event
from playground.wire.responses_tools import call_fields, free_text
from playground.wire.served import (
    ApiError,
    FindModel,
    ServedProtocol,
    ServedRequest,
    TopCount,
    convert,
    encode_named_events,
    read_checked,
)

_ECHOED: Json = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "previous_response_id": None,
    "reasoning": None,
    "temperature": None,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "top_p": None,
}
"""The fields of a request that its response repeats, with their defaults."""
_INCOMPLETE = {
    FinishReason.LENGTH: "max_output_tokens",
    FinishReason.CONTENT_FILTER: "content_filter",
}
_CALL_TEXT = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
}
"""The field of each kind of call that the model writes, and the name of its events."""
_PART_TEXT = {
    "output_text": ("text", "output_text"),
    "refusal": ("refusal", "refusal"),
    "reasoning_text": ("text", "reasoning_text"),
    "summary_text": ("text", "reasoning_summary_text"),
}
_LISTS = {"summary": "reasoning_summary_part", "content": "content_part"}


class _Fields(Struct):
    model: str
    input: str | list[Any]
    stream: bool | None = None
    background: bool | None = None
    include: list[str] | None = None
    top_logprobs: TopCount | None = None


def read_request(fields: Json, find: FindModel) -> ServedRequest:
    own = convert(fields, _Fields)
    if own.background:
        raise ApiError(400, "playground runs nothing in the background. Stream it.", "background")
    served = find(own.model)
    request = read_checked(fields, Api.RESPONSES, served.model.name)
    top = (own.top_logprobs or 0) if INCLUDE_LOGPROBS in (own.include or ()) else None
    asked = ServedRequest(own.model, served, Mode.CHAT, [request], 1, bool(own.stream), True, top)
    asked.fields = fields
    return asked


class ResponseWriter(BlockWriter):
    LAST_EVENTS = ("response.completed", "response.incomplete")

    def __init__(self, asked: ServedRequest) -> None:
        super().__init__(asked)
        self._head = head(asked.fields) | {"id": own_id("resp", asked.unique), "model": asked.name}
        self._count = 0
        logged = asked.requests[0].logged
        tools = parsed(logged).tools if logged else ()
        self._call_data = {each.tool.name: each.call_data for each in tools if each.tool}

    def streams(self, part: ReplyPart) -> bool:
        """A free-text tool's input can be taken out of the model's JSON only once that is whole."""
        return CUSTOM_CALL not in self._call_data.get(part.name, ())

    def block_of(self, part: ReplyPart, is_whole: bool) -> Json:
        text, data = part.text if is_whole else "", part.provider_data
        unique = f"{self.asked.unique}{len(self.blocks)}"
        is_cut = self.reply.finish_reason in _INCOMPLETE and part is self.reply.parts[-1]
        status = {"status": "incomplete" if is_cut else "completed"}
        if part.kind is PartKind.REASONING:
            summary = [{"type": "summary_text", "text": text}] if part.text else []
            item = {"id": own_id("rs", unique), "type": "reasoning", "summary": summary}
            if REASONING_ITEM in data:
                return {**item, **data[REASONING_ITEM], "summary": summary, "content": None}
            return item | {"encrypted_content": pack(data)} if data else item
        if part.kind is PartKind.TOOL_CALL:
            own = {**self._call_data.get(part.name, {}), **data}
            call = {"call_id": self.call_id(part, "call"), **call_fields(part.name, own), **status}
            if CUSTOM_CALL in own:
                kind = {"id": own_id("ctc", unique), "type": "custom_tool_call"}
                return kind | call | {"input": text if CUSTOM_CALL in data else free_text(text)}
            kind = {"id": own_id("fc", unique), "type": "function_call"}
            return kind | call | {"arguments": text or ("" if is_cut else "{}")}
        content: Json = {"type": "refusal", "refusal": text}
        if part.kind is PartKind.TEXT:
            logprobs = self._logprobs([*part.tokens()] if is_whole else [])
            content = {"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs}
        phase = {"phase": data["phase"]} if "phase" in data else {}
        message = {"id": own_id("msg", unique), "type": "message", "role": "assistant"}
        return {**message, **status, "content": [content], **phase}

    def block_events(self, block: Json) -> BlockEvents:
        events = [*_item_events(block, len(self.blocks))]
        at = next((at for at, e in enumerate(events) if e["type"].endswith(".delta")), None)
        if at is None:
            return BlockEvents(events[:1], [], events[1:])
        return BlockEvents(events[:at], [events[at]], events[at + 1 :])

    def delta(self, block: Json, token: Token) -> Json:
        (event,) = self.block_events(block).deltas
        logprobs = {"logprobs": self._logprobs([token])} if "logprobs" in event else {}
        return event | {"delta": token.text} | logprobs

    def first_events(self) -> list[Json]:
        return _first_events(self._head)

    def final_events(self, response: Json) -> list[Json]:
        return [_last_event(response)]

    def response(self, usage: Usage | None) -> Json:
        reason = _INCOMPLETE.get(self.reply.finish_reason or FinishReason.STOP)
        return self._head | {
            "status": "incomplete" if reason else "completed",
            "incomplete_details": {"reason": reason} if reason else None,
            "output": self.blocks,
            "usage": usage and _write_usage(usage),
        }

    def joined(self, events: Sequence[Json]) -> Json:
        response: Json = next(e["response"] for e in events if e.get("type") in self.LAST_EVENTS)
        items = [each["item"] for each in events if each.get("type") == "response.output_item.done"]
        return response | {"output": response.get("output") or items}

    def relayed(self, event: Json) -> Json:
        return _with_logprobs(event, self.asked.top_logprobs)

    def numbered(self, events: list[Json]) -> list[Json]:
        start, self._count = self._count, self._count + len(events)
        return _numbered(events, start)

    def _logprobs(self, tokens: list[Token]) -> list[Json]:
        entries: list[Json] = (chat_logprobs(tokens, self.asked.top_logprobs) or {}).get(
            "content", []
        )
        return entries


def head(fields: Json) -> Json:
    """Return what a response has apart from its reply: the time, and parts of the request."""
    echoed = {
        name: usual if fields.get(name) is None else fields[name] for name, usual in _ECHOED.items()
    }
    return {"object": "response", "created_at": int(time.time()), "error": None, **echoed}


def events_of(response: Json, fields: Json) -> list[Any]:
    """Return the stream that adds up to a whole response."""
    items = enumerate(response["output"])
    middle = (event for index, item in items for event in _item_events(item, index))
    return _numbered([*_first_events(response), *middle, _last_event(response)], 0)


def read_response(response: Json) -> Iterator[Chunk]:
    return (chunk for each in events_of(response, {}) for chunk in read_event(each, ValueError))


def error_events(error: ApiError, sent: int) -> list[Json]:
    """Return both forms of a failure, since each client heeds only one of them."""
    fields = write_error(error)["error"]
    failure = {"code": "server_error", "message": error.message}
    response = head({}) | {"id": own_id("resp", ""), "model": "", "output": []}
    failed = response | {"status": "failed", "error": failure}
    first = without(fields, "type") | {"type": "error"}
    first["error"] = fields | {"code": fields["code"] or fields["type"]}
    return _numbered([first, {"type": "response.failed", "response": failed}], sent)


def _first_events(response: Json) -> list[Json]:
    begun: Json = without(response, "notices", "notice_codes") | {
        "status": "in_progress",
        "incomplete_details": None,
        "output": [],
        "usage": None,
    }
    return [{"type": f"response.{name}", "response": begun} for name in ("created", "in_progress")]


def _last_event(response: Json) -> Json:
    name = "incomplete" if response.get("status") == "incomplete" else "completed"
    return {"type": f"response.{name}", "response": response}


def _numbered(events: list[Json], start: int) -> list[Json]:
    return [event | {"sequence_number": number} for number, event in enumerate(events, start)]


def _item_events(item: Json, index: int) -> Iterator[Json]:
    place = {"item_id": item.get("id"), "output_index": index}
    lists = [name for name in _LISTS if isinstance(item.get(name), list)]
    empty: Json = item | {name: [] for name in lists}
    field, name = _CALL_TEXT.get(item["type"], ("", ""))
    if field:
        empty[field] = ""
    if "status" in item:
        empty["status"] = "in_progress"
    yield {"type": "response.output_item.added", "output_index": index, "item": empty}
    if field:
        yield {"type": f"response.{name}.delta", **place, "delta": item[field]}
        yield {"type": f"response.{name}.done", **place, "name": item["name"], field: item[field]}
    for name in lists:
        for number, part in enumerate(item[name]):
            yield from _part_events(part, _LISTS[name], place | {f"{name}_index": number})
    yield {"type": "response.output_item.done", "output_index": index, "item": item}


def _part_events(part: Json, holder: str, place: Json) -> Iterator[Json]:
    field, name = _PART_TEXT.get(part["type"], ("", ""))
    logprobs = {"logprobs": part.get("logprobs") or []} if name == "output_text" else {}
    empty: Json = part | {key: [] for key in part.keys() & {"annotations", "logprobs"}}
    yield {
        "type": f"response.{holder}.added",
        **place,
        "part": empty | {field: ""} if field else part,
    }
    if field:
        yield {"type": f"response.{name}.delta", **place, "delta": part[field], **logprobs}
        yield {"type": f"response.{name}.done", **place, field: part[field], **logprobs}
    yield {"type": f"response.{holder}.done", **place, "part": part}


def _with_logprobs(value: Json, count: int | None) -> Json:
    """Return an event with only the logprobs that the client asked for. We may have had more."""
    changed = {
        key: _with_logprobs(value[key], count)
        for key in value.keys() & {"response", "item", "part"}
        if isinstance(value[key], dict)
    }
    lists = {
        key: [
            _with_logprobs(each, count) if isinstance(each, dict) else each for each in value[key]
        ]
        for key in value.keys() & {"output", "content"}
        if isinstance(value[key], list)
    }
    if entries := value.get("logprobs"):
        lists["logprobs"] = [
            each | {"top_logprobs": (each.get("top_logprobs") or [])[:count]}
            for each in (() if count is None else entries)
        ]
    return {**value, **changed, **lists}


def _write_usage(usage: Usage) -> Json:
    read, wrote = usage.prompt_tokens or 0, usage.completion_tokens or 0
    return {
        "input_tokens": read,
        "input_tokens_details": {
            "cached_tokens": usage.cached_tokens or 0,
            "cache_write_tokens": usage.cache_write_tokens or 0,
        },
        "output_tokens": wrote,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
        "total_tokens": read + wrote,
    }


RESPONSES = ServedProtocol(
    Api.RESPONSES,
    read_request,
    ResponseWriter,
    write_error,
    error_events,
    encode_named_events,
    events_of,
    read_response,
    head,
    ("openai-beta",),
)
