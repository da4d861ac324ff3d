"""The decode loop that every local backend shares."""

from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import (
    EndCause,
    Event,
    Finish,
    FinishReason,
    ForcedToken,
    Notice,
    Token,
    Usage,
)
from playground.core.messages import Message
from playground.core.params import Params
from playground.core.request import Continuation, Mode, Request
from playground.core.sampler_inputs import SamplerInputs
from playground.providers.answer_finder import AnswerFinder
from playground.providers.detokenizer import Detokenizer
from playground.providers.local.constraints.constraint import Constraint, mark
from playground.providers.local.constraints.setup import make_constraint
from playground.providers.local.decoding.backend import Backend
from playground.providers.local.decoding.figures import check_logits, measure_token
from playground.providers.local.decoding.kv_cache import KVCache, KVCachePool, Sharing, Step
from playground.providers.local.decoding.prompt import PreparedPrompt, prepare_prompt
from playground.providers.local.decoding.sampler_setup import (
    make_sampler,
    sampler_inputs,
    settle_params,
)
from playground.providers.tokens import StopMatcher, piece_text
from playground.sampling.sampler import Logits, Mask

Outcome = TypeVar("Outcome")
Steps: TypeAlias = Generator[list[Event] | Step, Any, Outcome]
"""Work that takes turns with other work. A `Step` is answered with logits."""
_NO_TEXT = (
    "The model wrote tokens that have no text in its tokenizer. Each is joined to the next that "
    "has, and any at the very end are not shown."
)
_SUPPRESSED = (
    "The model's generation config suppresses its likeliest token here, so that could not be "
    "chosen. The probabilities are the model's own, from before that."
)


def decode(pool: KVCachePool, request: Request, abandoned: Callable[[], bool]) -> Steps[None]:
    backend = pool.backend
    params, param_notices = settle_params(request.params, backend)
    prepared = _prepare(backend, request, params)
    limit, notices = _fit_max_tokens(params["max_tokens"], prepared, backend.context_length)
    notices = notices if "max_tokens" in request.params else []  # the default is "what fits"
    length = prepared.prompt.length + len(prepared.kept) + len(prepared.forced)
    yield [*prepared.events, *param_notices, *notices, Usage(prompt_tokens=length)]
    constraint = yield from make_constraint(backend, request, prepared)

    sharing = _sharing(backend, request, params)
    while not pool.has_room(sharing):
        yield []
    with pool.lend(prepared.prompt, prepared.ids[:-1], abandoned, sharing=sharing) as cache:
        cached = len(cache.ids)
        yield from pool.read(cache, prepared.ids[:-1], sharing)
        stops = StopMatcher(params.get("stop", ()), _answer_finder(request, prepared))
        count, finish = yield from _write(
            backend, cache, prepared, params, constraint, stops, limit
        )
    yield [Usage(length, count, cached_tokens=cached), finish]


def next_logits(
    pool: KVCachePool, request: Request, abandoned: Callable[[], bool]
) -> Steps[SamplerInputs]:
    params = settle_params(request.params, pool.backend)[0]
    prepared = _prepare(pool.backend, request, params)
    _fit_max_tokens(1, prepared, pool.backend.context_length)
    constraint = yield from make_constraint(pool.backend, request, prepared)
    # The cache that wrote the reply has the logits that it was drawn from.
    was_batched = _sharing(pool.backend, request, params) is Sharing.BATCHED
    sharing = Sharing.BATCHED if was_batched else Sharing.ISOLATED
    with pool.lend(prepared.prompt, prepared.ids[:-1], abandoned, sharing=sharing) as cache:
        yield from cache.catch_up(prepared.ids[:-1])
        logits: Logits = yield Step(cache, prepared.ids[-1], [])
    inputs = sampler_inputs(
        pool.backend, request.params, prepared.prompt.ids, prepared.kept, logits
    )
    return (
        replace(inputs, allowed=constraint.allowed(len(logits)).tobytes()) if constraint else inputs
    )


def warm_up(pool: KVCachePool, abandoned: Callable[[], bool]) -> None:
    """Write a token that nobody sees, since the first of all pays for much that is set up late."""
    request = Request("", (Message.of("user", "Hi"),), params={"max_tokens": 1, "top_n": 1})
    with suppress(ModelError):  # a real request will say what is wrong, if it fares no better
        for made in (steps := decode(pool, request, abandoned)):
            if isinstance(made, Step):
                steps.send(pool.step([made])[0])
                made.cache.whole = False  # so that no reply depends on what it read


def _sharing(backend: Backend, request: Request, params: Params) -> Sharing:
    is_greedy = params["temperature"] == 0 or params["top_k"] == 1
    is_exact = "seed" in params or (request.repeatable and is_greedy and backend.rounds_by_batch)
    return Sharing.EXACT if is_exact else Sharing.BATCHED


