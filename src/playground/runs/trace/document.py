"""A whole trace as one JSON file, which can be opened again."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from playground.core.reply import Reply
from playground.history import records
from playground.reports.results import result_json
from playground.runs import EXPORT_VERSION
from playground.runs.compare.document import PartJson, parts_json, read_parts
from playground.runs.trace.bodies import Body
from playground.runs.trace.records import StepRecord, TraceRecord, read_step_reply
from playground.runs.trace.steps import Step, Trace
from playground.wire.json_text import Json, dumps

KIND = "trace"


class _Result(Struct):
    parts: list[PartJson]


class _Step(StepRecord, kw_only=True):
    request: dict[str, Any]
    response: dict[str, Any] | None
    result: _Result
    withheld: _Result | None
    outcomes: list[records.Outcome]
    """What `result` and `withheld` leave out of the two replies."""


class _Document(TraceRecord, kw_only=True):
    name: str = ""
    steps: list[_Step]
    token_counts: tuple[_Step, ...] = ()


def step_summary(step: Step) -> Json:
    """Return what a trace has found out about a step, in JSON's own types."""
    return {
        "step": step.number,
        "api": step.api,
        "model": step.body.model,
        "agent": step.agent,
        "follows": step.follows and step.follows.number,
        "called_by": step.called_by and step.called_by.number,
        "changed": _change_json(step),
        "calls": [
            {
                "name": call.part.name,
                "arguments": call.part.text,
                "probability": call.probability,
                "result": call.result,
                "repeats": call.repeats,
                "problems": None if call.part.problems is None else [*call.part.problems],
            }
            for call in step.calls
        ],
        "edited": step.reply.is_edited,
        "origin": step.origin.value,
        "seconds": step.seconds,
        "dollars": step.dollars,
    }


def write_document(trace: Trace, number: int | None) -> Iterator[str]:
    head = {"version": EXPORT_VERSION, "kind": KIND, "id": number, "name": trace.name}
    yield msgspec.json.encode(head | TraceRecord.fields_of(trace)).decode().removesuffix("}")
    for name, steps in (("steps", trace.steps), ("token_counts", trace.counts)):
        yield f',"{name}":['
        for at, step in enumerate(steps):
            yield "," * bool(at) + msgspec.json.encode(_step_json(step)).decode()
        yield "]"
    yield "}\n"


def read_document(text: str) -> Trace:
    """Return the trace in a JSON export, or raise `ValueError` if its parts do not fit."""
    document = msgspec.json.decode(text, type=_Document)
    trace, bodies = document.empty_trace(document.name), dict[int | None, Body]()
    for each in (*document.steps, *document.token_counts):
        dumps([each.request, each.response])  # which checks how deep they are nested
        body = each.read_body(trace, each.request, bodies)
        results = zip(each.outcomes, filter(None, [each.result, each.withheld]), strict=True)
        replies = [read_step_reply(body, outcome, read_parts(r.parts)) for outcome, r in results]
        trace.add_ended(each.read_step(body, replies, each.response))
    return trace


def _step_json(step: Step) -> Json:
    base, replies = step.base, [step.reply, *filter(None, [step.withheld])]
    return {
        **step_summary(step),
        "result": _result_json(step.reply),
        "withheld": step.withheld and _result_json(step.withheld),
        **StepRecord.fields_of(step),
        "request": step.body.delta(base.body if base else None),
        "response": step.saved_response,
        "outcomes": [*map(records.outcome_of, replies)],
    }


def _result_json(reply: Reply) -> Json:
    return result_json(reply) | {"parts": parts_json(reply)}


def _change_json(step: Step) -> Json | None:
    if (change := step.change) is None:
        return None
    loss = step.cache_loss
    return {
        "where": change.where,
        "message": change.message,
        "description": change.description,
        "before": change.before,
        "after": change.after,
        "cache_tokens_lost": loss and loss.tokens,
        "cache_loss_measured": loss and loss.is_measured,
    }
