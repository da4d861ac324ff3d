"""The sampler: from a model's logits to the distribution that a token is drawn from.

The steps are a schema's mask, bias, penalties, DRY, suppression, top-n-sigma, temperature, top-k,
top-p, min-p, typical-p and XTC. Those that transformers has are in its order, and the others where
llama.cpp has them. A logit may be -inf at any step, for a token that cannot be drawn.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from playground.core.errors import ErrorKind, ModelError
from playground.core.params import Params
from playground.sampling.bias import BAN
from playground.sampling.dry import RepeatPenalty

Logits: TypeAlias = NDArray[np.float32]
Ids: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]

# Below this, dividing by the temperature overflows float32, and the outcome is greedy anyway.
_COLDEST = 1e-6
XTC_THRESHOLD = 0.1  # llama.cpp's default


class Sampler:
    """Draws the tokens of one reply, and remembers them for the penalties."""

    def __init__(
        self,
        params: Params,
        prompt: Sequence[int] = (),
        suppressed: Iterable[int] = (),
        suppressed_first: Iterable[int] = (),
        piece: Callable[[int], bytes] = lambda _: b"",
    ) -> None:
        """`suppressed` tokens are never drawn, and `suppressed_first` do not open the reply.

        `piece` gives a token's bytes, in which DRY looks for its breakers.
        """
        self._params = params
        self._random = np.random.default_rng(params.get("seed"))
        self._seen = set(prompt)
        self._replied: Counter[int] = Counter()
        self._suppressed_later = set(suppressed)
        self._suppressed = self._suppressed_later | set(suppressed_first)
        self._dry = RepeatPenalty(params, piece) if params.get("dry_multiplier", 0) > 0 else None
        if self._dry:
            self._dry.extend(prompt)

    def sample(self, logits: Logits, allowed: Mask | None = None) -> int:
        ids, weights = self.candidates(logits, allowed)
        if len(ids) == 0:
            raise ModelError(
                ErrorKind.INVALID_REQUEST,
                "Every token that may come next is banned or suppressed. Lift a ban, or loosen "
                "the schema if there is one.",
            )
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
        self.accept_all([token])

    def accept_all(self, tokens: Sequence[int]) -> None:
        """Remember tokens as the reply's next ones."""
        self._seen.update(tokens)
        self._replied.update(tokens)
        if self._dry:
            self._dry.extend(tokens)
        if tokens:
            self._suppressed = self._suppressed_later

    def suppresses_likeliest(self, logits: Logits) -> bool:
        return bool(self._suppressed) and int(logits.argmax()) in self._suppressed

    def candidates(self, logits: Logits, allowed: Mask | None = None) -> tuple[Ids, Logits]:
        """Return the tokens that could be drawn now, and their probabilities."""
        logits, among = self._penalise(logits), None
        if allowed is not None:
            among = np.flatnonzero(allowed)
            logits = logits[among]
        if logits.max(initial=-np.inf) == -np.inf:
            return np.empty(0, np.intp), np.empty(0, np.float32)
        ids, shares = truncate(logits, self._params)
        return ids if among is None else among[ids], shares

    def _penalise(self, raw: Logits) -> Logits:
        params, logits = self._params, raw.copy()
        for token, bias in params.get("logit_bias", {}).items():
            logits[token] += bias if bias > BAN else -np.inf
        if (penalty := params.get("repetition_penalty", 1)) != 1 and self._seen:
            seen = np.fromiter(self._seen, np.intp)
            seen = seen[seen < len(logits)]  # a prompt can hold ids that are never written
            logits[seen] *= np.where(logits[seen] < 0, penalty, 1 / penalty)
        presence, frequency = params.get("presence_penalty", 0), params.get("frequency_penalty", 0)
        if (presence or frequency) and self._replied:
            counts = np.fromiter(self._replied.values(), np.float32)
            replied = np.fromiter(self._replied, np.intp)
            known = replied < len(logits)
            logits[replied[known]] -= presence + frequency * counts[known]
        if self._dry:
            self._dry.apply(logits)
        if self._suppressed:
            logits[[token for token in self._suppressed if 0 <= token < len(logits)]] = -np.inf
        return logits


def truncate(logits: Logits, params: Params) -> tuple[Ids, Logits]:
    """Apply temperature and every cut-off. At least one token always survives."""
    if (sigmas := params.get("top_n_sigma", 0)) > 0:
        spread = logits[np.isfinite(logits)].std(dtype=np.float64)
        logits = np.where(logits >= logits.max() - sigmas * spread, logits, -np.inf)
    temperature = params.get("temperature", 1)
    if temperature < _COLDEST:
        ids, shares = np.array([np.argmax(logits)]), np.ones(1, np.float32)
    else:
        ids, shares = _cut(logits, temperature, params)
    chance, threshold = params.get("xtc_probability", 0), params.get("xtc_threshold", XTC_THRESHOLD)
    if chance <= 0 or threshold > 0.5:
        return ids, shares
    # As in llama.cpp, XTC has tokens to choose from even when the draw after it is greedy.
    offered = _cut(logits, 1, params)[0] if temperature < _COLDEST else ids
    rest = _without_top_choices(logits, offered, threshold)
    if rest is None:
        return ids, shares
    rest_ids, rest_shares = truncate(logits[rest], {"temperature": temperature})
    # One draw from this mixture is the same as tossing XTC's coin, and then drawing.
    mixed, possible = np.zeros(len(logits), np.float32), np.zeros(len(logits), bool)
    mixed[ids], possible[ids] = (1 - chance) * shares, chance < 1
    mixed[rest[rest_ids]] += chance * rest_shares
    possible[rest[rest_ids]] = True
    return np.flatnonzero(possible), mixed[possible]


def _cut(logits: Logits, temperature: float, params: Params) -> tuple[Ids, Logits]:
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
    shares: Logits = weights / weights.sum()
    if logits.min() == -np.inf:
        possible = logits[ids] > -np.inf
        return ids[possible], shares[possible]
    return ids, shares


def _without_top_choices(logits: Logits, ids: Ids, threshold: float) -> Ids | None:
    """Drop all but the least likely of the tokens that reach `threshold`, if there are several.

    Their probabilities are shares of `ids` from before the temperature, as in llama.cpp.
    """
    weights = np.exp(logits[ids] - logits[ids].max())
    top = np.flatnonzero(weights >= threshold * weights.sum(dtype=np.float64))
    if len(top) < 2:
        return None
    return np.delete(ids, top[np.argsort(-logits[ids[top]], kind="stable")[:-1]])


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