def _prepare(backend: Backend, request: Request, params: Params) -> PreparedPrompt:
    prepared = prepare_prompt(
        backend, request, request.continuation or Continuation(), params["max_tokens"]
    )
    if not prepared.ids:
        raise ModelError(ErrorKind.INVALID_REQUEST, "The prompt has no tokens. Type some text.")
    return prepared


def _answer_finder(request: Request, prepared: PreparedPrompt) -> AnswerFinder:
    """Return a finder that has read all the text that the reply goes on from."""
    start = request.continuation or Continuation()
    begun = bool(prepared.kept or prepared.forced) and not start.verbatim
    finder = AnswerFinder(request.mode is Mode.CHAT and request.may_be_split and not begun)
    for event in prepared.events:
        finder.note(event)
    if not prepared.prompt.reasoning.opened:
        finder.go_on_from(request.prefill, may_reason=False)
    finder.go_on_from(start.kept + start.forced, may_reason=start.verbatim)
    return finder


def _write(
    backend: Backend,
    cache: KVCache,
    prepared: PreparedPrompt,
    params: Params,
    constraint: Constraint | None,
    stops: StopMatcher,
    limit: int,
) -> Steps[tuple[int, Finish]]:
    top_n, opening, last = params.get("top_n", 0), prepared.opening, prepared.ids[-1]
    detokenizer = Detokenizer()
    sampler = make_sampler(backend, params, prepared.prompt.ids)
    for token in (*prepared.kept, *(piece.id for piece in prepared.forced)):
        sampler.accept(token)

    def allowed_among(logits: Logits) -> Mask | None:
        return constraint.allowed(len(logits)) if constraint else None

    def take(token: int, logits: Logits, allowed: Mask | None) -> Token:
        """Move the constraint past a token, and return its figures, which no mask has touched."""
        figures = measure_token(backend, logits, token, top_n, opening)
        if constraint is None or allowed is None:
            return figures
        constraint.accept(token)
        return mark(figures, logits, allowed)

    forced = iter(prepared.forced)
    for rows in cache.rows([last, *(piece.id for piece in prepared.forced)][:-1]):
        check_logits(rows)
        events: list[Event] = []
        for logits, (last, data) in zip(rows, forced, strict=False):
            figures = take(last, logits, allowed_among(logits))
            if last in backend.end_ids:
                yield events
                return 0, _at_end_token(backend, last, figures)
            events += map(ForcedToken, detokenizer.push(data, figures))
            opening = False
        yield events

    cause = EndCause.MAX_TOKENS if limit == params["max_tokens"] else EndCause.CONTEXT
    count, finish, events = 0, Finish(FinishReason.LENGTH, cause), []
    told = False
    while count < limit and not stops.stopped:
        logits = yield Step(cache, last, events)
        check_logits(logits)
        if not told and (told := sampler.suppresses_likeliest(logits)):
            yield [Notice(_SUPPRESSED)]
        allowed = allowed_among(logits)
        last, events = sampler.sample(logits, allowed), []
        figures = take(last, logits, allowed)
        if last in backend.end_ids:
            finish = _at_end_token(backend, last, figures)
            break
        events += [] if backend.piece(last, False) else [Notice(_NO_TEXT)]
        for whole in detokenizer.push(backend.piece(last, opening), figures):
            events += stops.push(whole)
        count, opening = count + 1, False
    yield [*events, *(t for whole in detokenizer.flush() for t in stops.push(whole))]
    yield [*stops.flush()]
    return count, stops.finish or finish


def _at_end_token(backend: Backend, token: int, figures: Token) -> Finish:
    text = piece_text(backend.piece(token, False))
    return Finish(FinishReason.STOP, EndCause.END_TOKEN, replace(figures, text=text))


def _fit_max_tokens(
    wanted: int, prepared: PreparedPrompt, context_length: int
) -> tuple[int, list[Notice]]:
    room = context_length - len(prepared.ids) - len(prepared.forced)
    room += bool(prepared.prompt.encoder_ids)  # the start token is free
    if room <= 0:
        what, cure = "The prefill", "Shorten it."
        if prepared.kept or prepared.forced:
            what, cure = "The reply so far", "Go on from an earlier token, or start afresh."
        raise ModelError(
            ErrorKind.CONTEXT_LENGTH,
            f"{what} fills this model's context of {context_length} tokens. {cure}",
        )
    if wanted <= room:
        return wanted, []
    return room, [
        Notice(f"max tokens was lowered from {wanted} to the {room} left in the context.")
    ]
