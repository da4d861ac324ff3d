"""The decode loop that every local backend shares, and the set-up of its sampler."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from hashlib import sha256
from typing import Any, Protocol, TypeAlias, TypeVar, cast, runtime_checkable

import numpy as np

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import (
    Alternative,
    EndCause,
    Event,
    Finish,
    FinishReason,
    ForcedToken,
    Token,
    Usage,
)
from playground.core.messages import Message
from playground.core.notices import Code, Notice
from playground.core.params import PARAMS, SWITCHES, Params
from playground.core.request import Continuation, Mode, Request
from playground.core.sampler_inputs import SamplerInputs
from playground.providers.local.constraints.constraint import Constraint, make_constraint, mark
from playground.providers.local.decoding.guesses import Guesser
from playground.providers.local.decoding.kv_cache import KVCache, KVCachePool, Sharing, Step
from playground.providers.local.decoding.prompt import common_start, prepare_prompt
from playground.providers.local.decoding.speculation import Speculator
from playground.providers.local.interface import Backend, ChecksGuesses, PreparedPrompt, Prompt
from playground.providers.tokens import (
    AnswerFinder,
    Detokenizer,
    StopMatcher,
    bias_notices,
)
from playground.sampling.bias import biases_by_id
from playground.sampling.distribution import measure
from playground.sampling.sampler import Logits, Mask, Sampler
from playground.wire.logprobs import piece_text

Outcome = TypeVar("Outcome")
Steps: TypeAlias = Generator[list[Event] | Step, Any, Outcome]
"""A job that yields events to let other jobs run. If it yields a `Step`, it is sent the logits."""
_NO_TEXT = Notice(
    Code.MODEL_QUIRK,
    "The model wrote tokens that have no text in its tokenizer. Each is joined to the next that "
    "has, and any at the very end are not shown.",
)
_SUPPRESSED = Notice(
    Code.MODEL_QUIRK,
    "The model's generation config suppresses its likeliest token here, so that could not be "
    "chosen. The probabilities are the model's own, from before that.",
)
_NOT_SHAPING = ("max_tokens", "stop", "top_n")
_RULED_OUT = "This model cannot write this at all, so it has no probability."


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
    ids, common = prepared.ids[:-1], common_start(backend, request, prepared.prompt)
    while not pool.has_room(sharing, common):
        yield []
    with pool.lend(prepared.prompt, ids, abandoned, sharing=sharing, common=common) as cache:
        cached = len(cache.ids)
        yield from pool.read(cache, ids, sharing)
        stops = StopMatcher(params.get("stop", ()), _answer_finder(request, prepared))
        sampler = make_sampler(backend, params, prepared.prompt.ids)
        sampler.accept(*prepared.kept, *(piece.id for piece in prepared.forced))
        with _guessing(pool, cache, prepared.prompt, sampler, sharing) as guesser:
            passes = Speculator(pool, cache, guesser, constraint)
            count, finish = yield from _write(
                backend, passes, prepared, sampler, constraint, stops, limit
            )
    yield [Usage(length, count, cached_tokens=cached, guessed_tokens=passes.guessed), finish]


@contextmanager
def _guessing(
    pool: KVCachePool, cache: KVCache, prompt: Prompt, sampler: Sampler, sharing: Sharing
) -> Iterator[Guesser | None]:
    """Give a guesser with the sources that cannot change this reply, and then remember the reply.

    A pass over several tokens may round differently from a pass for each. If so, a request that
    must repeat gets no guesses. Where rounding can tip a greedy reply, that reply gets none from
    earlier replies, since it would then depend on what ran before.
    """
    backend, earlier = pool.backend, pool.earlier
    if earlier is None or not isinstance(backend, ChecksGuesses):
        yield None
        return
    shaping = sorted(pair for pair in sampler.params.items() if pair[0] not in _NOT_SHAPING)
    key = (
        [*prompt.encoder_ids, *prompt.ids],
        sha256(ascii((shaping, prompt.variant)).encode()).digest(),
    )
    is_exact = partial(backend.checks_exactly, cache.sequence)
    recalled = earlier.recall(*key)
    if recalled and backend.rounds_by_batch and _is_greedy(sampler.params) and not is_exact():
        recalled = []
    may_guess = sharing is not Sharing.EXACT or is_exact()
    try:
        yield (
            Guesser(prompt.ids, recalled, sampler.tokens[len(prompt.ids) :]) if may_guess else None
        )
    finally:
        earlier.remember(*key, sampler.tokens[len(prompt.ids) :])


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
        (logits,) = yield Step(cache, prepared.ids[-1:], [])
    inputs = sampler_inputs(
        pool.backend, request.params, prepared.prompt.ids, prepared.kept, logits
    )
    return (
        replace(inputs, allowed=constraint.allowed(len(logits)).tobytes()) if constraint else inputs
    )


def warm_up(pool: KVCachePool, abandoned: Callable[[], bool]) -> None:
    """Generate one throwaway token, so that lazy set-up does not slow the first real reply."""
    request = Request("", (Message.of("user", "Hi"),), params={"max_tokens": 1, "top_n": 1})
    with suppress(ModelError):  # a real request will report the error
        for made in (steps := decode(pool, request, abandoned)):
            if isinstance(made, Step):
                steps.send(pool.step([made])[0])
                made.cache.whole = False  # so that no reply depends on what it read


def _sharing(backend: Backend, request: Request, params: Params) -> Sharing:
    can_tip = _is_greedy(params) and backend.rounds_by_batch
    return (
        Sharing.EXACT if "seed" in params or (request.repeatable and can_tip) else Sharing.BATCHED
    )


def _is_greedy(params: Params) -> bool:
    return params["temperature"] == 0 or params["top_k"] == 1


def _prepare(backend: Backend, request: Request, params: Params) -> PreparedPrompt:
    prepared = prepare_prompt(
        backend, request, request.continuation or Continuation(), params["max_tokens"]
    )
    if not prepared.ids:
        raise ModelError(ErrorKind.INVALID_REQUEST, "The prompt has no tokens.", "Type some text.")
    return prepared


def _answer_finder(request: Request, prepared: PreparedPrompt) -> AnswerFinder:
    """Return a finder that has read the prefill and any other text that the reply continues."""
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
    passes: Speculator,
    prepared: PreparedPrompt,
    sampler: Sampler,
    constraint: Constraint | None,
    stops: StopMatcher,
    limit: int,
) -> Steps[tuple[int, Finish]]:
    params, detokenizer = sampler.params, Detokenizer()
    top_n, opening, last = params.get("top_n", 0), prepared.opening, prepared.ids[-1]

    def allowed_among(logits: Logits) -> Mask | None:
        return constraint.allowed(len(logits)) if constraint else None

    def take(token: int, logits: Logits, allowed: Mask | None) -> Token:
        """Advance the constraint by a token, and return the token with its unmasked logprobs."""
        scored = measure_token(backend, logits, token, top_n, opening)
        if constraint is None or allowed is None:
            return scored
        constraint.accept(token)
        return mark(scored, logits, allowed)

    forced = iter(prepared.forced)
    for rows in passes.cache.rows([last, *(piece.id for piece in prepared.forced)][:-1]):
        check_logits(rows)
        events: list[Event] = []
        for logits, (last, data) in zip(rows, forced, strict=False):
            scored = take(last, logits, allowed_among(logits))
            if last in backend.end_ids:
                yield events
                return 0, _at_end_token(backend, last, scored)
            events += map(ForcedToken, detokenizer.push(data, scored))
            opening = False
        yield events

    cause = EndCause.MAX_TOKENS if limit == params["max_tokens"] else EndCause.CONTEXT
    count, finish, events = 0, Finish(FinishReason.LENGTH, cause), []
    told = False
    while count < limit and not stops.stopped:
        logits = yield from passes.logits_after(last, limit - count - 1, events)
        check_logits(logits)
        if not told and (told := sampler.suppresses_likeliest(logits)):
            events.append(_SUPPRESSED)
        allowed = allowed_among(logits)
        last = sampler.sample(logits, allowed)
        scored = take(last, logits, allowed)
        if last in backend.end_ids:
            finish = _at_end_token(backend, last, scored)
            break
        events += [] if backend.piece(last, False) else [_NO_TEXT]
        for whole in detokenizer.push(backend.piece(last, opening), scored):
            events += stops.push(whole)
        count, opening = count + 1, False
    yield [*events, *(t for whole in detokenizer.flush() for t in stops.push(whole))]
    yield [*stops.flush()]
    return count, stops.finish or finish


def _at_end_token(backend: Backend, token: int, scored: Token) -> Finish:
    text = piece_text(backend.piece(token, False))
    return Finish(FinishReason.STOP, EndCause.END_TOKEN, replace(scored, text=text))


def _fit_max_tokens(
    wanted: int, prepared: PreparedPrompt, context_length: int
) -> tuple[int, list[Notice]]:
    room = context_length - len(prepared.ids) - len(prepared.forced)
    room += bool(prepared.prompt.encoder_ids)  # the start token is free
    if room <= 0:
        what, cure = "The prefill", "Shorten it."
        if prepared.kept or prepared.forced:
            what, cure = "The reply so far", "Branch from an earlier token, or start a new chat."
        raise ModelError(
            ErrorKind.CONTEXT_LENGTH,
            f"{what} fills this model's context of {context_length} tokens.",
            cure,
        )
    if wanted <= room:
        return wanted, []
    return room, [
        Notice(
            Code.PARAMETER_CHANGED,
            f"max tokens was lowered from {wanted} to the {room} left in the context.",
        )
    ]


def check_logits(logits: Logits) -> None:
    if not np.isfinite(logits.max()):
        raise ModelError(
            ErrorKind.LOCAL_MODEL,
            "The model gave logits that are not numbers.",
            'Try dtype = "float32" for its provider.',
        )


def measure_token(
    backend: Backend, logits: Logits, chosen: int, top_n: int, opening: bool
) -> Token:
    """Return the chosen token with its logprob, rank and alternatives, from the unsampled logits.

    The detokenizer adds its text later.
    """
    if top_n == 0:
        return Token("", id=chosen, span=1)
    logprob, rank, entropy, top = measure(logits, chosen, top_n)
    ids = tuple(other for other, _ in top)
    others = tuple(Alternative(piece_text(backend.piece(i, opening)), value) for i, value in top)
    if logits[chosen] == -np.inf:
        return Token("", None, others, None, entropy, chosen, 1, _RULED_OUT, top_ids=ids)
    return Token("", logprob, others, rank, entropy, chosen, 1, top_ids=ids)


@runtime_checkable
class SuppressesTokens(Protocol):
    """A backend whose model asks that some tokens never be sampled."""

    suppressed_ids: Sequence[int]
    suppressed_first_ids: Sequence[int]
    """Those that may not open a reply."""


def settle_params(params: Params, backend: Backend) -> tuple[Params, list[Notice]]:
    """Return the parameters that the sampler works with, the model's defaults among them.

    Biases by text become biases by id.
    """
    _check_biases(params, backend.size)
    settled, notices = with_defaults(params, backend), [*_idle_notices(params)]
    if by_text := settled.pop("bias_text", None):
        spell = cache(partial(_spelling, backend))
        settled["logit_bias"] = biases_by_id(params, spell)
        notices += bias_notices(by_text, spell, lambda token: backend.piece(token, False))
    return settled, notices


def with_defaults(params: Params, backend: Backend) -> Params:
    support = backend.capabilities.params
    defaults = {name: s.default for name, s in support.items() if s.default is not None}
    return cast(Params, {**defaults, **params})


def make_sampler(backend: Backend, params: Params, prompt_ids: Sequence[int]) -> Sampler:
    return Sampler(params, prompt_ids, *_suppressed(backend), lambda t: backend.piece(t, False))


def sampler_inputs(
    backend: Backend,
    params: Params,
    prompt_ids: Sequence[int],
    reply_ids: Sequence[int],
    logits: Logits,
) -> SamplerInputs:
    """Return what another process needs to build the sampler that `make_sampler` would."""
    always, first = _suppressed(backend)
    texts = [form for text in params.get("bias_text", ()) for form in (text, f" {text}")]
    return SamplerInputs(
        logits.tobytes(),
        prompt_ids,
        reply_ids,
        {token: backend.piece(token, False) for token in {*prompt_ids, *reply_ids}},
        always if reply_ids else [*always, *first],
        {text: _spelling(backend, text) for text in texts},
    )


def _suppressed(backend: Backend) -> tuple[Sequence[int], Sequence[int]]:
    if isinstance(backend, SuppressesTokens):
        return backend.suppressed_ids, backend.suppressed_first_ids
    return (), ()


def _spelling(backend: Backend, text: str) -> list[int]:
    """Return the tokens of `text` in mid-reply, or none if the tokenizer cannot spell its start."""
    data = text.encode()
    if ends := [end for end in backend.end_ids if backend.piece(end, False) == data]:
        return ends[:1]
    try:
        ids = [piece.id for piece in backend.split(text, False)]
    except ModelError:  # the tokenizer has a token that the model lacks
        return []
    first = backend.piece(ids[0], False) if ids and ids[0] < backend.size else b""
    return ids if first and data.startswith(first) else []


def _idle_notices(params: Params) -> Iterator[Notice]:
    for name, switch in SWITCHES.items():
        if name in params and switch not in params:
            yield Notice(
                Code.PARAMETER_LEFT_OUT,
                f"{PARAMS[name].label} does nothing until {PARAMS[switch].label} is set.",
            )


def _check_biases(params: Params, size: int) -> None:
    if (highest := max(params.get("logit_bias", ()), default=0)) >= size:
        raise ModelError(
            ErrorKind.INVALID_REQUEST,
            f"logit bias names token {highest}, but this model's ids end at {size - 1}.",
        )
