"""The records of Langfuse and LangSmith, which keep a call's parameters apart from its input."""

import json
from contextlib import suppress
from typing import Any

from playground.core.events import Usage
from playground.importers.formats import otel
from playground.importers.observed import Observed, finish_reason_in, first_number, read_times
from playground.wire.chunks import count
from playground.wire.json_text import Json, decoded, object_at, objects, snake_keys, without

_STEPS = ("observations", "child_runs", "runs")
_LANGSMITH_FIELDS = (
    "_type",
    "model_name",
    "ls_structured_output_format",
    "structured_output_format",
)


def calls_in(record: object) -> list[Any] | None:
    """Return the calls of models in a trace or in one of its steps. None if it is neither."""
    if not isinstance(record, dict):
        return None
    if (spans := otel.spans_in(record)) is not None:
        return spans
    if is_call(record):
        return None
    steps = [each for key in _STEPS if isinstance(record.get(key), list) for each in record[key]]
    if not (_is_step(record) or any(isinstance(s, dict) and _is_step(s) for s in steps)):
        return None
    calls = [call for step in objects(steps) for call in calls_in(step) or [step] if is_call(call)]
    return sorted(calls, key=lambda call: str(call.get("startTime", call.get("start_time"))))


def is_call(record: Json) -> bool:
    return _is_step(record) and (record.get("run_type") or record.get("type")) in (
        "llm",
        "GENERATION",
    )


def read_call(record: Json) -> Json:
    """Return what a call's record says of the request and of the reply, and none of its own."""
    if "run_type" in record:
        given = object_at(object_at(record, "extra"), "invocation_params")
        return {
            "model": given.get("model") or given.get("model_name"),
            "input": record.get("inputs"),
            "parameters": without(given, *_LANGSMITH_FIELDS),
            "output": record.get("outputs"),
            "error": record.get("error"),
        }
    given = object_at(record, "modelParameters") | object_at(record, "model_parameters")
    if wanted := object_at(object_at(record, "metadata"), "response_format"):
        is_bare = "properties" in wanted  # as it logs a pydantic model
        given["response_format"] = {"type": "json_schema", "schema": wanted} if is_bare else wanted
    prompt, tools = _split_tools(_unquoted(record.get("input")))
    tools = tools or [*objects(object_at(record, "metadata").get("tools"))]
    return {
        "model": record.get("model") or record.get("providedModelName"),
        "input": prompt,
        "parameters": given | ({"tools": tools} if tools else {}),
        "output": _unquoted(record.get("output")),
        "error": record.get("level") == "ERROR",
    }


def observed(record: Json) -> Observed | None:
    """Return what a tracer saw of a call, or None if the record is no tracer's."""
    if otel.is_span(record) or otel.openinference_call(record):
        return otel.observed(record)
    if not is_call(record):
        return None
    own = snake_keys(record)
    times = read_times(own.get("start_time"), own.get("end_time"))
    has_failed = own.get("level") == "ERROR" or own.get("error")
    error = own.get("status_message") or own.get("error") or "The call failed."
    costs = {**object_at(own, "cost_details"), **own}
    dollars = first_number(costs, "total_cost", "calculated_total_cost", "total") or None
    ending = finish_reason_in(own.get("output") or own.get("outputs"))
    return Observed(*times, _usage(own), dollars, str(error) if has_failed else "", ending)


def _usage(record: Json) -> Usage:
    """Langfuse counts cached tokens and the like apart from `input` and `output`."""
    details = object_at(record, "usage_details") or object_at(record, "usage")

    def total(word: str, *others: str) -> int | None:
        counts = [count(first_number(details, name)) for name in details if word in name.lower()]
        known = [each for each in counts if each is not None]
        return sum(known) if known else count(first_number(record, *others))

    cached = first_number(
        details, "input_cache_read", "input_cached_tokens", "cache_read_input_tokens"
    )
    return Usage(
        total("input", "prompt_tokens"), total("output", "completion_tokens"), None, count(cached)
    )


def _is_step(record: Json) -> bool:
    is_langfuses = record.keys() & {"traceId", "trace_id"} and str(record.get("type")).isupper()
    return bool(is_langfuses or ("run_type" in record and "inputs" in record))


def _unquoted(value: Any) -> Any:
    """Return a value that Langfuse's API gives as JSON, where a plain text is in quotes."""
    if isinstance(value, str) and value.startswith('"'):
        with suppress(ValueError):
            return json.loads(value)
    return value


def _split_tools(given: Any) -> tuple[Any, list[Any]]:
    """Take out the tools, which Langfuse's handler for LangChain adds to the messages."""
    if not isinstance(items := decoded(given), list):
        return given, []
    messages, tools = [], []
    for item in items:
        match item:
            case {"role": "tool", "content": dict(tool)} if "tool_call_id" not in item:
                tools.append(tool)
            case _:
                messages.append(item)
    return messages, tools
