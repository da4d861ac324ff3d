"""Tracers' logs as traces. The records here are our own, in those tools' shapes."""

import json
from pathlib import Path

import pytest

from playground.core.errors import UsageError
from playground.runs import open_export
from playground.runs.compare.requests import find_requests
from playground.runs.trace.document import step_summary
from playground.runs.trace.playback import Playback
from tests.runs.trace.test_steps import called, result, said, user

TURNS = [user("Tides?"), called("a", port="Hull"), result("a"), said("At noon.")]
PARTS = [
    {"role": "user", "parts": [{"type": "text", "content": "Tides?"}]},
    {
        "role": "assistant",
        "parts": [{"type": "tool_call", "id": "a", "name": "tide", "arguments": {"port": "Hull"}}],
    },
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "a", "response": "noon"}]},
    {
        "role": "assistant",
        "parts": [{"type": "text", "content": "At noon."}],
        "finish_reason": "length",
    },
]


def generation(at):
    return {
        "traceId": "t",
        "type": "GENERATION",
        "model": "gpt-x",
        "startTime": f"2027-01-04T09:30:0{at}.000Z",
        "endTime": f"2027-01-04T09:30:0{at}.500Z",
        "input": TURNS[:at],
        "output": TURNS[at] | {"finish_reason": "length"},
        "usageDetails": {"input": 10, "input_cache_read": 90, "output": 5, "total": 105},
        "costDetails": {"total": 0.25},
    }


def span(at):
    attributes = {
        "gen_ai.request.model": {"stringValue": "gpt-x"},
        "gen_ai.input.messages": {"stringValue": json.dumps(PARTS[:at])},
        "gen_ai.output.messages": {"stringValue": json.dumps(PARTS[at : at + 1])},
        "gen_ai.usage.input_tokens": {"intValue": "100"},
        "gen_ai.usage.output_tokens": {"intValue": 5},
        "gen_ai.usage.cost": {"doubleValue": 0.25},
    }
    start = (1_800_000_000 + at) * 10**9
    return {
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": str(start + 5 * 10**8),
        "attributes": [{"key": key, "value": value} for key, value in attributes.items()],
    }


def otlp(*spans):
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})


LOGS = {
    "a Langfuse trace": json.dumps(
        {"version": None, "observations": [generation(3), generation(1)]}
    ),
    "Langfuse's list, the latest first": json.dumps({"data": [generation(3), generation(1)]}),
    "OTLP": otlp(span(3), span(1)),
    "OTLP, a batch on each line": f"{otlp(span(3))}\n{otlp(span(1))}\n",
}


@pytest.mark.parametrize("name", LOGS)
def test_a_log_opens_as_steps_in_the_order_of_time(name):
    Path("log.json").write_text(LOGS[name])
    trace = open_export(Path("log.json")).record
    first, second = map(step_summary, trace.steps)
    assert [(call["name"], call["result"], call["probability"]) for call in first["calls"]] == [
        ("tide", "noon", None)
    ]
    assert (second["follows"], second["changed"], second["seconds"]) == (1, None, 0.5)
    assert trace.steps[1].reply.finish_reason == "length"
    usage = trace.steps[1].usage
    assert (usage.prompt_tokens, usage.completion_tokens, second["dollars"]) == (100, 5, 0.25)
    (taken,) = find_requests("log.json", 2)
    assert taken.messages == trace.steps[1].whole_reply().request.messages
    with pytest.raises(UsageError, match="cannot be replayed"):
        Playback(trace, [], None)


def test_a_failed_call_is_a_failed_step_and_what_is_not_logged_is_unknown():
    failed = span(1) | {"status": {"code": 2, "message": "overloaded"}}
    failed["attributes"] = failed["attributes"][:2]
    Path("log.json").write_text(otlp(failed))
    (step,) = open_export(Path("log.json")).record.steps
    assert (step.reply.error.cause, step.usage.prompt_tokens, step.dollars) == (
        "overloaded",
        None,
        None,
    )
