"""Serving Anthropic's messages protocol: reading a client's request, and writing its response."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any

from msgspec import Meta, Struct

from playground.core.errors import ModelError
from playground.core.events import EndCause, FinishReason, Token, Usage
from playground.core.messages import PartKind, ToolCallPart
from playground.core.notices import Code, Notice
from playground.core.reply_part import ReplyPart
from playground.core.request import Api, Mode
from playground.core.text import excerpt
from playground.wire.anthropic import read_event
from playground.wire.blocks import BlockEvents, BlockWriter
from playground.wire.carried import own_id, pack
from playground.wire.chunks import Chunk, however_ended
from playground.wire.json_text import Json, dumps, without
from playground.wire.messages import REDACTED, SIGNATURE, parsed_arguments
from playground.wire.served import (
    NO_COUNT,
    ApiError,
    FindModel,
    ServedProtocol,
    ServedRequest,
    convert,
    encode_named_events,
    read_checked,
)

_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_DELTAS = {
    "text": ("text_delta", "text"),
    "thinking": ("thinking_delta", "thinking"),
    "tool_use": ("input_json_delta", "partial_json"),
}
"""The type of each kind of block's deltas, and their field."""
_ENDING = ("stop_reason", "stop_sequence", "stop_details")
_NO_CAUSE = Notice(
    Code.GUESSED, "The provider does not say whether a stop sequence ended the reply."
)


class _Fields(Struct):
    model: str
    messages: Annotated[list[Any], Meta(min_length=1)]
    stream: bool | None = None


def read_request(fields: Json, find: FindModel) -> ServedRequest:
    own = convert(fields, _Fields)
    served = find(own.model)
    request = read_checked(fields, Api.ANTHROPIC, served.model.name)
    return ServedRequest(own.model, served, Mode.CHAT, [request], 1, bool(own.stream), True, None)


class MessageWriter(BlockWriter):
    LAST_EVENTS = ("message_delta", "message_stop")

    def whole(self, usage: Usage | None, notices: Sequence[Notice]) -> Json:
        return super().whole(usage, self._with_guesses(usage, notices))

    def last_events(self, usage: Usage | None, notices: Sequence[Notice]) -> list[Any]:
        return super().last_events(usage, self._with_guesses(usage, notices))

    def block_of(self, part: ReplyPart, is_whole: bool) -> Json:
        text, data = part.text if is_whole else "", part.provider_data
        if part.kind is PartKind.TOOL_CALL:
            call = {"type": "tool_use", "id": self.call_id(part, "toolu"), "name": part.name}
            return call | {"input": self._arguments(part) if is_whole else {}}
        if part.kind is not PartKind.REASONING:
            return {"type": "text", "text": text}
        if REDACTED in data:
            return {"type": "redacted_thinking", "data": data[REDACTED]}
        return {
            "type": "thinking",
            "thinking": text,
            "signature": data.get(SIGNATURE) or pack(data),
        }

    def block_events(self, block: Json) -> BlockEvents:
        return _block_events(block, len(self.blocks))

    def delta(self, block: Json, token: Token) -> Json:
        kind, field = _DELTAS[block["type"]]
        return _delta({"type": kind, field: token.text}, len(self.blocks))

    def first_events(self) -> list[Json]:
        return [_first_event(self.response(self.reply.usage))]

    def final_events(self, response: Json) -> list[Json]:
        return _last_events(response)

    def response(self, usage: Usage | None) -> Json:
        reason, stop = self._stop_reason()
        return {
            "id": own_id("msg", self.asked.unique),
            "type": "message",
            "role": "assistant",
            "model": self.asked.name,
            "content": self.blocks,
            "stop_reason": reason,
            "stop_sequence": stop,
            "usage": _write_usage(usage or Usage()),
        }

    def joined(self, events: Sequence[Json]) -> Json:
        message: Json = {}
        blocks: dict[object, Json] = {}
        deltas: dict[object, list[Json]] = {}
        for event in events:
            match event.get("type"):
                case "message_start":
                    message = dict(event["message"])
                case "content_block_start":
                    blocks[event.get("index")] = event["content_block"]
                case "content_block_delta":
                    deltas.setdefault(event.get("index"), []).append(event["delta"])
                case "message_delta":
                    counts = {k: v for k, v in (event.get("usage") or {}).items() if v is not None}
                    message |= without(event, "type", "delta", "usage") | event["delta"]
                    message["usage"] = (message.get("usage") or {}) | counts
        content = [_joined_block(block, deltas.get(at, ())) for at, block in blocks.items()]
        return message | {"content": content}

    def _arguments(self, call: ReplyPart) -> Json:
        try:
            arguments = parsed_arguments(ToolCallPart(call.text, call.name))
            dumps(arguments)  # which refuses NaN
        except (ModelError, ValueError):
            if self.reply.finish_reason is FinishReason.LENGTH:  # which the stop reason tells
                return {}
            raise ApiError(
                502,
                f"The model called {excerpt(call.name, 60)} with {excerpt(call.text, 200)}, and "
                "this protocol carries only a JSON object. Ask again, or choose another model.",
            ) from None
        return arguments

    def _stop_reason(self) -> tuple[str, str | None]:
        reply = self.reply
        if reply.finish_reason is FinishReason.CONTENT_FILTER or reply.refusal:
            return "refusal", None
        if reply.finish_reason is FinishReason.LENGTH:
            is_full = reply.end_cause is EndCause.CONTEXT
            return "model_context_window_exceeded" if is_full else "max_tokens", None
        if reply.tool_calls:
            return "tool_use", None
        if reply.end_cause is EndCause.STOP_SEQUENCE:
            written = reply.end_token.text if reply.end_token else ""
            stops = (stop for stop in reply.request.params.get("stop", ()) if stop in written)
            return "stop_sequence", next(stops, None)
        return "end_turn", None

    def _with_guesses(self, usage: Usage | None, notices: Sequence[Notice]) -> list[Notice]:
        reply = self.reply
        is_open = reply.finish_reason is FinishReason.STOP and not reply.end_cause
        guesses = {NO_COUNT: not usage, _NO_CAUSE: is_open and reply.request.params.get("stop")}
        return [*notices, *(each for each in guesses if guesses[each] and not self.asked.relayed)]


