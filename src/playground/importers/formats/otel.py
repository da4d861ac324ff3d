"""OpenTelemetry's conventions for generative AI, in OTLP's JSON or as a span prints itself."""

from collections.abc import Iterator
from typing import Any

from playground.core.events import Usage
from playground.importers.observed import Observed, finish_reason_in, first_number, read_times
from playground.wire.chat_messages import Turn
from playground.wire.chunks import count
from playground.wire.json_text import Json, decoded, object_at, objects
from playground.wire.messages import cannot_read
from playground.wire.source import UnreadableError

_NESTING = (
    ("resourceSpans", "scopeSpans", "spans"),
    ("resourceLogs", "scopeLogs", "logRecords"),
)
_INPUT, _REQUEST = "gen_ai.input.messages", "gen_ai.request."
_COUNTS = (
    ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    ("gen_ai.usage.reasoning.output_tokens",),
    ("gen_ai.usage.cache_read.input_tokens", "llm.token_count.prompt_details.cache_read"),
)
"""The attributes that may hold each of the first fields of `Usage`."""
_FAILED = ("2", "STATUS_CODE_ERROR", "ERROR")
_MODEL_CALLS = ("chat", "generate_content", "text_completion")


def spans_in(record: Json) -> list[Json] | None:
    """Return the calls of models in an export, or None if the record is no export."""
    if not (path := next((each for each in _NESTING if each[0] in record), None)):
        return None
    level = [record]
    for key in path:
        level = [inner for each in level for inner in objects(each.get(key))]
    spans = (span | {"attributes": _attributes(span)} for span in level)
    return [span for span in spans if is_span(span) or openinference_call(span)]


def is_span(record: Json) -> bool:
    found = _attributes(record)
    return bool(found.keys() & {_INPUT, f"{_REQUEST}model"}) and (
        found.get("gen_ai.operation.name", "chat") in _MODEL_CALLS
    )


def read_span(record: Json) -> Json:
    """Return a span's request, with the reply under `response`."""
    found = _attributes(record)
    if not found.get(_INPUT):
        raise UnreadableError(f"its span has no {_INPUT}. Have the tracer record message content")
    if not isinstance(messages := decoded(found[_INPUT]), list):
        raise UnreadableError(f"its {_INPUT} is not a whole list. The tracer may have cut it short")
    system = decoded(found.get("gen_ai.system_instructions"))
    parts = [{"type": "text", "content": system}] if isinstance(system, str) else system
    body = {
        key.removeprefix(_REQUEST).replace("choice.count", "n"): value
        for key, value in found.items()
        if key.startswith(_REQUEST)
    }
    if found.get("gen_ai.output.type") == "json":
        body["response_format"] = {"type": "json_object"}
    if tools := found.get("gen_ai.tool.definitions"):
        body["tools"] = decoded(tools)
    replies = decoded(found.get("gen_ai.output.messages"))
    return body | {
        "messages": [{"role": "system", "parts": parts}, *messages] if parts else messages,
        "response": replies[0] if isinstance(replies, list) and replies else None,
    }


def observed(span: Json) -> Observed:
    found, status = _attributes(span), object_at(span, "status")
    start = span.get("startTimeUnixNano") or span.get("start_time") or span.get("timeUnixNano")
    usage = Usage(*(count(first_number(found, *names)) for names in _COUNTS))
    has_failed = str(status.get("code", status.get("status_code"))) in _FAILED
    error = status.get("message") or status.get("description") or found.get("error.type")
    reasons = decoded(found.get("gen_ai.response.finish_reasons"))
    return Observed(
        *read_times(start, span.get("endTimeUnixNano") or span.get("end_time")),
        usage,
        first_number(found, "gen_ai.usage.cost", "operation.cost", "llm.cost.total"),
        str(error or "The call failed.") if has_failed or "error.type" in found else "",
        finish_reason_in(found.get("gen_ai.output.messages"))
        or (str(reasons[0]) if isinstance(reasons, list) and reasons else ""),
    )


def is_message(item: Json) -> bool:
    parts = item.get("parts")
    return isinstance(parts, list) and any(isinstance(p, dict) and "type" in p for p in parts)


def read_message(item: Json) -> list[Json]:
    turn = Turn(item.get("role"))
    for part in objects(item["parts"]):
        match part:
            case {"type": "text"}:
                turn.text(part.get("content", part.get("text")))
            case {"type": "reasoning" | "thinking"}:
                turn.thought(part.get("content", part.get("text")))
            case {"type": "tool_call", "arguments": arguments}:
                turn.call(part.get("name"), arguments, part.get("id"))
            case {"type": "tool_call_response"} if part.keys() & {"response", "result"}:
                turn.result(part.get("response", part.get("result")), part.get("id"))
            case {"type": "uri", "modality": "image", "uri": url}:
                turn.image(url)
            case {"type": "blob", "modality": "image", "mime_type": kind, "content": data}:
                turn.image(f"data:{kind};base64,{data}")
            case _:
                raise cannot_read("a part", [part.get("type")])
    return turn.messages()


def openinference_call(span: Json) -> Json | None:
    """Return the record of a call in OpenInference's span, which holds the body itself."""
    found = _attributes(span)
    if found.get("openinference.span.kind") != "LLM":
        return None
    return {
        "input": decoded(found.get("input.value")),
        "parameters": found.get("llm.invocation_parameters"),
        "output": found.get("output.value"),
    }


def _attributes(span: Json) -> Json:
    given = span.get("attributes", span)
    return given if isinstance(given, dict) else dict(_pairs(given))


def _pairs(items: object) -> Iterator[tuple[str, Any]]:
    for item in items if isinstance(items, list) else ():
        if isinstance(item, dict):
            yield str(item.get("key")), _value(item.get("value"))


def _value(given: object) -> Any:
    match given:
        case {"arrayValue": {"values": list(values)}}:
            return [_value(each) for each in values]
        case {"arrayValue": _}:
            return []
        case {"kvlistValue": dict(pairs)}:
            return dict(_pairs(pairs.get("values")))
        case {"intValue": str(digits)} if digits.removeprefix("-").isdecimal() and len(digits) < 21:
            return int(digits)
        case dict():
            return next(iter(given.values()), None)
    return given
