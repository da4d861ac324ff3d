"""KL divergence over a whole vocabulary, and the figures that sum a diff up."""

import codecs
import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from playground.core.diff import Compared, Diff
from playground.sampling.sampler import Logits

FLOATS, INTS = np.dtype("<f4"), np.dtype("<i4")
_LOWEST = np.float32(-1e30)
_RULED_OUT = 1e20


class Distribution(NamedTuple):
    logprobs: Logits
    probabilities: Logits

    @classmethod
    def of(cls, logits: Logits) -> "Distribution":
        logprobs = logits - logits.max()
        np.maximum(logprobs, _LOWEST, out=logprobs)  # or a masked logit would give 0 * inf
        weights = np.exp(logprobs)
        total = weights.sum()
        logprobs -= np.log(total)
        weights /= total
        return cls(logprobs, weights)

    def logprob(self, token: int) -> float:
        value = float(self.logprobs[token])
        return -math.inf if value < -_RULED_OUT else value


class KlFigures(NamedTuple):
    """In nats. A figure is None if it is infinite, or has too few tokens."""

    mean: float | None
    error: float | None
    """The standard error of the mean."""
    median: float | None
    p99: float | None
    max: float | None


def kl_divergence(reference: Distribution, model: Distribution) -> float:
    """Return KL(reference ‖ model). The model may have further tokens, after the reference's."""
    gaps = reference.logprobs - model.logprobs[: len(reference.logprobs)]
    if gaps.max() > _RULED_OUT and reference.probabilities[gaps > _RULED_OUT].any():
        return math.inf
    gaps *= reference.probabilities
    return max(0.0, float(gaps.sum()))


def floats(data: bytearray) -> NDArray[np.float32]:
    return np.frombuffer(bytes(data), FLOATS)  # a copy, since a view would stop it growing


def token_spans(diff: Diff) -> NDArray[np.int32]:
    return np.frombuffer(diff.spans, INTS).reshape(-1, 3)


def compared_places(model: Compared) -> NDArray[np.intp]:
    """Return the places of the tokens at which a model has a divergence."""
    return np.flatnonzero(~np.isnan(floats(model.kl)))


def kl_figures(model: Compared) -> KlFigures:
    kl = floats(model.kl)[compared_places(model)].astype(np.float64)
    if not len(kl):
        return KlFigures(None, None, None, None, None)
    with np.errstate(invalid="ignore"):
        error = kl.std(ddof=1) / math.sqrt(len(kl)) if len(kl) > 1 else math.nan
        return KlFigures(*map(finite, (kl.mean(), error, *np.percentile(kl, [50, 99]), kl.max())))


def same_top(model: Compared) -> float | None:
    count = len(compared_places(model))
    return model.same_top.count(1) / count if count else None


def perplexity(logprobs: NDArray[np.float32]) -> float | None:
    logprobs = logprobs[~np.isnan(logprobs)]
    surprisal = -logprobs.mean(dtype=np.float64) if len(logprobs) else math.inf
    return math.exp(surprisal) if surprisal < 700 else None


def worst_first(model: Compared) -> NDArray[np.intp]:
    places = compared_places(model)
    return places[np.argsort(-floats(model.kl)[places], kind="stable")]


def finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def character_spans(pieces: Sequence[bytes]) -> tuple[str, NDArray[np.int32]]:
    """Return the text that tokens spell, and each one's span. Parts of a character share it."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def spans() -> Iterable[tuple[int, int]]:
        at = 0
        for piece in pieces:
            start, at = at, at + len(decoder.decode(piece))
            yield start, at + bool(decoder.getstate()[0])

    found = np.fromiter(chain.from_iterable(spans()), INTS).reshape(-1, 2)
    return b"".join(pieces).decode(errors="replace"), found
