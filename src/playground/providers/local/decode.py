"""The decode loop that every local backend shares."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import cast

import numpy as np

from playground.analysis.distribution import measure
from playground.analysis.sampling import Logits, Sampler
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import (
    Alternative,
    Event,
    Finish,
    FinishReason,
    Notice,
    Reasoning,
    Token,
    Usage,
)
from playground.core.params import Params
from playground.core.request import Request
from playground.providers.local.backend import Backend, Context, Prompt
from playground.providers.local.detokenizer import Detokenizer
from playground.providers.local.prompt_fit import fit_prompt
from playground.providers.tokens import StopMatcher, piece_text


def decode(
    backend: Backend, request: Request, abandoned: Callable[[], bool]
) -> Iterator[list[Event]]:
    """One reply. Each item is the events of one forward pass, so that replies can take turns."""
    params = _with_defaults(request.params, backend)
    prompt = fit_prompt(request, backend.encode, backend.context_length, params["max_tokens"])
    limit, notices = _fit_max_tokens(params["max_tokens"], prompt, backend.context_length)
    notices = notices if "max_tokens" in request.params else []  # the default is "what fits"
    yield [*map(Notice, prompt.notices), *notices, Usage(prompt_tokens=prompt.length)]

    if prompt.thinking:
        yield [Reasoning("")]
    with closing(backend.open(prompt, abandoned)) as context:
        yield from _generate(backend, context, prompt, params, limit)


def _generate(
    backend: Backend, context: Context, prompt: Prompt, params: Params, limit: int
) -> Iterator[list[Event]]:
    unread = list(prompt.ids)
    while len(unread) > backend.chunk_size:
        context.feed(unread[: backend.chunk_size])
        del unread[: backend.chunk_size]
        yield []

    sampler = Sampler(params, prompt.ids)
    detokenizer, stops = Detokenizer(), StopMatcher(params.get("stop", ()))
    count, reason = 0, FinishReason.LENGTH
    while count < limit and not stops.stopped:
        logits = context.feed(unread)
        _check(logits, params)
        chosen = sampler.sample(logits)
        if chosen in backend.end_ids:
            reason = FinishReason.STOP
            break
        piece = partial(backend.piece, opening=prompt.opens_text and count == 0)
        token = _record(logits, chosen, params.get("top_n", 0), piece)
        count, unread = count + 1, [chosen]
        yield [t for whole in detokenizer.push(piece(chosen), token) for t in stops.push(whole)]

    rest = [t for whole in detokenizer.flush() for t in stops.push(whole)] + stops.flush()
    finish = Finish(FinishReason.STOP if stops.stopped else reason)
    yield [*rest, Usage(prompt.length, count), finish]


def _with_defaults(params: Params, backend: Backend) -> Params:
    support = backend.capabilities.params
    defaults = {name: s.default for name, s in support.items() if s.default is not None}
    return cast(Params, {**defaults, **params})


def _fit_max_tokens(wanted: int, prompt: Prompt, context_length: int) -> tuple[int, list[Notice]]:
    room = context_length - len(prompt.ids) + bool(prompt.encoder_ids)  # the start token is free
    if room <= 0:
        raise ModelError(
            ErrorKind.CONTEXT_LENGTH,
            f"The prefill fills this model's context of {context_length} tokens. Shorten it.",
        )
    if wanted <= room:
        return wanted, []
    return room, [
        Notice(f"max tokens was lowered from {wanted} to the {room} left in the context.")
    ]


def _check(logits: Logits, params: Params) -> None:
    if not np.isfinite(logits.max()):
        raise ModelError(
            ErrorKind.LOCAL_MODEL,
            'The model gave logits that are not numbers. Try dtype = "float32" for its provider.',
        )
    if (highest := max(params.get("logit_bias", ()), default=0)) >= len(logits):
        raise ModelError(
            ErrorKind.INVALID_REQUEST,
            f"logit bias names token {highest}, but this model's ids end at {len(logits) - 1}.",
        )


def _record(logits: Logits, chosen: int, top_n: int, piece: Callable[[int], bytes]) -> Token:
    """The figures of the model's own distribution, untouched by the sampler."""
    if top_n == 0:
        return Token("", id=chosen, span=1)
    logprob, rank, entropy, top = measure(logits, chosen, top_n)
    alternatives = tuple(Alternative(piece_text(piece(other)), value) for other, value in top)
    return Token("", logprob, alternatives, rank, entropy, id=chosen, span=1)
