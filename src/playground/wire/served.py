"""What the server and a protocol exchange: the request that was read, its replies and errors."""

import math
import re
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, Protocol, TypeAlias, TypeVar

import msgspec

from playground.core.errors import ErrorKind, ModelError, UsageError
from playground.core.events import Usage
from playground.core.limits import check_length
from playground.core.notices import Code, Notice
from playground.core.params import EFFORT, PARAMS
from playground.core.reply import Reply
from playground.core.request import Api, LoggedBody, Mode, ModelRef, Request
from playground.core.secrets import redact_all
from playground.core.text import excerpt, one_line, well_formed
from playground.wire.body import PREVIOUS, THREAD, ParsedBody, parsed
from playground.wire.chunks import Chunk
from playground.wire.json_text import Json, dumps
from playground.wire.messages import check_conversation
from playground.wire.settings import SCHEMA, TOOL_CHOICE
from playground.wire.source import UnreadableError

_STATUSES = {
    ErrorKind.AUTH: 401,
    ErrorKind.PERMISSION: 403,
    ErrorKind.RATE_LIMIT: 429,
    ErrorKind.INVALID_REQUEST: 400,
    ErrorKind.CONTEXT_LENGTH: 400,
    ErrorKind.TIMEOUT: 504,
    ErrorKind.CONNECTION: 502,
    ErrorKind.SERVER: 502,
    ErrorKind.PROTOCOL: 502,
}
_PASSED_ON = (402, 404, 422, 503, 529)
_CODES = {
    ErrorKind.CONTEXT_LENGTH: "context_length_exceeded",
    ErrorKind.RATE_LIMIT: "rate_limit_exceeded",
}

NO_COUNT = Notice(
    Code.GUESSED,
    "The provider did not count the tokens. usage has 0, since the protocol needs a number.",
)

Fields = TypeVar("Fields")
TopCount: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=int(PARAMS["top_n"].high))]

_HANDLED_HERE = ("n", "best_of", "echo")
"""The fields that playground's server acts on itself, and does not send to a provider."""


class ApiError(Exception):
    """A failure to report to a client, with its HTTP status. Each protocol words its body."""

    def __init__(self, status: int, message: str, param: str = "", code: str = "") -> None:
        super().__init__(message := redact_all(well_formed(message)))
        self.status, self.message, self.param, self.code = status, message, param, code
        self.headers: dict[str, str] = {}

    @classmethod
    def of(cls, error: ModelError) -> "ApiError":
        upstream = getattr(error, "status", None)
        passed_on = upstream in _PASSED_ON and error.kind is not ErrorKind.CONTEXT_LENGTH
        status = upstream if upstream and passed_on else _STATUSES.get(error.kind, 500)
        made = cls(
            status, error.message, code=getattr(error, "code", "") or _CODES.get(error.kind, "")
        )
        if error.retry and error.retry.after_s is not None:
            made.headers["Retry-After"] = str(math.ceil(error.retry.after_s))
        return made


class ServedModel(NamedTuple):
    model: ModelRef
    label: str = ""

    @property
    def name(self) -> str:
        return self.label or str(self.model)


class Choice(NamedTuple):
    written: Reply | None
    """None if max_tokens is 0."""
    echo: str = ""
    scored: Reply | None = None
    """The score of `echo`, if logprobs were asked for. A prompt's choices share it."""


@dataclass
class ServedRequest:
    """What a client asked for, in any protocol. The server fills in `choices`."""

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
    notices: list[Notice] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    fields: Json = field(default_factory=dict)
    """The body, for a protocol whose response repeats some of it."""
    unique: str = field(default_factory=lambda: secrets.token_hex(12))
    """The text from which the ids in its response are made."""
    relayed: list[Json] = field(default_factory=list)
    """The provider's own events so far, if it speaks the client's protocol."""

    @property
    def replies(self) -> list[Reply]:
        both = (reply for choice in self.choices for reply in (choice.scored, choice.written))
        return list(dict.fromkeys(filter(None, both)))

    def by_prompt(self) -> Iterator[list[Choice]]:
        return (self.choices[at : at + self.n] for at in range(0, len(self.choices), self.n))


