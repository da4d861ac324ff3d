"""Writing and reading the requests of OpenAI's chat and completions."""

from dataclasses import replace
from typing import Annotated, Any

from msgspec import Meta, Struct

from playground.core.limits import MOST_QUEUED
from playground.core.notices import Code, Notice
from playground.core.request import Api, Mode, Request
from playground.wire.chat_messages import chat_messages, response_format, tool_fields
from playground.wire.json_text import Json
from playground.wire.served import (
    ApiError,
    FindModel,
    ServedModel,
    ServedRequest,
    TopCount,
    convert,
    read_checked,
)
from playground.wire.settings import STREAM_OPTIONS

PATHS = {Mode.CHAT: "/chat/completions", Mode.COMPLETION: "/completions"}

_NOT_STORED = Notice(
    Code.FIELD_LEFT_OUT, "store was turned off, as it is for any replayed request without metadata."
)


def write_request(
    request: Request, *, asks_usage: bool = True, integer_logprobs: bool = False
) -> Json:
    """Return a request's body without its sampling parameters, which servers name differently."""
    body: Json = {"model": request.model, "stream": True}
    if asks_usage:
        body[STREAM_OPTIONS] = {"include_usage": True}
    is_chat = request.mode is Mode.CHAT
    if top_n := request.params.get("top_n"):
        as_count = integer_logprobs or not is_chat
        body |= {"logprobs": top_n} if as_count else {"logprobs": True, "top_logprobs": top_n}
    if is_chat:
        body |= {"messages": chat_messages(request), **tool_fields(request)}
    else:
        body["prompt"] = request.messages[-1].text + request.prefill
    if request.schema:
        body["response_format"] = response_format(request.schema)
    return body


class _StreamOptions(Struct):
    include_usage: bool | None = None


class _Fields(Struct, kw_only=True):
    model: str
    n: Annotated[int, Meta(ge=1, le=128)] | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None


class _ChatFields(_Fields):
    messages: Annotated[list[Any], Meta(min_length=1)]
    logprobs: bool | None = None
    top_logprobs: TopCount | None = None


class _CompletionFields(_Fields):
    prompt: str | Annotated[list[str | int | list[int]], Meta(min_length=1)]
    logprobs: TopCount | bool | None = None
    echo: bool | None = None
    best_of: int | None = None
    max_tokens: int | None = None


def read_chat(fields: dict[str, Any], find: FindModel) -> ServedRequest:
    own = convert(fields, _ChatFields)
    if own.top_logprobs and not own.logprobs:
        raise ApiError(400, "top_logprobs needs logprobs to be true.", "top_logprobs")
    if fields.get("functions"):
        raise ApiError(400, "functions has been replaced by tools. Send those.", "functions")
    if fields.get("echo"):
        raise ApiError(400, "Only /v1/completions takes echo.", "echo")
    served, top = find(own.model), (own.top_logprobs or 0) if own.logprobs else None
    asked = _served_request(own, served, Mode.CHAT, [_request(fields, served)], top)
    if fields.get("store") and not fields.get("metadata"):
        asked.notices.append(_NOT_STORED)
    return asked


def read_completion(fields: dict[str, Any], find: FindModel) -> ServedRequest:
    own = convert(fields, _CompletionFields)
    if own.best_of not in (None, own.n or 1):
        raise ApiError(400, "best_of cannot differ from n. Ask for n, and choose.", "best_of")
    for name in fields.keys() & {"messages", "system", "tools"}:
        raise ApiError(400, f"Only /v1/chat/completions takes {name}.", name)
    served, prompts = find(own.model), _prompts(own.prompt)
    if len(prompts) * (own.n or 1) > MOST_QUEUED:
        raise ApiError(400, f"Ask for at most {MOST_QUEUED} completions at a time.", "prompt")
    shared = {**fields, "max_tokens": None} if own.max_tokens == 0 else fields
    requests = [
        _request(shared | {"prompt": prompt}, served)
        if isinstance(prompt, str)
        else replace(_request(shared | {"prompt": ""}, served), token_ids=prompt)
        for prompt in prompts
    ]
    top = None if own.logprobs is None or own.logprobs is False else int(own.logprobs)
    asked = _served_request(own, served, Mode.COMPLETION, requests, top)
    return replace(asked, echo=bool(own.echo), writes=own.max_tokens != 0)


def _served_request(
    own: _Fields, served: ServedModel, mode: Mode, requests: list[Request], top: int | None
) -> ServedRequest:
    streams_usage = bool(own.stream_options and own.stream_options.include_usage)
    return ServedRequest(
        own.model, served, mode, requests, own.n or 1, bool(own.stream), streams_usage, top
    )


def _prompts(given: str | list[str | int | list[int]]) -> list[str | tuple[int, ...]]:
    if isinstance(given, str):
        return [given]
    if len(ids := tuple(each for each in given if isinstance(each, int))) == len(given):
        return [ids]
    if ids or [] in given:
        raise ApiError(400, "prompt is a text, a list of token ids, or a list of either.", "prompt")
    return [tuple(each) if isinstance(each, list) else str(each) for each in given]


def _request(fields: dict[str, Any], served: ServedModel) -> Request:
    if (fields.get("n") or 1) > 1 and type(seed := fields.get("seed")) is int and seed < -1:
        fields = fields | {"seed": seed % 2**63}  # from which the others can count up; -1 is none
    return read_checked(fields, Api.CHAT, served.model.name)
