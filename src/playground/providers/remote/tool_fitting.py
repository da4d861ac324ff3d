"""Fitting a request's tools, calls, schema and logged body to what one server supports."""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias, cast

from msgspec import structs

from playground.core.capabilities import NAMED_TOOL
from playground.core.events import NativeEvent
from playground.core.messages import Message, Part, ToolCallPart, ToolResultPart
from playground.core.notices import Code, Notice
from playground.core.params import Params
from playground.core.request import Api, Request, SomeRequest
from playground.core.tools import OutputSchema, named_tool
from playground.providers.remote.errors import ServerError
from playground.providers.remote.learned_limits import SUMMARY, LearnedLimits
from playground.providers.remote.profile import ModelProfile
from playground.wire.chunks import Chunk, however_ended
from playground.wire.json_text import Json, merge
from playground.wire.messages import refusal
from playground.wire.replay import Replay, write_replay
from playground.wire.schemas import first_use, why_not_strict

_ID_LENGTH = 9  # all that Mistral's templates take, and any other protocol takes it too
_NOT_ENFORCED = "The provider may not enforce the schema: {}."

BuildBody: TypeAlias = Callable[[Request, ModelProfile], Json]
"""A protocol's own way to write a request that is not logged."""


def tool_choices_of(profile: ModelProfile) -> frozenset[str]:
    """Return the choices that a model takes. With "required", a named one can be had too."""
    choices = frozenset(profile.tool_choices if profile.tools else ())
    return choices | {NAMED_TOOL} if "required" in choices else choices


def fit_tools(
    request: SomeRequest, profile: ModelProfile, unique_ids: bool = False
) -> tuple[SomeRequest, list[Notice]]:
    """Return the request as this server takes it, and a notice for each change."""
    messages, notices = _fit_call_ids(request.messages, profile.call_ids, unique_ids)
    request = replace(request, messages=messages)
    name = named_tool(request.tool_choice)
    if name and request.tools and NAMED_TOOL not in profile.tool_choices:
        only = tuple(tool for tool in request.tools if tool.name == name)
        if len(only) < len(request.tools):
            notices.append(
                Notice(
                    Code.TOOLS_CHANGED,
                    f"This server cannot be told which tool to call, so it was given only {name}, "
                    "and a call was required. The model did not see the other tools.",
                )
            )
        request = replace(request, tools=only, tool_choice="required")
    return request, notices


def fit_schema(request: SomeRequest, profile: ModelProfile) -> tuple[SomeRequest, list[Notice]]:
    """Return the request with `strict` set where that is needed and safe, and any notices."""
    schema = request.schema
    if schema is None or schema.schema is None:
        return request, []
    if ignored := first_use(schema.schema, profile.ignored_keywords):
        if request.logged:  # send it unchanged: this may be the fault that the user is debugging
            return request, ignored_in_schema(schema, profile)
        raise refusal(
            f"This server would ignore {ignored} of the schema.",
            "Take it out, or choose another model.",
        )
    if profile.schemas == "enforced":
        return request, []
    if profile.schemas == "json":
        raise refusal(
            "This model can be asked for JSON, but takes no schema.",
            "Put the schema in the prompt, or choose another model.",
        )
    if schema.strict is not None:
        return request, [] if schema.strict else [
            Notice(Code.SCHEMA_NOT_ENFORCED, _NOT_ENFORCED.format("strict is false"))
        ]
    if fault := why_not_strict(schema.schema):
        return request, [
            Notice(
                Code.SCHEMA_NOT_ENFORCED,
                _NOT_ENFORCED.format(f"it was sent without strict, because {fault}"),
            )
        ]
    return replace(request, schema=OutputSchema(schema.schema, schema.name, strict=True)), []


def ignored_in_schema(schema: OutputSchema, profile: ModelProfile) -> list[Notice]:
    """Return a notice if the server passes over a keyword that the schema uses."""
    ignored = schema.schema and first_use(schema.schema, profile.ignored_keywords)
    return (
        [Notice(Code.SCHEMA_NOT_ENFORCED, f"This server ignores {ignored} of the schema.")]
        if ignored
        else []
    )