def read_as_logged(fields: Json, api: Api, model: str) -> tuple[Request, ParsedBody]:
    """Read a body as a logged one, so that a provider of this protocol is sent it unchanged."""
    kept = {
        name: value
        for name, value in fields.items()
        if name not in _HANDLED_HERE and value is not None
    }
    logged = LoggedBody(api, dumps(kept))
    try:
        body = parsed(logged)
    except UnreadableError as error:
        raise ApiError(400, f"The request is wrong: {error}.") from None
    check_length(sum(len(part.text) for message in body.conversation for part in message.parts))
    return request_of(body, model, logged), body


def read_checked(fields: Json, api: Api, model: str) -> Request:
    """Read a body as a logged one, and refuse a wrong setting or a result without its call."""
    request, body = read_as_logged(fields, api, model)
    _check_settings(body)
    if api is Api.CHAT or not body.server_state:  # which holds the calls
        check_conversation(request.messages)
    return request


def request_of(body: ParsedBody, model: str, logged: LoggedBody | None = None) -> Request:
    return Request(
        model,
        body.conversation,
        body.mode,
        body.prefill_text,
        body.params,
        tools=body.functions,
        tool_choice=body.value(TOOL_CHOICE) or "",
        schema=body.value(SCHEMA),
        logged=logged,
        may_be_cut=False,
    )


def _check_settings(body: ParsedBody) -> None:
    """Refuse invalid values. A value that only some providers know is passed on or reported."""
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


def convert(fields: dict[str, Any], kind: type[Fields]) -> Fields:
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        named = re.search(r"`\$\.(\w+)|field `(\w+)`", str(error))
        param = (named[1] or named[2]) if named else ""
        raise ApiError(400, f"{param or 'The body'} is wrong: {error}.", param) from None


FindModel: TypeAlias = Callable[[str], ServedModel]


class ReplyWriter(Protocol):
    """Writes the replies to one request in a protocol, whole or as a stream."""

    def whole(self, usage: Usage | None, notices: Sequence[Notice]) -> Json: ...

    def events(self) -> list[Json]:
        """Return the events for whatever the replies have gained since the last call."""

    def last_events(self, usage: Usage | None, notices: Sequence[Notice]) -> list[Any]:
        """Return the remaining events, once every reply is complete."""


class ServedProtocol(NamedTuple):
    """Everything that the server needs to answer a route in one protocol."""

    api: Api
    read_request: Callable[[Json, FindModel], ServedRequest]
    writer: Callable[[ServedRequest], ReplyWriter]
    write_error: Callable[[ApiError], Json]
    error_events: Callable[[ApiError, int], list[Json]]
    """Ends a stream with a failure, given how many events have been sent."""
    encode_events: Callable[[Iterable[Any]], bytes]
    events_of: Callable[[Json, Json], list[Any]]
    """Turns a whole response into a stream, given the request's body."""
    read_response: Callable[[Json], Iterable[Chunk]]
    head: Callable[[Json], Json]
    """Gives the fields of a response that follow from the time and from the request's body."""
    passed_headers: tuple[str, ...] = ()
    """The client's headers that go on to a provider of this protocol."""


def encode_named_events(events: Iterable[Any]) -> bytes:
    """Return server-sent events that are each named after their type."""
    return b"".join(
        b"event: %b\ndata: %b\n\n"
        % (one_line(str(each.get("type"))).encode(), msgspec.json.encode(each))
        for each in events
    )


def check_carried(asked: ServedRequest, apis: Collection[Api]) -> None:
    """Refuse what only a provider of the request's own protocol has: its tools and its turns."""
    logged = asked.requests[0].logged
    if logged is None or logged.api in apis or logged.api is Api.CHAT:
        return
    body, model = parsed(logged), asked.served.model
    if others := [extra for each in body.tools if not each.tool for extra in each.extras]:
        raise ApiError(
            400,
            f"{model} takes only functions as tools, so it cannot be given "
            f"{excerpt(', '.join(others), 300)}. Take that out, or serve a model that has it.",
            "tools",
            "unsupported_tool",
        )
    if body.server_state == THREAD:  # at which the SDK sends the whole conversation again
        problem = "playground holds no such thread. Send the whole conversation."
        raise ApiError(404, problem, THREAD, "thread_not_found")
    if previous := body.fields.get(PREVIOUS):
        raise ApiError(
            400,
            f"playground holds no response {excerpt(str(previous), 80)}. It keeps the latest in "
            "memory, unless store is false. Send the earlier turns in input.",
            PREVIOUS,
            "previous_response_not_found",
        )
