"""The sampler, which turns a model's logits into the distribution that a token is drawn from.

It runs `LOGIT_STAGES`, then the temperature, then `CUTOFF_STAGES`, and last `MIXING_STAGES`. The
stages that transformers also has are in its order, and the others are where llama.cpp has them. At
any stage, a token that cannot be drawn has a logit of -inf.

To add a sampling parameter, write its function here and list it in one of those three tables. The
local models take their defaults from the tables, and the lens runs the same stages.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from playground.core.errors import ErrorKind, ModelError
from playground.core.params import Params
from playground.sampling import dry
from playground.sampling.bias import BAN

Logits: TypeAlias = NDArray[np.float32]
Ids: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Function = TypeVar("Function")

_NEAR_ZERO = 2**-14
# Below this, dividing by the temperature overflows float32, and the outcome is greedy anyway.
_COLDEST = 1e-6


class Needs(Enum):
    """What a stage needs that a server's top logprobs cannot give. The lens says what it lacks."""

    LOGITS = auto()
    """The raw logits of the whole vocabulary. Without them, the lens skips the stage."""
    PROMPT = auto()
    """The prompt's tokens. Without them, the lens applies the stage to the reply alone."""


@dataclass(frozen=True)
class Stage(Generic[Function]):
    apply: Function
    defaults: Mapping[str, float]
    """Its parameters, with the values that they have when unset. The first one names the stage."""
    is_on: Callable[[Params], bool] = lambda _: True
    """Whether it has any effect with these parameters, which include the defaults."""
    needs: Needs | None = None


class Candidates(NamedTuple):
    """The tokens that could be drawn, and their probabilities."""

    ids: Ids
    shares: Logits


class Sampler:
    """Draws the tokens of one reply, and keeps the history that the stages read."""

    def __init__(
        self,
        params: Params,
        prompt: Sequence[int] = (),
        suppressed: Iterable[int] = (),
        suppressed_first: Iterable[int] = (),
        piece: Callable[[int], bytes] = lambda _: b"",
    ) -> None:
        """`suppressed` tokens are never drawn, and `suppressed_first` do not open the reply.

        `piece` gives a token's bytes, in which DRY looks for its sequence breakers.
        """
        self.params = cast(Params, {**DEFAULTS, **params})
        self.piece = piece
        self.tokens = list(prompt)
        """The prompt, followed by the reply so far."""
        self.seen = set(prompt)
        self.replied: Counter[int] = Counter()
        self.allowed: Mask | None = None
        """The tokens that a schema or a tool choice allows next, or None for all."""
        self.state: dict[str, Any] = {}
        """What a stage keeps from one token to the next, under a key of its own."""
        self._suppressed_later = set(suppressed)
        self.suppressed = self._suppressed_later | set(suppressed_first)
        self._random = np.random.default_rng(params.get("seed"))
        (self._finer,) = self._random.spawn(1)

    def sample(self, logits: Logits, allowed: Mask | None = None) -> int:
        ids, weights = self.candidates(logits, allowed)
        if len(ids) == 0:
            raise ModelError(
                ErrorKind.INVALID_REQUEST,
                "Every token that may come next is banned or suppressed.",
                "Lift a ban, or loosen the schema if there is one.",
            )
        if len(ids) == 1:
            token = int(ids[0])
        else:
            # A race of exponentials. Noise belongs to token ids, not to places in a running sum,
            # so that rounding in the logits seldom changes what a seed gives.
            token = int(ids[np.argmax(weights / self._noise(len(logits))[ids])])
        self.accept(token)
        return token

    def _noise(self, count: int) -> NDArray[np.float32]:
        """Return exponential draws, of which even the smallest have their true distribution.

        NumPy's float32 draws have 23 bits, so one in 2**23 is zero, and its token would win however
        unlikely it was. Those near zero are drawn again, where the density is all but flat.
        """
        noise = self._random.standard_exponential(count, dtype=np.float32)
        coarse = np.flatnonzero(noise < _NEAR_ZERO)
        noise[coarse] = _NEAR_ZERO * (1 - self._finer.random(len(coarse)))
        return noise

    def accept(self, *tokens: int) -> None:
        """Add tokens to the reply's history."""
        self.tokens += tokens
        self.seen.update(tokens)
        self.replied.update(tokens)
        if tokens:
            self.suppressed = self._suppressed_later

    def suppresses_likeliest(self, logits: Logits) -> bool:
        return bool(self.suppressed) and int(logits.argmax()) in self.suppressed

    def candidates(self, logits: Logits, allowed: Mask | None = None) -> Candidates:
        """Run every stage. The result is empty only if all tokens are banned or ruled out."""
        logits, self.allowed = logits.copy(), allowed
        for adjust in _active(LOGIT_STAGES, self.params):
            adjust(logits, self)
        if allowed is not None:  # a schema often allows few tokens, which are quicker to sort
            logits = logits[allowed]
        if logits.max(initial=-np.inf) == -np.inf:
            return Candidates(np.empty(0, np.intp), np.empty(0, np.float32))
        found = _at_temperature(logits, self.params)
        for mix in _active(MIXING_STAGES, self.params):
            found = mix(found, logits, self.params)
        return found if allowed is None else found._replace(ids=np.flatnonzero(allowed)[found.ids])


