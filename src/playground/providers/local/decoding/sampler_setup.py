"""From a request's parameters to a sampler for one model."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Protocol, cast, runtime_checkable

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Notice
from playground.core.params import PARAMS, SWITCHES, Params
from playground.core.sampler_inputs import SamplerInputs
from playground.providers.bias_notices import bias_notices
from playground.providers.local.decoding.backend import Backend
from playground.sampling.bias import biases_by_id
from playground.sampling.sampler import Logits, Sampler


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
    return settled, [*map(Notice, notices)]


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
    """Return the tokens of `text` within a reply, or none if the first is not truly its start."""
    data = text.encode()
    if ends := [end for end in backend.end_ids if backend.piece(end, False) == data]:
        return ends[:1]
    try:
        ids = [piece.id for piece in backend.split(text, False)]
    except ModelError:  # the tokenizer has a token that the model lacks
        return []
    first = backend.piece(ids[0], False) if ids and ids[0] < backend.size else b""
    return ids if first and data.startswith(first) else []


def _idle_notices(params: Params) -> Iterator[str]:
    for name, switch in SWITCHES.items():
        if name in params and switch not in params:
            yield f"{PARAMS[name].label} does nothing until {PARAMS[switch].label} is set."


def _check_biases(params: Params, size: int) -> None:
    if (highest := max(params.get("logit_bias", ()), default=0)) >= size:
        raise ModelError(
            ErrorKind.INVALID_REQUEST,
            f"logit bias names token {highest}, but this model's ids end at {size - 1}.",
        )
