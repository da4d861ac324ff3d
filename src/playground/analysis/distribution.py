"""What a model's raw logits say about one token."""

from typing import NamedTuple

import numpy as np

from playground.analysis.sampling import Logits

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

    top_n = min(top_n, len(logits))
    # The top N of the blocks' maxima bound the top N of all, and are far quicker to find.
    maxima = shifted[: len(shifted) // _BLOCK * _BLOCK].reshape(-1, _BLOCK).max(axis=1)
    among = maxima if len(maxima) >= top_n else shifted
    floor = max(np.partition(among, -top_n)[-top_n], _LOWEST / 2)
    head = np.flatnonzero(shifted >= floor)
    order = head[np.argsort(-shifted[head], kind="stable")][:top_n]

    # Ties go to the lower id, here as in `top`, so that the rank is the token's row there.
    own = shifted[token]
    rank = 1 + np.count_nonzero(shifted[:token] >= own) + np.count_nonzero(shifted[token:] > own)
    top = [(int(other), float(shifted[other]) - log_total) for other in order]
    return Measurement(float(own) - log_total, int(rank), entropy, top)