def _active(stages: Sequence[Stage[Function]], params: Params) -> list[Function]:
    return [stage.apply for stage in stages if stage.is_on(params)]


def _at_temperature(logits: Logits, params: Params) -> Candidates:
    """Apply the temperature and every cutoff. At least one token always survives."""
    if params["temperature"] < _COLDEST:
        return Candidates(np.array([np.argmax(logits)]), np.ones(1, np.float32))
    ids: Ids = np.arange(len(logits))
    weights: Logits = np.exp((logits - logits.max()) / np.float32(params["temperature"]))
    has_bans = logits.min() == -np.inf
    for cutoff in _active(CUTOFF_STAGES, params):
        kept = cutoff(logits, weights, params)
        ids, logits, weights = ids[kept], logits[kept], weights[kept]
    shares: Logits = weights / weights.sum()
    if has_bans:
        possible = logits > -np.inf
        return Candidates(ids[possible], shares[possible])
    return Candidates(ids, shares)


def _logit_bias(logits: Logits, sampler: Sampler) -> None:
    for token, bias in sampler.params.get("logit_bias", {}).items():
        logits[token] += bias if bias > BAN else -np.inf


def _repetition_penalty(logits: Logits, sampler: Sampler) -> None:
    penalty, seen = sampler.params["repetition_penalty"], np.fromiter(sampler.seen, np.intp)
    seen = seen[seen < len(logits)]  # a prompt can hold ids that the model never writes
    logits[seen] *= np.where(logits[seen] < 0, penalty, 1 / penalty)


def _presence_and_frequency(logits: Logits, sampler: Sampler) -> None:
    presence, frequency = sampler.params["presence_penalty"], sampler.params["frequency_penalty"]
    counts = np.fromiter(sampler.replied.values(), np.float32)
    replied = np.fromiter(sampler.replied, np.intp)
    known = replied < len(logits)
    logits[replied[known]] -= presence + frequency * counts[known]


def _dry(logits: Logits, sampler: Sampler) -> None:
    if "dry" not in sampler.state:
        sampler.state["dry"] = dry.RepeatPenalty(sampler.params, sampler.piece)
    penalty = sampler.state["dry"]
    penalty.extend(sampler.tokens[len(penalty.history) :])
    penalty.apply(logits)


def _mask(logits: Logits, sampler: Sampler) -> None:
    """Rule out the tokens that the model's generation config suppresses or a schema forbids."""
    if sampler.suppressed:
        logits[[token for token in sampler.suppressed if 0 <= token < len(logits)]] = -np.inf
    if sampler.allowed is not None:
        np.putmask(logits, ~sampler.allowed, -np.inf)


def _top_n_sigma(logits: Logits, sampler: Sampler) -> None:
    if len(finite := logits[np.isfinite(logits)]):
        floor = logits.max() - sampler.params["top_n_sigma"] * finite.std(dtype=np.float64)
        np.putmask(logits, logits < floor, -np.inf)


def _top_k(logits: Logits, weights: Logits, params: Params) -> Ids:
    count = min(params["top_k"], len(logits))
    return np.flatnonzero(logits >= np.partition(logits, -count)[-count])


def _top_p(logits: Logits, weights: Logits, params: Params) -> Ids:
    mass, total = params["top_p"], weights.sum(dtype=np.float64)
    # Tokens below this floor hold less than 1 - mass between them, so they need no sorting.
    head = np.flatnonzero(weights >= np.float32((1 - mass) * total / len(weights)))
    order = head[np.argsort(-weights[head], kind="stable")]
    return order[: np.searchsorted(np.cumsum(weights[order], dtype=np.float64), mass * total) + 1]


