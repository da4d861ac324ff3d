"""What the sampler would make of one token's distribution."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from playground.analysis.confidence import remaining_mass
from playground.analysis.sampling import Logits, truncate
from playground.core.params import Params

_LONGEST_GUESSED_TAIL = 50_000


class Distribution(NamedTuple):
    """A whole distribution, as logprobs: the listed tokens, then all the others."""

    logprobs: Logits
    listed: int
    exact: bool


class Sampled(NamedTuple):
    shares: list[float | None]
    """The chance of drawing each listed token, then any other. None for what is cut off."""
    survivors: int


def estimate_distribution(listed: Sequence[float], floor: float) -> Distribution:
    """Share the unlisted mass among as few equal tokens as can hold it, each under `floor`."""
    mass = remaining_mass(listed)
    count = math.ceil(min(_LONGEST_GUESSED_TAIL, mass / max(math.exp(floor), 1e-300)))
    each = min(math.log(mass / count), floor) if count else floor
    return Distribution(np.array([*listed, *[each] * count], np.float32), len(listed), exact=False)


def exact_distribution(listed: Sequence[float], ids: Sequence[int], logits: Logits) -> Distribution:
    """Fill in the unlisted tokens from `logits`. The listed keep their recorded figures."""
    tail = np.delete(logits.astype(np.float64), list(ids))
    mass = remaining_mass(listed)
    if mass and len(tail) and np.isfinite(tail.max()):
        tail += math.log(mass) - np.logaddexp.reduce(tail)
    else:
        tail = tail[:0]
    # Just under, or rounding could put an unlisted token first.
    tail = np.minimum(tail, max(listed) - 1e-4)
    return Distribution(np.concatenate([listed, tail]).astype(np.float32), len(listed), exact=True)


def sample_shares(distribution: Distribution, params: Params) -> Sampled:
    ids, weights = truncate(distribution.logprobs, params)
    own = dict(
        zip(
            ids[ids < distribution.listed].tolist(),
            weights[ids < distribution.listed].tolist(),
            strict=True,
        )
    )
    others = weights[ids >= distribution.listed]
    rest = float(others.sum(dtype=np.float64)) if len(others) else None
    return Sampled([*map(own.get, range(distribution.listed)), rest], len(ids))