def _fit_call_ids(
    messages: Sequence[Message], pattern: str, unique: bool
) -> tuple[tuple[Message, ...], list[Notice]]:
    """Give a new id to each call that has none or one that is refused, and to its result."""
    used: set[str] = set()
    unanswered: list[tuple[str, str]] = []
    replaced: list[str] = []

    def fit(part: Part) -> Part:
        if isinstance(part, ToolCallPart):
            new = part.id
            if not new or not re.fullmatch(pattern or "(?s).+", new) or (unique and new in used):
                # The same conversation gets the same ids, so that the server's cache still holds.
                new = hashlib.sha256(f"{len(used)} {part.id!a}".encode()).hexdigest()[:_ID_LENGTH]
                replaced.append(part.id)
            used.add(new)
            unanswered.append((part.id, new))
            return structs.replace(part, id=new)
        if isinstance(part, ToolResultPart):
            for pair in unanswered:
                if part.call_id in (pair[0], ""):
                    unanswered.remove(pair)
                    return structs.replace(part, call_id=pair[1])
        return part

    fitted: list[Message] = []
    for message in messages:
        if message.parts_of(ToolCallPart) and fitted and fitted[-1].role != "assistant":
            unanswered.clear()
        fitted.append(Message(message.role, tuple(map(fit, message.parts))))
    notices = []
    if "" in replaced:
        notices.append(
            Notice(
                Code.TOOLS_CHANGED,
                "Tool calls without an id were given one, and paired with results in order.",
            )
        )
    if refused := next(filter(None, replaced), ""):
        notices.append(
            Notice(
                Code.TOOLS_CHANGED,
                f'Call ids that this provider refuses, such as "{refused}", were replaced.',
            )
        )
    return tuple(fitted), notices


def body_of(request: Request, api: Api, profile: ModelProfile, build: BuildBody) -> Json:
    """Return the body of any request: as logged if that is in `api`, or else as `build` has it."""
    if (replay := Replay.of(request, [api])) is None:
        return build(request, profile)
    plain = replace(profile, body={})
    return merge(
        profile.body, write_replay(replay, lambda part: build(part, plain), profile.prefill_body)
    )


def relaying(replay: Replay | None, event: Json, chunks: Iterable[Chunk]) -> list[Chunk]:
    """Return an event's chunks, after the event itself if the request is relayed."""
    is_relayed = replay and replay.request.relay
    return [NativeEvent(event), *however_ended(chunks)] if is_relayed else [*chunks]


def fit_replay(
    replay: Replay, profile: ModelProfile, unique_ids: bool
) -> tuple[Request, list[Notice]]:
    """Return the request with what differs from the log fitted to the server, and any notices."""
    changes, notices = fit_tools(replay.changes, profile, unique_ids)
    changes, about_schema = fit_schema(changes, profile)
    request = replay.with_changes(changes)
    choice = NAMED_TOOL if named_tool(request.tool_choice) else request.tool_choice
    if choice not in ("", "auto", *profile.tool_choices):
        notices.append(
            Notice(
                Code.SENT_AS_LOGGED,
                "The tool choice was sent as logged, but this model may not obey it.",
            )
        )
    if request.schema and not changes.schema:
        notices += ignored_in_schema(request.schema, profile)
    return request, notices + about_schema


def forget_logged_refusal(
    error: ServerError, replay: Replay, profile: ModelProfile, limits: LearnedLimits
) -> None:
    """Forget a refusal of a logged field that playground would not have sent by itself."""
    name, settings = error.refused, replay.body.settings
    if name == SUMMARY:
        del limits.refusals[name]
        error.refused = ""
    elif name in settings and name != "top_n" and replay.api is not Api.RESPONSES:
        ours = profile.body_fields(cast(Params, {name: replay.body.value(name)}))
        if any(path[0] not in ours for path in settings[name].paths):
            limits.refusals.pop(name, None)
