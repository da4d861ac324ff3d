"""The sampler: from a model's logits to the distribution that a token is drawn from.

The steps run in the order that transformers uses: bias, penalties, suppression, temperature,
top-k, top-p, min-p, typical-p.
"""

from collections import Counter
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from playground.core.params import Params

Logits: TypeAlias = NDArray[np.float32]
Ids: TypeAlias = NDArray[np.intp]

# Below this, dividing by the temperature overflows float32, and the outcome is greedy anyway.
_COLDEST = 1e-6


class Sampler:
    """Draws the tokens of one reply, and remembers them for the penalties."""

    def __init__(
        self,
        params: Params,
        prompt: Iterable[int] = (),
        suppressed: Iterable[int] = (),
        suppressed_first: Iterable[int] = (),
    ) -> None:
        """`suppressed` tokens are never drawn, and `suppressed_first` do not open the reply."""
        self._params = params
        self._random = np.random.default_rng(params.get("seed"))
        self._seen = set(prompt)
        self._replied: Counter[int] = Counter()
        self._suppressed_later = set(suppressed)
        self._suppressed = self._suppressed_later | set(suppressed_first)

    def sample(self, logits: Logits) -> int:
        ids, weights = self.candidates(logits)
        if len(ids) == 1:
            token = int(ids[0])
        else:
            # A race of exponentials. Noise belongs to token ids, not to places in a running sum,
            # so that rounding in the logits seldom changes what a seed gives.
            noise = self._random.standard_exponential(len(logits), dtype=np.float32)
            token = int(ids[np.argmax(weights / np.maximum(noise[ids], 1e-30))])
        self.accept(token)
        return token

    def accept(self, token: int) -> None:
        self._seen.add(token)
        self._replied[token] += 1
        self._suppressed = self._suppressed_later

    def suppresses_likeliest(self, logits: Logits) -> bool:
        return bool(self._suppressed) and int(logits.argmax()) in self._suppressed

    def candidates(self, logits: Logits) -> tuple[Ids, Logits]:
        """Return the tokens that could be drawn now, and their probabilities."""
        return truncate(self._penalise(logits), self._params)

    def _penalise(self, raw: Logits) -> Logits:
        params, logits = self._params, raw.copy()
        for token, bias in params.get("logit_bias", {}).items():
            logits[token] += bias
        if (penalty := params.get("repetition_penalty", 1)) != 1 and self._seen:
            seen = np.fromiter(self._seen, np.intp)
            logits[seen] *= np.where(logits[seen] < 0, penalty, 1 / penalty)
        presence, frequency = params.get("presence_penalty", 0), params.get("frequency_penalty", 0)
        if (presence or frequency) and self._replied:
            counts = np.fromiter(self._replied.values(), np.float32)
            logits[np.fromiter(self._replied, np.intp)] -= presence + frequency * counts
        if self._suppressed:
            logits[[token for token in self._suppressed if 0 <= token < len(logits)]] = -np.inf
        return logits


def truncate(logits: Logits, params: Params) -> tuple[Ids, Logits]:
    """Apply temperature and every cut-off. At least one token always survives."""
    temperature = params.get("temperature", 1)
    if temperature < _COLDEST:
        return np.array([np.argmax(logits)]), np.ones(1, np.float32)
    ids: Ids = np.arange(len(logits))
    weights: Logits = np.exp((logits - logits.max()) / np.float32(temperature))
    if 0 < (top_k := params.get("top_k", 0)) < len(ids):
        ids = np.flatnonzero(logits >= np.partition(logits, -top_k)[-top_k])
        weights = weights[ids]
    if (top_p := params.get("top_p", 1)) < 1:
        kept = _nucleus(weights, top_p)
        ids, weights = ids[kept], weights[kept]
    if (min_p := params.get("min_p", 0)) > 0:
        kept = np.flatnonzero(weights >= min_p * weights.max())
        ids, weights = ids[kept], weights[kept]
    if (typical_p := params.get("typical_p", 1)) < 1:
        kept = _typical(weights, typical_p)
        ids, weights = ids[kept], weights[kept]
    return ids, weights / weights.sum()


def _nucleus(weights: Logits, mass: float) -> Ids:
    total = weights.sum(dtype=np.float64)
    # Tokens below this floor hold less than 1 - mass between them, so they need no sorting.
    head = np.flatnonzero(weights >= np.float32((1 - mass) * total / len(weights)))
    order = head[np.argsort(-weights[head], kind="stable")]
    return order[: np.searchsorted(np.cumsum(weights[order], dtype=np.float64), mass * total) + 1]


def _typical(weights: Logits, mass: float) -> Ids:
    possible = np.flatnonzero(weights)
    probabilities = weights[possible] / weights.sum(dtype=np.float64)
    surprisals = -np.log(probabilities)
    distances = np.abs(surprisals - np.sum(probabilities * surprisals))
    order = np.argsort(distances)
    last = min(int(np.searchsorted(np.cumsum(probabilities[order]), mass)), len(order) - 1)
    kept: Ids = possible[distances <= distances[order[last]]]
    return kept
