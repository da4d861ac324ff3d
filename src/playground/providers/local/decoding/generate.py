"""The decode loop that every local backend shares."""

from collections.abc import Callable, Generator, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar, cast, runtime_checkable

from playground.analysis.sampling import Logits, Sampler
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Event, Finish, FinishReason, ForcedToken, Notice, Usage
from playground.core.params import Params
from playground.core.request import Continuation, Request
from playground.providers.detokenizer import Detokenizer
from playground.providers.local.decoding.backend import Backend
from playground.providers.local.decoding.figures import check_logits, measure_token
from playground.providers.local.decoding.kv_cache import KVCache, KVCachePool, Step
from playground.providers.local.decoding.prompt import PreparedPrompt, prepare_prompt
from playground.providers.tokens import StopMatcher

Outcome = TypeVar("Outcome")
Steps: TypeAlias = Generator[list[Event] | Step, Any, Outcome]
"""Work that takes turns with other work. A `Step` is answered with logits."""
_SUPPRESSED = (
    "The model's generation config suppresses its likeliest token here, so that could not be "
    "chosen. The probabilities are the model's own, from before that."
)


@runtime_checkable
class SuppressesTokens(Protocol):
    """A backend whose model asks that some tokens never be sampled."""

    suppressed_ids: Sequence[int]
    suppressed_first_ids: Sequence[int]
    """Those that may not open a reply."""


def decode(pool: KVCachePool, request: Request, abandoned: Callable[[], bool]) -> Steps[None]:
    backend = pool.backend
    params = _with_defaults(request.params, backend)
    _check_biases(params, backend.size)
    prepared = _prepare(backend, request, params)
    limit, notices = _fit_max_tokens(params["max_tokens"], prepared, backend.context_length)
    notices = notices if "max_tokens" in request.params else []  # the default is "what fits"
    length = prepared.prompt.length + len(prepared.kept) + len(prepared.forced)
    yield [*prepared.events, *notices, Usage(prompt_tokens=length)]

    with pool.lend(prepared.prompt, prepared.ids[:-1], abandoned) as cache:
        cached = len(cache.ids)
        yield from cache.catch_up(prepared.ids[:-1])
        count, reason = yield from _write(backend, cache, prepared, params, limit)
    yield [Usage(length, count, cached_tokens=cached), Finish(reason)]


def next_logits(
    pool: KVCachePool, request: Request, abandoned: Callable[[], bool]
) -> Steps[Logits]:
    prepared = _prepare(pool.backend, request, _with_defaults(request.params, pool.backend))
    _fit_max_tokens(1, prepared, pool.backend.context_length)
    with pool.lend(prepared.prompt, prepared.ids[:-1], abandoned) as cache:
        yield from cache.catch_up(prepared.ids[:-1])
        logits: Logits = yield Step(cache, prepared.ids[-1], [])
    return logits


def _prepare(backend: Backend, request: Request, params: Params) -> PreparedPrompt:
    prepared = prepare_prompt(
        backend, request, request.continuation or Continuation(), params["max_tokens"]
    )
    if not prepared.ids:
        raise ModelError(ErrorKind.INVALID_REQUEST, "The prompt has no tokens. Type some text.")
    return prepared


def _write(
    backend: Backend, cache: KVCache, prepared: PreparedPrompt, params: Params, limit: int
) -> Steps[tuple[int, FinishReason]]:
    top_n, opening, last = params.get("top_n", 0), prepared.opening, prepared.ids[-1]
    detokenizer, stops = Detokenizer(), StopMatcher(params.get("stop", ()))
    sampler = _make_sampler(backend, params, prepared.prompt.ids)
    for token in (*prepared.kept, *(piece.id for piece in prepared.forced)):
        sampler.accept(token)

    forced = iter(prepared.forced)
    for rows in cache.rows([last, *(piece.id for piece in prepared.forced)][:-1]):
        check_logits(rows)
        events: list[Event] = []
        for logits, (last, data) in zip(rows, forced, strict=False):
            if last in backend.end_ids:
                yield events
                return 0, FinishReason.STOP
            figures = measure_token(backend, logits, last, top_n, opening)
            events += map(ForcedToken, detokenizer.push(data, figures))
            opening = False
        yield events

    count, reason, events = 0, FinishReason.LENGTH, []
    told = False
    while count < limit and not stops.stopped:
        logits = yield Step(cache, last, events)
        check_logits(logits)
        if not told and (told := sampler.suppresses_likeliest(logits)):
            yield [Notice(_SUPPRESSED)]
        last, events = sampler.sample(logits), []
        if last in backend.end_ids:
            reason = FinishReason.STOP
            break
        figures = measure_token(backend, logits, last, top_n, opening)
        for whole in detokenizer.push(backend.piece(last, opening), figures):
            events += stops.push(whole)
        count, opening = count + 1, False
    yield [*events, *(t for whole in detokenizer.flush() for t in stops.push(whole))]
    yield [*stops.flush()]
    return count, FinishReason.STOP if stops.stopped else reason


def _make_sampler(backend: Backend, params: Params, prompt_ids: Sequence[int]) -> Sampler:
    if isinstance(backend, SuppressesTokens):
        return Sampler(params, prompt_ids, backend.suppressed_ids, backend.suppressed_first_ids)
    return Sampler(params, prompt_ids)


def _with_defaults(params: Params, backend: Backend) -> Params:
    support = backend.capabilities.params
    defaults = {name: s.default for name, s in support.items() if s.default is not None}
    return cast(Params, {**defaults, **params})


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


def _check_biases(params: Params, size: int) -> None:
    if (highest := max(params.get("logit_bias", ()), default=0)) >= size:
        raise ModelError(
            ErrorKind.INVALID_REQUEST,
            f"logit bias names token {highest}, but this model's ids end at {size - 1}.",
        )
