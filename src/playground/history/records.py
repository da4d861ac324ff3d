"""The records of a saved reply, which history and the JSON export share.

Every later version must read these, so add fields with defaults and change none. The same holds
for the classes of `core` that they contain.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, TypeAlias, cast

from msgspec import Meta, Struct, field

from playground.config.lineups import read_params
from playground.config.validation import Location, Section
from playground.core.capabilities import Probabilities
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Billing, EndCause, FinishReason, Progress, Status, Token, Usage
from playground.core.messages import Message, PartKind, ToolCallPart
from playground.core.notices import Code, Notice, codes_of, read_notices, texts_of
from playground.core.params import Params, plain_params
from playground.core.reply import Reply, Timing
from playground.core.reply_part import NOT_CHECKED, ReplyPart
from playground.core.request import (
    AnyRequest,
    BaseRequest,
    Continuation,
    LoggedBody,
    Mode,
    ModelRef,
    ScoreRequest,
)
from playground.core.request_record import HttpRequestRecord, LocalPromptRecord
from playground.core.token_list import Columns
from playground.core.tools import OutputSchema, Tool

Count: TypeAlias = Annotated[int, Meta(ge=0, lt=2**31)]
Moment: TypeAlias = Annotated[float, Meta(ge=0, lt=2**35)]

_OLD_HOW_TO_TRUNCATE = (
    " Shorten it, or have its start cut off with --truncate (truncate=True in Python)."
)
"""How an error that was saved without its `cause` offered to truncate the prompt."""
_UNFINISHED = Notice(
    Code.REPLY_INCOMPLETE, "This reply was still being written when it was last saved."
)


class SavedStart(Struct):
    """A request's continuation or, if `alone`, the text that it scores."""

    kept: str = ""
    kept_ids: tuple[int, ...] = ()
    given: str = ""
    given_ids: tuple[int, ...] = ()
    alone: bool = False
    verbatim: bool = False
    calls: tuple[ToolCallPart, ...] = ()
    in_reasoning: bool = False
    reasoning: str = ""


class _AddedToRequest(Struct, kw_only=True):
    tools: tuple[Tool, ...] = ()
    tool_choice: str = ""
    schema: OutputSchema | None = None
    logged: LoggedBody | None = None
    may_be_cut: bool = False


class SavedRequest(_AddedToRequest):
    """A request without its messages, which each format keeps in its own way."""

    created: Moment
    mode: Mode
    prefill: str
    start: SavedStart | None
    sent: HttpRequestRecord | None
    fed: LocalPromptRecord | None


class PartHeader(Struct, omit_defaults=True):
    """A part of a reply, without its tokens."""

    kind: Literal["text", "reasoning", "tool_call", "refusal"]
    id: str | None = None
    name: str = ""
    provider_data: dict[str, Any] = field(default_factory=dict)
    problems: tuple[str, ...] | None = None


SavedPart: TypeAlias = tuple[PartHeader, Iterable[Token]]


class SavedCall(Struct):
    name: str
    arguments: str


class _Error(Struct, omit_defaults=True):
    kind: ErrorKind
    message: str
    cause: str | None = None
    hint: str = ""
    can_truncate: bool = False

    @classmethod
    def of(cls, error: ModelError) -> "_Error":
        return cls(error.kind, error.message, error.cause, error.hint, error.can_truncate)

    def read(self) -> ModelError:
        if self.cause is not None:
            return ModelError(self.kind, self.cause, self.hint, can_truncate=self.can_truncate)
        cause, offer, hint = self.message.partition(_OLD_HOW_TO_TRUNCATE)
        return ModelError(self.kind, cause, hint.strip(), can_truncate=bool(offer))


class _Timing(Struct):
    ttft_s: float | None
    tokens_per_s: float | None


class _Added(Struct, kw_only=True):
    billing: Billing | None = None
    label: str | None = None
    end_cause: EndCause | None = None
    end_token: Token | None = None
    notice_codes: list[str] = []


class Outcome(_Added):
    """How a reply ended, and its figures that cannot be worked out from its tokens."""

    model: str
    params: dict[str, Any]
    status: Status
    finish_reason: FinishReason | None
    error: _Error | None
    probabilities: Probabilities
    usage: Usage
    timing: _Timing
    notices: list[str]
    written_tokens: Count | None
    given_tokens: Count


