"""From the body of a chat or a completion to the replies that will answer it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple, TypeAlias

from msgspec import Meta, Struct

from playground.client.model_client import ModelClient
from playground.core.capabilities import Capabilities, Support
from playground.core.errors import UsageError
from playground.core.limits import LONGEST_SCORED, MOST_QUEUED, check_length
from playground.core.messages import Message
from playground.core.params import DEFAULT_TOP_N, EFFORT, PARAMS, Params, nth_params
from playground.core.reply import Reply
from playground.core.request import Api, LoggedBody, Mode, Request, ScoreRequest
from playground.server.bodies import convert
from playground.server.errors import ApiError
from playground.server.names import ServedModel, ServedModels
from playground.wire.body import ParsedBody, parsed
from playground.wire.conversation import check_conversation
from playground.wire.json_text import dumps
from playground.wire.settings import SCHEMA, TOOL_CHOICE
from playground.wire.source import UnreadableError

_Count: TypeAlias = Annotated[int, Meta(ge=0, le=int(PARAMS["top_n"].high))]
_OURS = ("n", "best_of", "echo")
"""The fields that we act on ourselves, and send to no provider."""
_NOT_STORED = "store was turned off, as it is for any replayed request without metadata."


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
    top_logprobs: _Count | None = None


class _CompletionFields(_Fields):
    prompt: str | Annotated[list[str | int | list[int]], Meta(min_length=1)]
    logprobs: _Count | bool | None = None
    echo: bool | None = None
    best_of: int | None = None
    max_tokens: int | None = None


class Choice(NamedTuple):
    written: Reply | None
    """None if max_tokens is 0."""
    echo: str = ""
    scored: Reply | None = None
    """The score of `echo`, if logprobs were asked for. A prompt's choices share it."""


@dataclass
class Asked:
    """What a client wants. It has no choices until `make_choices`."""

    name: str
    served: ServedModel
    mode: Mode
    requests: list[Request]
    """One for each prompt."""
    n: int
    stream: bool
    streams_usage: bool
    top_logprobs: int | None
    """How many alternatives the client wants, or None if it wants no logprobs."""
    echo: bool = False
    writes: bool = True
    notices: list[str] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)

    @property
    def replies(self) -> list[Reply]:
        both = (reply for choice in self.choices for reply in (choice.scored, choice.written))
        return list(dict.fromkeys(filter(None, both)))

    def by_prompt(self) -> Iterator[list[Choice]]:
        return (self.choices[at : at + self.n] for at in range(0, len(self.choices), self.n))


def read_chat(fields: dict[str, Any], models: ServedModels) -> Asked:
    own = convert(fields, _ChatFields)
    if own.top_logprobs and not own.logprobs:
        raise ApiError(400, "top_logprobs needs logprobs to be true.", "top_logprobs")
    if fields.get("functions"):
        raise ApiError(400, "functions has been replaced by tools. Send those.", "functions")
    if fields.get("echo"):
        raise ApiError(400, "Only /v1/completions takes echo.", "echo")
    served, top = models.find(own.model), (own.top_logprobs or 0) if own.logprobs else None
    asked = _asked(own, served, Mode.CHAT, [_request(fields, served)], top)
    if fields.get("store") and not fields.get("metadata"):
        asked.notices.append(_NOT_STORED)
    return asked


def read_completion(fields: dict[str, Any], models: ServedModels) -> Asked:
    own = convert(fields, _CompletionFields)
    if own.best_of not in (None, own.n or 1):
        raise ApiError(400, "best_of cannot differ from n. Ask for n, and choose.", "best_of")
    for name in fields.keys() & {"messages", "system", "tools"}:
        raise ApiError(400, f"Only /v1/chat/completions takes {name}.", name)
    served, prompts = models.find(own.model), _prompts(own.prompt)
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
    asked = _asked(own, served, Mode.COMPLETION, requests, top)
    return replace(asked, echo=bool(own.echo), writes=own.max_tokens != 0)


def readable_request(fields: dict[str, Any]) -> Request | None:
    """Return the request in a body without checking it, or None if it has no messages to read."""
    with suppress(ApiError, UsageError):
        return _as_logged(fields, "")[0]
    return None


