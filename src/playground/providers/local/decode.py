"""The decode loop that every local backend shares."""

from collections.abc import Callable, Generator
from typing import Any, TypeAlias, TypeVar, cast

from playground.analysis.sampling import Logits, Sampler
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Event, Finish, FinishReason, Given, Notice, Usage
from playground.core.params import Params
from playground.core.request import Request
from playground.providers.local.backend import Backend
from playground.providers.local.caches import Cache, Shelf, Step
from playground.providers.local.detokenizer import Detokenizer
from playground.providers.local.figures import check_logits, record
from playground.providers.local.lead_in import LeadIn, lead_in
from playground.providers.tokens import StopMatcher

Outcome = TypeVar("Outcome")
Steps: TypeAlias = Generator[list[Event] | Step, Any, Outcome]
"""Work that takes turns with other work. A `Step` is answered with logits."""


def decode(shelf: Shelf, request: Request, abandoned: Callable[[], bool]) -> Steps[None]:
    backend = shelf.backend
    params = _with_defaults(request.params, backend)
    _check_biases(params, backend.size)
    lead = _lead_in(backend, request, params)
    limit, notices = _fit_max_tokens(params["max_tokens"], lead, backend.context_length)
    notices = notices if "max_tokens" in request.params else []  # the default is "what fits"
    length = lead.prompt.length + len(lead.kept) + len(lead.given)
    yield [*lead.news, *notices, Usage(prompt_tokens=length)]

    with shelf.lend(lead.prompt, lead.ids[:-1], abandoned) as cache:
        cached = len(cache.ids)
        yield from cache.catch_up(lead.ids[:-1])
        count, reason = yield from _write(backend, cache, lead, params, limit)
    yield [Usage(length, count, cached_tokens=cached), Finish(reason)]


def next_logits(shelf: Shelf, request: Request, abandoned: Callable[[], bool]) -> Steps[Logits]:
    lead = _lead_in(shelf.backend, request, _with_defaults(request.params, shelf.backend))
    _fit_max_tokens(1, lead, shelf.backend.context_length)
    with shelf.lend(lead.prompt, lead.ids[:-1], abandoned) as cache:
        yield from cache.catch_up(lead.ids[:-1])
        logits: Logits = yield Step(cache, lead.ids[-1], [])
    return logits


def _lead_in(backend: Backend, request: Request, params: Params) -> LeadIn:
    lead = lead_in(backend, request, params["max_tokens"])
    if not lead.ids:
        raise ModelError(ErrorKind.INVALID_REQUEST, "The prompt has no tokens. Type some text.")
    return lead


def _write(
    backend: Backend, cache: Cache, lead: LeadIn, params: Params, limit: int
) -> Steps[tuple[int, FinishReason]]:
    top_n, opening, last = params.get("top_n", 0), lead.opening, lead.ids[-1]
    detokenizer, stops = Detokenizer(), StopMatcher(params.get("stop", ()))
    sampler = Sampler(params, lead.prompt.ids)
    for token in (*lead.kept, *(piece.id for piece in lead.given)):
        sampler.accept(token)

    given = iter(lead.given)
    for rows in cache.rows([last, *(piece.id for piece in lead.given)][:-1]):
        check_logits(rows)
        events: list[Event] = []
        for logits, (last, data) in zip(rows, given, strict=False):
            if last in backend.end_ids:
                yield events
                return 0, FinishReason.STOP
            figures = record(backend, logits, last, top_n, opening)
            events += map(Given, detokenizer.push(data, figures))
            opening = False
        yield events

    count, reason, events = 0, FinishReason.LENGTH, []
    while count < limit and not stops.stopped:
        logits = yield Step(cache, last, events)
        check_logits(logits)
        last, events = sampler.sample(logits), []
        if last in backend.end_ids:
            reason = FinishReason.STOP
            break
        figures = record(backend, logits, last, top_n, opening)
        for whole in detokenizer.push(backend.piece(last, opening), figures):
            events += stops.push(whole)
        count, opening = count + 1, False
    yield [*events, *(t for whole in detokenizer.flush() for t in stops.push(whole))]
    yield [*stops.flush()]
    return count, FinishReason.STOP if stops.stopped else reason


def _with_defaults(params: Params, backend: Backend) -> Params:
    support = backend.capabilities.params
    defaults = {name: s.default for name, s in support.items() if s.default is not None}
    return cast(Params, {**defaults, **params})


def _fit_max_tokens(wanted: int, lead: LeadIn, context_length: int) -> tuple[int, list[Notice]]:
    room = context_length - len(lead.ids) - len(lead.given)
    room += bool(lead.prompt.encoder_ids)  # the start token is free
    if room <= 0:
        what, cure = "The prefill", "Shorten it."
        if lead.kept or lead.given:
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
