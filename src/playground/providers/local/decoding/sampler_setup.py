"""From a request's parameters to a sampler for one model."""

from collections.abc import Sequence
from typing import Protocol, cast, runtime_checkable

from playground.analysis.sampling import Sampler
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Notice
from playground.core.params import Params
from playground.providers.local.decoding.backend import Backend


@runtime_checkable
class SuppressesTokens(Protocol):
    """A backend whose model asks that some tokens never be sampled."""

    suppressed_ids: Sequence[int]
    suppressed_first_ids: Sequence[int]
    """Those that may not open a reply."""


def settle_params(params: Params, backend: Backend) -> tuple[Params, list[Notice]]:
    """Return the parameters that the sampler works with, the model's defaults among them."""
    _check_biases(params, backend.size)
    return with_defaults(params, backend), []


def with_defaults(params: Params, backend: Backend) -> Params:
    support = backend.capabilities.params
    defaults = {name: s.default for name, s in support.items() if s.default is not None}
    return cast(Params, {**defaults, **params})


def make_sampler(backend: Backend, params: Params, prompt_ids: Sequence[int]) -> Sampler:
    if isinstance(backend, SuppressesTokens):
        return Sampler(params, prompt_ids, backend.suppressed_ids, backend.suppressed_first_ids)
    return Sampler(params, prompt_ids)


def _check_biases(params: Params, size: int) -> None:
    if (highest := max(params.get("logit_bias", ()), default=0)) >= size:
        raise ModelError(
            ErrorKind.INVALID_REQUEST,
            f"logit bias names token {highest}, but this model's ids end at {size - 1}.",
        )
