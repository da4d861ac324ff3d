"""The parts of a saved comparison, which history and the JSON export share.

Users keep these for good: add fields with defaults, and change none. That goes for the classes
of `core` that are named here too.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, TypeAlias, TypeVar, cast

from msgspec import Meta, Struct

from playground.config.lineups import lineup_table, read_lineup, read_params
from playground.config.validation import Location, Section
from playground.core.capabilities import Probabilities
from playground.core.comparison import Comparison
from playground.core.conversation_tree import ConversationTree, Origin, Turn
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import FinishReason, Progress, Status, Token, ToolCall, Usage
from playground.core.params import Params
from playground.core.reply import Reply, Timing
from playground.core.request import Continuation, Message, Mode, ModelRef, Request
from playground.core.request_record import HttpRequestRecord, LocalPromptRecord
from playground.formatting.results import outcome_json

Item = TypeVar("Item")
Count: TypeAlias = Annotated[int, Meta(ge=0, lt=2**31)]
Moment: TypeAlias = Annotated[float, Meta(ge=0, lt=2**35)]

_UNFINISHED = "This reply was still being written when it was last saved."


class Asked(Struct):
    created: Moment
    messages: Annotated[tuple[Message, ...], Meta(min_length=1)]
    mode: Mode
    prefill: str
    start: Continuation | None
    sent: HttpRequestRecord | None
    fed: LocalPromptRecord | None


class _Error(Struct):
    kind: ErrorKind
    message: str


class _Call(Struct):
    name: str
    arguments: str


class _Timing(Struct):
    ttft_s: float | None
    tokens_per_s: float | None


class Outcome(Struct):
    """A result of `run`, with more counts."""

    model: str
    params: dict[str, Any]
    status: Status
    finish_reason: FinishReason | None
    error: _Error | None
    refusal: str | None
    tool_calls: list[_Call]
    probabilities: Probabilities
    usage: Usage
    timing: _Timing
    notices: list[str]
    written_tokens: Count | None
    given_tokens: Count


class _Turn(Struct):
    result: Count
    parent: Count | None
    origin: Origin
    source: Count | None
    at: Count
    scores: list[Count]
    tinted_by: str | None


class _Thread(Struct):
    turns: list[_Turn]
    shown: Count | None


class Outline(Struct):
    lineup: dict[str, Any]
    threads: list[_Thread]


def asked_record(reply: Reply) -> Asked:
    request, record = reply.request, reply.request_record
    sent = record if isinstance(record, HttpRequestRecord) else None
    fed = record if isinstance(record, LocalPromptRecord) else None
    return Asked(
        reply.created, request.messages, request.mode, request.prefill, request.start, sent, fed
    )


def outcome_record(reply: Reply) -> dict[str, Any]:
    counts = {"usage": reply.usage, "written_tokens": reply.written, "given_tokens": reply.given}
    return outcome_json(reply) | counts


def outline_record(comparison: Comparison, numbers: Mapping[Reply, int]) -> Outline:
    threads = []
    for tree in comparison.trees:
        places: dict[Turn | None, int] = {turn: at for at, turn in enumerate(tree.turns)}
        turns = [
            _Turn(
                numbers[turn.reply],
                places.get(turn.parent),
                turn.origin,
                places.get(turn.source),
                turn.at,
                [numbers[score] for score in turn.scores.values()],
                str(turn.tinted_by) if turn.tinted_by else None,
            )
            for turn in tree.turns
        ]
        threads.append(_Thread(turns, places.get(tree.current)))
    return Outline(lineup_table(comparison.lineup), threads)


def read_reply(
    asked: Asked, outcome: Outcome, tokens: Iterable[Token], reasoning: str, ids: Sequence[int]
) -> Reply:
    model = ModelRef.parse(outcome.model)
    params = cast(Params, read_params(Section(outcome.params, Location("a result", "params"))))
    request = Request(model.name, asked.messages, asked.mode, asked.prefill, params, asked.start)
    reply = Reply(model, request)
    for token in tokens:
        reply.give(token)
    timing = Timing(outcome.timing.ttft_s, outcome.timing.tokens_per_s)
    reply.restore(outcome.written_tokens, outcome.given_tokens, timing)
    reply.created, reply.request_record = asked.created, asked.sent or asked.fed
    reply.reasoning, reply.reasoning_ids = [reasoning] * bool(reasoning), list(ids)
    calls = enumerate(outcome.tool_calls)
    reply.tool_calls = {at: ToolCall(at, call.name, call.arguments) for at, call in calls}
    reply.refusal, reply.notices = outcome.refusal or "", outcome.notices
    reply.usage, reply.probabilities = outcome.usage, outcome.probabilities
    reply.progress, reply.finish_reason = Progress(outcome.status), outcome.finish_reason
    reply.error = ModelError(outcome.error.kind, outcome.error.message) if outcome.error else None
    if reply.running:
        reply.notices.append(_UNFINISHED)
        reply.cancel()
    return reply


def read_comparison(
    outline: Outline, replies: Sequence[Reply], name: str, created: float
) -> Comparison:
    """Raises `ValueError` or `UsageError` where the parts do not fit together."""
    lineup = read_lineup(Section(outline.lineup, Location("its line-up")))
    if len(lineup.panes) != len(outline.threads):
        raise ValueError("it does not have one thread for each pane")
    return Comparison(lineup, [_read_thread(t, replies) for t in outline.threads], name, created)


def _read_thread(record: _Thread, replies: Sequence[Reply]) -> ConversationTree:
    tree = ConversationTree()
    for saved in record.turns:
        parent, source = (
            None if at is None else _pick(tree.turns, at) for at in (saved.parent, saved.source)
        )
        if source and source.parent is not parent:
            raise ValueError("a turn branches from another conversation")
        scores = {(score := _pick(replies, at)).model: score for at in saved.scores}
        tinted_by = ModelRef.parse(saved.tinted_by) if saved.tinted_by else None
        reply = _pick(replies, saved.result)
        turn = Turn(reply, parent, saved.origin, source, saved.at, scores, tinted_by)
        tree.add(turn, show=False)
    if record.shown is not None:
        tree.end_at(_pick(tree.turns, record.shown))
    return tree


def _pick(items: Sequence[Item], number: int) -> Item:
    if number >= len(items):
        raise ValueError(f"it refers to a turn or result {number} that does not come before")
    return items[number]