def events_of(response: Json, fields: Json) -> list[Any]:
    """Return the stream that adds up to a whole response."""
    blocks = enumerate(response["content"])
    middle = (event for index, block in blocks for event in _block_events(block, index).all)
    return [_first_event(response), *middle, *_last_events(response)]


def read_response(response: Json) -> Iterator[Chunk]:
    counts: dict[str, int] = {}
    events = events_of(response, {})
    return however_ended(chunk for event in events for chunk in read_event(event, counts))


def write_error(error: ApiError) -> Json:
    usual = "api_error" if error.status >= 500 else "invalid_request_error"
    fields = {"type": _TYPES.get(error.status, usual), "message": error.message}
    details = {"details": {"error_code": error.code}} if error.code else {}
    return {"type": "error", "error": {**fields, **details}, "request_id": None}


def _first_event(response: Json) -> Json:
    begun: Json = without(response, "notices", "notice_codes", *_ENDING) | {
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": response["usage"] | {"output_tokens": 0},
    }
    return {"type": "message_start", "message": begun}


def _last_events(response: Json) -> list[Json]:
    ending = {name: response[name] for name in _ENDING if name in response}
    delta = {"type": "message_delta", "delta": ending, "usage": response["usage"]}
    return [delta, {"type": "message_stop"}]


def _delta(fields: Json, index: int) -> Json:
    return {"type": "content_block_delta", "index": index, "delta": fields}


def _block_events(block: Json, index: int) -> BlockEvents:
    empty, deltas, after = dict(block), [], []
    if block["type"].endswith("tool_use"):
        empty["input"] = {}
        text = json.dumps(block["input"], ensure_ascii=False)
        deltas = [{"type": "input_json_delta", "partial_json": text}]
    elif block["type"] in _DELTAS:
        kind, field = _DELTAS[block["type"]]
        empty[field] = ""
        deltas = [{"type": kind, field: block[field]}]
    if block.get(SIGNATURE):
        empty[SIGNATURE] = ""
        after = [{"type": "signature_delta", SIGNATURE: block[SIGNATURE]}]
    return BlockEvents(
        [{"type": "content_block_start", "index": index, "content_block": empty}],
        [_delta(each, index) for each in deltas],
        [*(_delta(each, index) for each in after), {"type": "content_block_stop", "index": index}],
    )


def _joined_block(start: Json, deltas: Sequence[Json]) -> Json:
    block, texts = dict(start), dict[str, list[str]]()
    for delta in deltas:
        for field, value in without(delta, "type").items():
            if field == "citation":
                block["citations"] = [*(block.get("citations") or ()), value]
            elif isinstance(value, str):
                texts.setdefault(field, [block.get(field) or ""]).append(value)
    block |= {field: "".join(pieces) for field, pieces in texts.items()}
    with suppress(ValueError):  # arguments that were cut off stay as they began
        block["input"] = json.loads(block.pop("partial_json", ""))
    return block


def _write_usage(usage: Usage) -> Json:
    """The protocol counts what was read from a cache or written to one apart from the rest."""
    cached, stored = usage.cached_tokens or 0, usage.cache_write_tokens or 0
    return {
        "input_tokens": max(0, (usage.prompt_tokens or 0) - cached - stored),
        "cache_read_input_tokens": cached,
        "cache_creation_input_tokens": stored,
        "output_tokens": usage.completion_tokens or 0,
    }


MESSAGES = ServedProtocol(
    Api.ANTHROPIC,
    read_request,
    MessageWriter,
    write_error,
    lambda error, _: [write_error(error)],
    encode_named_events,
    events_of,
    read_response,
    lambda _: {},
    ("anthropic-beta", "anthropic-version"),
)
