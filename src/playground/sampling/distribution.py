"""Computes a token's logprob, rank, entropy and alternatives from a model's raw logits."""

from typing import NamedTuple

import numpy as np

from playground.sampling.sampler import Logits

_LOWEST = np.float32(-1e30)
_BLOCK = 256


class Measurement(NamedTuple):
    logprob: float
    rank: int
    entropy: float
    top: list[tuple[int, float]]
    """Token ids and logprobs, most likely first."""


def measure(logits: Logits, token: int, top_n: int) -> Measurement:
    # A masked logit is -inf, and 0 * -inf would turn the entropy into NaN.
    shifted = np.maximum(logits - logits.max(), _LOWEST)
    weights = np.exp(shifted)
    total = float(weights.sum(dtype=np.float64))
    log_total = float(np.log(total))
    entropy = max(0.0, log_total - float((weights * shifted).sum()) / total)

    # Ties go to the lower id, here as in `top`, so that the rank is the token's row there.
    own = shifted[token]
    rank = 1 + np.count_nonzero(shifted[:token] >= own) + np.count_nonzero(shifted[token:] > own)
    top = [(int(other), float(shifted[other]) - log_total) for other in likeliest(shifted, top_n)]
    return Measurement(float(own) - log_total, int(rank), entropy, top)


def likeliest(logits: Logits, count: int) -> list[int]:
    """Return the ids of the highest logits, in order, without any that is ruled out."""
    count = min(count, len(logits))
    # The top N of the blocks' maxima bound the top N of all, and are far quicker to find.
    maxima = logits[: len(logits) // _BLOCK * _BLOCK].reshape(-1, _BLOCK).max(axis=1)
    among = maxima if len(maxima) >= count else logits
    floor = max(np.partition(among, -count)[-count], _LOWEST / 2)
    head = np.flatnonzero(logits >= floor)
    return [int(token) for token in head[np.argsort(-logits[head], kind="stable")][:count]]