async def make_choices(asked: Asked, client: ModelClient) -> None:
    """Give `asked` its empty replies, with probabilities wherever the model offers them."""
    model, wants = asked.served.model, asked.top_logprobs
    capabilities = await client.capabilities(model)
    usual = min(DEFAULT_TOP_N, capabilities.params.get("top_n", Support()).high)
    watching = Params(top_n=wants) if wants and wants > usual else Params()
    scores = asked.echo and wants is not None
    if scores and not capabilities.continues_prompt:
        raise ApiError(400, "This model's encoder gives its prompt no probabilities.", "echo")
    # A server's content stays as the client would have had it without us.
    may_be_split = await client.is_local(model)
    for request in asked.requests:
        if request.token_ids:
            request = await _with_text(request, asked.served, capabilities, client)
        text, scored = request.messages[-1].text, None
        if scores and (text or request.token_ids):
            check_length(len(text), LONGEST_SCORED)
            alone = ScoreRequest.without_prompt(model.name, text, watching)
            ids = request.token_ids
            scored = Reply(
                model, replace(alone, token_ids=ids, may_be_cut=False, joins_characters=False)
            )
        params = request.params.copy()
        params.pop("top_n", None)
        for number in range(asked.n):
            own = replace(
                request, params=nth_params(params, number) | watching, may_be_split=may_be_split
            )
            written = Reply(model, own) if asked.writes else None
            asked.choices.append(Choice(written, text if asked.echo else "", scored))
    for reply in asked.replies:
        reply.label = asked.served.label


def _asked(
    own: _Fields, served: ServedModel, mode: Mode, requests: list[Request], top: int | None
) -> Asked:
    streams_usage = bool(own.stream_options and own.stream_options.include_usage)
    return Asked(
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
    request, body = _as_logged(fields, served.model.name)
    _check_settings(body)
    check_conversation(request.messages)
    return request


def _as_logged(fields: dict[str, Any], model: str) -> tuple[Request, ParsedBody]:
    """Read a body as a logged one, so that a provider of this protocol is sent it unchanged."""
    kept = {
        name: value for name, value in fields.items() if name not in _OURS and value is not None
    }
    logged = LoggedBody(Api.CHAT, dumps(kept))
    try:
        body = parsed(logged)
    except UnreadableError as error:
        raise ApiError(400, f"The request is wrong: {error}.") from None
    messages = tuple(each.message for each in body.messages)
    check_length(sum(len(part.text) for message in messages for part in message.parts))
    request = Request(
        model,
        messages,
        body.mode,
        body.prefill.message.text if body.prefill else "",
        body.params,
        tools=body.functions,
        tool_choice=body.value(TOOL_CHOICE) or "",
        schema=body.value(SCHEMA),
        logged=logged,
        may_be_cut=False,
    )
    return request, body


def _check_settings(body: ParsedBody) -> None:
    """Refuse a value that is wrong. One that only some providers know is passed on or reported."""
    for name, setting in body.settings.items():
        if setting.value is not None or not setting.extras or name == EFFORT:
            continue
        param = setting.paths[0][0]
        value = body.fields[param]
        if name == SCHEMA:
            raise ApiError(
                400, f"{param} must be text, json_object, or json_schema with a schema.", param
            )
        if name == TOOL_CHOICE:
            is_passed_on = isinstance(value, dict) and value.get("type") != "function"
            if value not in ("auto", "none") and not is_passed_on:
                raise ApiError(
                    400, f"{param} must be auto, none, required or one of the tools.", param
                )
        elif not (name in ("seed", "top_k") and isinstance(value, int) and value < 0):
            try:
                PARAMS[name].read(value)
            except UsageError as error:
                raise ApiError(400, str(error), param) from None


async def _with_text(
    request: Request, served: ServedModel, capabilities: Capabilities, client: ModelClient
) -> Request:
    """Return a request of token ids with their text too, which is what history shows."""
    is_local = await client.is_local(served.model) and capabilities.continues_prompt
    spelt = await client.prompt_tokens(Reply(served.model, request), False) if is_local else None
    if spelt is None:
        raise ApiError(400, "Only a local causal model takes token ids. Send the text.", "prompt")
    text = "".join(token.text for token in spelt.tokens)
    return replace(request, messages=(Message.of("user", text),))