def request_of(reply: Reply) -> SavedRequest:
    request, record, start = reply.request, reply.request_record, None
    if isinstance(request, ScoreRequest):
        start = SavedStart(
            given=request.text, alone=True, calls=request.calls, reasoning=request.reasoning
        )
    elif text := request.continuation:
        start = SavedStart(
            text.kept,
            text.kept_ids,
            text.forced,
            text.forced_ids,
            verbatim=text.verbatim,
            in_reasoning=text.in_reasoning,
        )
    sent = record if isinstance(record, HttpRequestRecord) else None
    fed = record if isinstance(record, LocalPromptRecord) else None
    return SavedRequest(
        reply.created, request.mode, request.prefill, start, sent, fed, **_added(request)
    )


def outcome_of(reply: Reply) -> Outcome:
    notices = list(reply.notices)  # they may be growing
    return Outcome(
        str(reply.model),
        plain_params(reply.request.params),
        reply.status,
        reply.finish_reason,
        _Error.of(reply.error) if reply.error else None,
        reply.probabilities,
        reply.usage,
        _Timing(reply.ttft_s, reply.tokens_per_s),
        texts_of(notices),
        reply.written,
        reply.given,
        billing=reply.billing,
        label=reply.label or None,
        end_cause=reply.end_cause,
        end_token=reply.end_token,
        notice_codes=codes_of(notices),
    )


def header_of(part: ReplyPart) -> PartHeader:
    kind = cast(Any, part.kind.value)
    return PartHeader(kind, part.id or None, part.name, part.provider_data, part.problems)


def parts_of_version_1(
    reasoning: str,
    reasoning_ids: Sequence[int],
    answer: Iterable[Token] | None,
    calls: Sequence[SavedCall],
    refusal: str | None,
) -> Iterator[SavedPart]:
    """Yield the parts of a reply that was saved as separate fields, before it had any."""
    if reasoning or reasoning_ids:
        yield PartHeader("reasoning"), [Token.unscored(reasoning, reasoning_ids)]
    if answer is not None:
        yield PartHeader("text"), answer
    for call in calls:
        yield PartHeader("tool_call", name=call.name), [Token(call.arguments)]
    if refusal:
        yield PartHeader("refusal"), [Token(refusal)]


def read_reply(
    saved: SavedRequest,
    messages: Sequence[Message],
    outcome: Outcome,
    parts: Iterable[SavedPart | tuple[PartHeader, Columns]],
) -> Reply:
    model = ModelRef.parse(outcome.model)
    params = cast(Params, read_params(Section(outcome.params, Location("a result", "params"))))
    base = BaseRequest(
        model.name, tuple(messages), saved.mode, saved.prefill, params, **_added(saved)
    )
    reply = Reply(model, _with_start(base, saved.start))
    for header, tokens in parts:
        part = reply.add_part(PartKind(header.kind))
        part.id, part.name, part.provider_data = header.id or "", header.name, header.provider_data
        part.problems = header.problems
        part.unchecked = any(each.startswith(NOT_CHECKED) for each in header.problems or ())
        if isinstance(tokens, Columns):
            reply.add_columns(part, tokens)
        else:
            for token in tokens:
                reply.add_token(part, token)
    timing = Timing(outcome.timing.ttft_s, outcome.timing.tokens_per_s)
    reply.restore(outcome.written_tokens, outcome.given_tokens, timing)
    reply.created, reply.request_record = saved.created, saved.sent or saved.fed
    reply.notices = read_notices(outcome.notices, outcome.notice_codes)
    reply.usage, reply.billing = outcome.usage, outcome.billing
    reply.probabilities, reply.label = outcome.probabilities, outcome.label or ""
    reply.end_cause, reply.end_token = outcome.end_cause, outcome.end_token
    reply.progress, reply.finish_reason = Progress(outcome.status), outcome.finish_reason
    reply.error = outcome.error.read() if outcome.error else None
    if reply.running:
        reply.notices.append(_UNFINISHED)
        reply.cancel()
    return reply


def _with_start(base: BaseRequest, start: SavedStart | None) -> AnyRequest:
    if start is None:
        return base.continuing(None)
    if start.alone:
        return replace(base.scoring(start.given), calls=start.calls, reasoning=start.reasoning)
    return base.continuing(
        Continuation(
            start.kept,
            start.kept_ids,
            start.given,
            start.given_ids,
            start.verbatim,
            start.in_reasoning,
        )
    )


def _added(request: BaseRequest | SavedRequest) -> dict[str, Any]:
    return {name: getattr(request, name) for name in _AddedToRequest.__struct_fields__}
