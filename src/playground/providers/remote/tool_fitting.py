"""Fitting a request's tools, calls and schema to one server, and saying what that changed."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from msgspec import structs

from playground.core.capabilities import NAMED_TOOL
from playground.core.errors import ErrorKind, ModelError
from playground.core.messages import Message, Part, ToolCallPart, ToolResultPart
from playground.core.request import BaseRequest
from playground.core.tools import OutputSchema, named_tool
from playground.providers.remote.profile import ModelProfile
from playground.providers.remote.schemas import first_use, why_not_strict

SomeRequest = TypeVar("SomeRequest", bound=BaseRequest)

_ID_LENGTH = 9  # all that Mistral's templates take, and any other protocol takes it too
_NOT_ENFORCED = "The provider may not enforce the schema: {}."


def tool_choices_of(profile: ModelProfile) -> frozenset[str]:
    """Return the choices that a model takes. With "required", a named one can be had too."""
    choices = frozenset(profile.tool_choices if profile.tools else ())
    return choices | {NAMED_TOOL} if "required" in choices else choices


def fit_tools(
    request: SomeRequest, profile: ModelProfile, unique_ids: bool = False
) -> tuple[SomeRequest, list[str]]:
    """Return the request as this server takes it, and a notice for each change."""
    messages, notices = _fit_call_ids(request.messages, profile.call_ids, unique_ids)
    request = replace(request, messages=messages)
    name = named_tool(request.tool_choice)
    if name and request.tools and NAMED_TOOL not in profile.tool_choices:
        only = tuple(tool for tool in request.tools if tool.name == name)
        if len(only) < len(request.tools):
            notices.append(
                f"This server cannot be told which tool to call, so it was given only {name}, "
                "and a call was required. The model did not see the other tools."
            )
        request = replace(request, tools=only, tool_choice="required")
    return request, notices


def fit_schema(request: SomeRequest, profile: ModelProfile) -> tuple[SomeRequest, list[str]]:
    """Return the request with `strict` set where that is needed and safe, and what to say."""
    schema = request.schema
    if schema is None or schema.schema is None:
        return request, []
    if ignored := first_use(schema.schema, profile.ignored_keywords):
        if request.logged:  # it goes as it was, since this may be the very fault that is sought
            return request, ignored_in_schema(schema, profile)
        raise refusal(
            f"This server would ignore {ignored} of the schema. Take it out, or choose another "
            "model."
        )
    if profile.schemas == "enforced":
        return request, []
    if profile.schemas == "json":
        raise refusal(
            "This model can be asked for JSON, but takes no schema. Put the schema in the "
            "prompt, or choose another model."
        )
    if schema.strict is not None:
        return request, [] if schema.strict else [_NOT_ENFORCED.format("strict is false")]
    if fault := why_not_strict(schema.schema):
        return request, [_NOT_ENFORCED.format(f"it was sent without strict, because {fault}")]
    return replace(request, schema=OutputSchema(schema.schema, schema.name, strict=True)), []


def ignored_in_schema(schema: OutputSchema, profile: ModelProfile) -> list[str]:
    """Return a notice if the server passes over a keyword that the schema uses."""
    ignored = schema.schema and first_use(schema.schema, profile.ignored_keywords)
    return [f"This server ignores {ignored} of the schema."] if ignored else []


def refusal(problem: str) -> ModelError:
    return ModelError(ErrorKind.INVALID_REQUEST, problem)


def _fit_call_ids(
    messages: Sequence[Message], pattern: str, unique: bool
) -> tuple[tuple[Message, ...], list[str]]:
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
        notices.append("Tool calls without an id were given one, and paired with results in order.")
    if refused := next(filter(None, replaced), ""):
        notices.append(f'Call ids that this provider refuses, such as "{refused}", were replaced.')
    return tuple(fitted), notices
