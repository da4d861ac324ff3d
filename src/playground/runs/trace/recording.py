"""A recording: a program's requests and the responses that it got, as a file to commit.

It holds no time and no key, so the same run gives the same file. Every later version must read it,
so add fields with defaults and change none.
"""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from playground.config.files import read_bytes
from playground.core.errors import UsageError
from playground.core.events import Progress, Status
from playground.core.limits import LARGEST_IMPORT
from playground.core.request import ModelRef
from playground.core.secrets import mask_keys
from playground.core.written_reply import EDITED
from playground.reports.formats import check_writable, write_file
from playground.runs import declared_kind
from playground.runs.trace.answers import answer_of, check_arguments, read_answer
from playground.runs.trace.bodies import Body
from playground.runs.trace.steps import ROUTES_BY_NAME, Failure, Origin, Step, Trace
from playground.wire.json_text import dumps
from playground.wire.routes import protocol_of

KIND, VERSION = "recording", 1


class _Recorded(Struct, kw_only=True, omit_defaults=True):
    step: int
    api: Literal["chat", "completions", "responses", "messages", "embeddings", "count_tokens"]
    answered_by: str
    extends: int | None = None
    """The step that `$same` and `$items` in the request refer to."""
    request: dict[str, Any]
    response: dict[str, Any] | None = None
    error: Failure | None = None
    edited: bool = False
    cut_off: bool = False


class _Recording(Struct, kw_only=True):
    version: Annotated[int, Meta(ge=1)]
    kind: str
    ignore: list[str] = []
    steps: list[_Recorded]


def check_target(path: Path) -> None:
    """Raise `UsageError` unless a recording can be written here, in place of no other file."""
    check_writable(path, replace=True)
    if path.expanduser().exists():
        text = read_bytes(path, LARGEST_IMPORT).decode("utf-8-sig", "replace")
        if text.strip() and declared_kind(text) != KIND:
            raise UsageError(
                f"{path} is not a recording, so it is not replaced. Name another file."
            )


def write_recording(trace: Trace, path: Path) -> None:
    steps = [*map(_recorded, (*trace.steps, *trace.counts))]
    recording = _Recording(version=VERSION, kind=KIND, ignore=trace.ignored, steps=steps)
    text = msgspec.json.format(msgspec.json.encode(recording), indent=2).decode()
    write_file(path, [mask_keys(text), "\n"], replace=True)


def read_recording(text: str, title: str) -> Trace:
    """Return the steps of a recording, or raise `ValueError` if it is not whole."""
    recording = msgspec.json.decode(text, type=_Recording)
    trace, bodies = Trace(title, ignored=recording.ignore), dict[int | None, Body]()
    for each in recording.steps:
        try:
            if (
                (each.step < 0) != (each.api == "count_tokens")
                or not each.step
                or each.step in bodies
            ):
                raise ValueError("its number is taken, or is not that of a step")
            dumps([each.request, each.response])  # which checks how deep they are nested
            route = ROUTES_BY_NAME[each.api]
            body = bodies[each.step] = trace.bodies.read_delta(
                route, protocol_of(route).api, each.request, bodies.get(each.extends)
            )
            trace.add_ended(_step_of(each, body))
        except (LookupError, TypeError, AttributeError):
            raise ValueError(f"step {each.step} has no whole response of its API") from None
        except ValueError as error:
            raise ValueError(f"step {each.step} is damaged: {error}") from None
    return trace


def _recorded(step: Step) -> _Recorded:
    answer, base = step.saved_response or answer_of(step), step.base
    return _Recorded(
        step=step.number,
        api=step.api,  # type: ignore[arg-type]
        answered_by=str(step.reply.model),
        extends=base.number if base else None,
        request=step.body.delta(base.body if base else None),
        response=None if isinstance(answer, Failure) else answer,
        error=answer if isinstance(answer, Failure) else None,
        edited=step.reply.is_edited,
        cut_off=step.is_cut_off,
    )


def _step_of(recorded: _Recorded, body: Body) -> Step:
    if (answer := recorded.error or recorded.response) is None:
        raise ValueError("it has neither a response nor an error")
    reply = read_answer(answer, body, ModelRef.parse(recorded.answered_by))
    check_arguments(reply, body)
    if recorded.edited:
        reply.notices.append(EDITED)
    if recorded.cut_off:
        reply.progress, reply.error, reply.finish_reason = Progress(Status.CANCELLED), None, None
    return Step(
        recorded.step,
        body,
        reply,
        Origin.RECORDED,
        None,
        answer=answer,
        is_cut_off=recorded.cut_off,
    )
