"""A step's reply as the response that its program gets, and a response as a reply."""

import hashlib
import json
from collections.abc import Iterable
from copy import copy

from playground.client.retries import check_calls
from playground.core.errors import ErrorKind, ModelError, UsageError
from playground.core.events import Event, Finish, FinishReason, Progress, Status, Token, Usage
from playground.core.messages import PartKind
from playground.core.notices import Code, Notice
from playground.core.reply import Reply, Timing
from playground.core.request import ModelRef
from playground.core.written_reply import edited_reply
from playground.runs.trace.bodies import Body
from playground.runs.trace.steps import Failure, Step
from playground.wire.chunks import Chunk, Text, count
from playground.wire.json_text import Json, object_at, without
from playground.wire.routes import ROUTES
from playground.wire.served import ApiError, Choice, ServedModel

NOT_AWAITED = Failure(
    400, "When this request was recorded, the program did not wait for its reply."
)
_OF_ANOTHER_REQUEST = Notice(
    Code.MESSAGE_CHANGED, "The model wrote this for a changed request, and not for the program's."
)
_KINDS = {
    401: ErrorKind.AUTH,
    403: ErrorKind.PERMISSION,
    429: ErrorKind.RATE_LIMIT,
    504: ErrorKind.TIMEOUT,
}


def unique_text(step: Step) -> str:
    """Return the text that a step's ids are made from. It is the same in every run."""
    latest = step.body.entries[-1].message.text if step.footprint else ""
    return hashlib.sha256(f"{step.number} {latest}".encode()).hexdigest()[:24]


def empty_reply(body: Body, model: ModelRef) -> Reply:
    return Reply(model, body.short_request(model.name))


def kept_of(response: Json, body: Body) -> Json:
    """Return a response without what `as_sent` adds, and without our notices."""
    derived = ROUTES[body.route].head({}) if body.route in ROUTES else {}
    return without(response, *derived, "completed_at", "notices", "notice_codes")


def as_sent(kept: Json, body: Body, request: Json) -> Json:
    return ROUTES[body.route].head(request) | kept if body.route in ROUTES else kept


def response_of(step: Step, reply: Reply) -> Json:
    """Return the response that gives a step's program this reply, or raise `ApiError`."""
    protocol, fields = ROUTES[step.body.route], json.loads(step.body.text)
    asked = protocol.read_request(fields, lambda _: ServedModel(reply.model))
    echo = asked.requests[0].messages[-1].text if asked.echo else ""
    asked.choices, asked.unique = [Choice(reply, echo)], unique_text(step)
    usage = step.usage  # which is what the step cost, whichever reply goes out
    is_counted = usage.prompt_tokens is not None and usage.completion_tokens is not None
    response = kept_of(protocol.writer(asked).whole(usage if is_counted else None, []), step.body)
    if isinstance(step.answer, dict) and "choices" in step.answer:
        response["choices"] += step.answer["choices"][1:]
    return response


def as_released(step: Step, reply: Reply) -> Reply:
    """Return a pane's reply as a step's own, or raise `UsageError`. This may block."""
    if reply.is_score or reply.status is not Status.COMPLETED:
        raise UsageError(
            "Only a reply that is complete can be released. Let it finish, or edit it."
        )
    asked, request, released = step.whole_reply().request, reply.request, copy(reply)
    if request.prefill != asked.prefill:  # the program has to get a pane's own prefill too
        said = reply.message
        said = said.reworded(said.text.removeprefix(asked.prefill))
        released = edited_reply(reply, said)
    elif not reply.is_edited and (request.messages, request.tools) != (asked.messages, asked.tools):
        released.notices = [*reply.notices, _OF_ANOTHER_REQUEST]
    check_arguments(released, step.body)
    return released


def answer_of(step: Step) -> Json | Failure:
    """Return what a replay gives for a step, which a served call has only as its reply."""
    reply = step.reply
    if step.answer is not None:
        return step.answer
    if reply.error:
        return failure_of(ApiError.of(reply.error))
    if reply.status is not Status.COMPLETED:
        if not (reply.parts and step.body.value("stream")):
            return NOT_AWAITED
        reply = copy(reply)  # its program read this much, and will stop here again
        reply.apply(Finish(FinishReason.LENGTH), 0)
    try:
        return response_of(step, reply)
    except ApiError as error:
        return failure_of(error)


def failure_of(error: ApiError, in_stream: bool = False) -> Failure:
    return Failure(error.status, error.message, error.param, error.code, in_stream)


def error_of(failure: Failure) -> ModelError:
    usual = ErrorKind.SERVER if failure.status >= 500 else ErrorKind.INVALID_REQUEST
    is_too_long = failure.code == "context_length_exceeded"
    kind = ErrorKind.CONTEXT_LENGTH if is_too_long else _KINDS.get(failure.status, usual)
    return ModelError(kind, failure.message)


def read_answer(answer: Json | Failure, body: Body, model: ModelRef) -> Reply:
    """Return the reply in a recorded answer. It has no probabilities, and is not timed."""
    reply = empty_reply(body, model)
    if isinstance(answer, Failure):
        reply.fail(error_of(answer))
    elif body.route in ROUTES:
        _fill(reply, ROUTES[body.route].read_response(answer))
    else:
        reply.usage = Usage(count(object_at(answer, "usage").get("prompt_tokens")))
        reply.progress = Progress(Status.COMPLETED)
    reply.restore(reply.usage.completion_tokens, 0, Timing(None, None))
    return reply


def other_choices(step: Step) -> list[Reply]:
    """Return the replies after the first, for a request that asked for several."""
    answer = step.answer if isinstance(step.answer, dict) else {}
    alone = (answer | {"choices": [each | {"index": 0}]} for each in answer.get("choices", [])[1:])
    return [read_answer(each, step.body, step.reply.model) for each in alone]


def check_arguments(reply: Reply, body: Body) -> None:
    """Validate the calls that no model's client has validated. This may block."""
    unchecked = [call for call in reply.tool_calls if call.problems is None]
    if unchecked and (settings := body.settings) and settings.functions:
        check_calls(unchecked, settings.functions, settings.has_only_functions)


def _fill(reply: Reply, chunks: Iterable[Chunk]) -> None:
    finish = Finish(None)
    for chunk in chunks:
        if isinstance(chunk, Finish):
            finish = chunk if chunk.reason else finish
        elif isinstance(chunk, Text):
            text: list[Event] = [Token(chunk.text)] if chunk.text else []
            thought: list[Event] = [p for p in chunk.parts if p.kind is PartKind.REASONING]
            for event in [*thought, *text, *(p for p in chunk.parts if p not in thought)]:
                reply.apply(event, 0)
        else:
            reply.apply(chunk, 0)
    reply.apply(finish, 0)