def _min_p(logits: Logits, weights: Logits, params: Params) -> Ids:
    return np.flatnonzero(weights >= params["min_p"] * weights.max())


def _typical_p(logits: Logits, weights: Logits, params: Params) -> Ids:
    mass, possible = params["typical_p"], np.flatnonzero(weights)
    probabilities = weights[possible] / weights.sum(dtype=np.float64)
    surprisals = -np.log(probabilities)
    distances = np.abs(surprisals - np.sum(probabilities * surprisals))
    order = np.argsort(distances)
    last = min(int(np.searchsorted(np.cumsum(probabilities[order]), mass)), len(order) - 1)
    kept: Ids = possible[distances <= distances[order[last]]]
    return kept


def _xtc(found: Candidates, logits: Logits, params: Params) -> Candidates:
    """With some probability, drop all but the least likely of the tokens above a threshold."""
    chance, temperature = params["xtc_probability"], params["temperature"]
    # As in llama.cpp, XTC has tokens to choose from even when the draw after it is greedy.
    is_greedy = temperature < _COLDEST
    offered = (_at_temperature(logits, {**params, "temperature": 1}) if is_greedy else found).ids
    # The threshold applies to probabilities from before the temperature, also as in llama.cpp.
    weights = np.exp(logits[offered] - logits[offered].max())
    top = np.flatnonzero(weights >= params["xtc_threshold"] * weights.sum(dtype=np.float64))
    if len(top) < 2:
        return found
    rest = np.delete(offered, top[np.argsort(-logits[offered[top]], kind="stable")[:-1]])
    others = _at_temperature(logits[rest], cast(Params, {**DEFAULTS, "temperature": temperature}))
    # One draw from this mixture is the same as tossing XTC's coin, and then drawing.
    mixed, possible = np.zeros(len(logits), np.float32), np.zeros(len(logits), bool)
    mixed[found.ids], possible[found.ids] = (1 - chance) * found.shares, chance < 1
    mixed[rest[others.ids]] += chance * others.shares
    possible[rest[others.ids]] = True
    return Candidates(np.flatnonzero(possible), mixed[possible])


LOGIT_STAGES: Sequence[Stage[Callable[[Logits, Sampler], None]]] = (
    Stage(_logit_bias, {}),
    Stage(
        _repetition_penalty,
        {"repetition_penalty": 1},
        lambda p: p["repetition_penalty"] != 1,
        Needs.LOGITS,
    ),
    Stage(
        _presence_and_frequency,
        {"presence_penalty": 0, "frequency_penalty": 0},
        lambda p: bool(p["presence_penalty"] or p["frequency_penalty"]),
    ),
    Stage(_dry, dry.DEFAULTS, lambda p: p["dry_multiplier"] > 0, Needs.PROMPT),
    Stage(_mask, {}),
    Stage(_top_n_sigma, {"top_n_sigma": 0}, lambda p: p["top_n_sigma"] > 0, Needs.LOGITS),
)
"""Each changes the logits in place."""

CUTOFF_STAGES: Sequence[Stage[Callable[[Logits, Logits, Params], Ids]]] = (
    Stage(_top_k, {"top_k": 0}, lambda p: p["top_k"] > 0),
    Stage(_top_p, {"top_p": 1}, lambda p: p["top_p"] < 1),
    Stage(_min_p, {"min_p": 0}, lambda p: p["min_p"] > 0),
    Stage(_typical_p, {"typical_p": 1}, lambda p: p["typical_p"] < 1),
)
"""Each gets the remaining tokens' logits and unnormalised probabilities, and says which to keep."""

MIXING_STAGES: Sequence[Stage[Callable[[Candidates, Logits, Params], Candidates]]] = (
    Stage(
        _xtc,
        {"xtc_probability": 0, "xtc_threshold": 0.1},  # llama.cpp's default threshold
        lambda p: p["xtc_probability"] > 0 and p["xtc_threshold"] <= 0.5,
    ),
)
"""Each gets the distribution that the cutoffs left, and returns another."""

STAGES: Sequence[Stage[Any]] = (*LOGIT_STAGES, *CUTOFF_STAGES, *MIXING_STAGES)
DEFAULTS: Mapping[str, float] = {"temperature": 1} | {
    name: value for stage in STAGES for name, value in stage.defaults.items()
}
