"""A tracer's log, such as a Langfuse export or OpenTelemetry's spans, as a trace."""

import json
from pathlib import Path

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Finish, Progress, Status
from playground.core.messages import Message
from playground.core.notices import Code, Notice
from playground.core.request import LOGGED_PROVIDER, Api, Mode, ModelRef
from playground.core.written_reply import written_reply
from playground.importers.reading import read_requests
from playground.importers.request import LoggedRequest
from playground.runs.trace.answers import check_arguments
from playground.runs.trace.steps import Origin, Step, Trace
from playground.wire.chunks import finish_chunks, however_ended

_ROUTES = {Api.RESPONSES: "responses", Api.ANTHROPIC: "messages"}
_NO_REPLY = Notice(Code.REPLY_INCOMPLETE, "The log has no reply to this request.")


def read_log(text: str, source: str) -> Trace:
    """Return a step for each request, under the number that `--entry` gives it."""
    requests, trace = read_requests(text, source), Trace(Path(source).name)
    trace.notices = [each for each in requests[0].notices if each.code is Code.RECORD_SKIPPED]
    trace.created = requests[0].observed.started or trace.created
    for logged in requests:
        trace.add_ended(_step_of(logged, trace))
    return trace


def _step_of(logged: LoggedRequest, trace: Trace) -> Step:
    usual = "completions" if logged.mode is Mode.COMPLETION else "chat/completions"
    api, seen = logged.body.api, logged.observed
    body = trace.bodies.read(_ROUTES.get(api, usual), api, json.loads(logged.body.text))
    model = ModelRef(LOGGED_PROVIDER, logged.model.strip() or "unknown")
    said = logged.reply or Message("assistant", ())
    reply = written_reply(model, body.short_request(model.name), said)
    reply.usage = seen.usage
    for ending in however_ended(finish_chunks(seen.finish_reason)):
        reply.finish_reason = ending.reason if isinstance(ending, Finish) else None
    check_arguments(reply, body)
    if seen.error:
        reply.error = ModelError(ErrorKind.SERVER, seen.error)
        reply.progress = Progress(Status.FAILED)
    elif logged.reply is None:
        reply.notices.append(_NO_REPLY)
    return Step(logged.number, body, reply, Origin.LOGGED, seen.started, seen.seconds, seen.dollars)
