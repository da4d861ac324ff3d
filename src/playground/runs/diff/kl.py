"""KL divergence over a whole vocabulary: measuring it in blocks of logits, and summing it up."""

import codecs
import heapq
import math
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from playground.core.diff import Candidate, Compared, Diff, Figures, LogitBlock
from playground.sampling.distribution import likeliest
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


def figures_of(diff: Diff, model: Compared) -> Figures:
    if model.figures:
        return model.figures
    places, own = compared_places(model), perplexity(floats(model.logprobs))
    if not (count := len(places)):
        return Figures(perplexity=own)
    kl = floats(model.kl)[places].astype(np.float64)
    with np.errstate(invalid="ignore"):
        error = kl.std(ddof=1) / math.sqrt(count) if count > 1 else math.nan
        median, p99 = np.percentile(kl, [50, 99])
        divergences = [*map(finite, (kl.mean(), error, median, p99, kl.max()))]
    reference = perplexity(floats(diff.reference.logprobs)[places])
    return Figures._make([count, *divergences, model.same_top.count(1) / count, own, reference])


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


MOST_DETAILED = 1000
_CANDIDATES = 5


class Measured(NamedTuple):
    """What one block adds to a model's figures."""

    logprobs: list[float]
    kl: list[float]
    same_top: list[bool]
    candidates: dict[int, list[Candidate]]


class RunningComparison:
    """One model's running comparison. Only its worst tokens keep their candidates."""

    def __init__(
        self, compared: Compared, spell: Callable[[int], str], comparable: NDArray[np.bool_]
    ) -> None:
        """`comparable` says at which of the reference's tokens the model predicts one too."""
        self.compared = compared
        self._comparable = comparable
        self._spell = spell
        self._worst: list[tuple[float, int]] = []

    def measure(
        self, measured: Measured, reference: Distribution, own: Distribution, token: int
    ) -> None:
        """Add one token to a block's figures. It changes nothing else, so a thread may do it."""
        if not self._comparable[len(self.compared.same_top) + len(measured.kl)]:
            measured.logprobs.append(math.nan)
            measured.kl.append(math.nan)
            measured.same_top.append(False)
            return
        if len(own.logprobs) < len(reference.logprobs):
            reference = Distribution.of(reference.logprobs[: len(own.logprobs)])
        kl = kl_divergence(reference, own)
        if len(self._worst) < MOST_DETAILED or kl > self._worst[0][0]:
            measured.candidates[len(measured.kl)] = self._candidates(reference, own, token)
        measured.logprobs.append(own.logprob(token))
        measured.kl.append(kl)
        measured.same_top.append(bool(reference.logprobs.argmax() == own.logprobs.argmax()))

    def keep(self, measured: Measured) -> None:
        compared, start = self.compared, len(self.compared.same_top)
        compared.logprobs += np.array(measured.logprobs, FLOATS).tobytes()
        compared.kl += np.array(measured.kl, FLOATS).tobytes()
        compared.same_top += bytes(measured.same_top)
        for at, candidates in measured.candidates.items():
            compared.candidates[start + at] = candidates
            heapq.heappush(self._worst, (measured.kl[at], start + at))
            if len(self._worst) > MOST_DETAILED:
                del compared.candidates[heapq.heappop(self._worst)[1]]

    def _candidates(
        self, reference: Distribution, own: Distribution, token: int
    ) -> list[Candidate]:
        size = len(reference.logprobs)
        tops = (likeliest(each.logprobs[:size], _CANDIDATES) for each in (reference, own))
        ids = {token}.union(*tops)
        return [
            Candidate(
                self._spell(i), finite(reference.logprob(i)), finite(own.logprob(i)), i == token
            )
            for i in sorted(ids, key=lambda i: -max(reference.logprobs[i], own.logprobs[i]))
        ]


def measure_blocks(
    reference: LogitBlock, blocks: dict[RunningComparison, LogitBlock], tokens: Sequence[int]
) -> tuple[list[float], dict[RunningComparison, Measured]]:
    """Return the reference's logprobs of `tokens`, and each model's figures for them."""
    logits, *others = (
        np.frombuffer(block.data, np.float32).reshape(-1, block.width)
        for block in (reference, *blocks.values())
    )
    logprobs, measured = [], {model: Measured([], [], [], {}) for model in blocks}
    for row, token in enumerate(tokens):  # a row at a time, which stays in the processor's cache
        expected = Distribution.of(logits[row])
        logprobs.append(expected.logprob(token))
        for model, own in zip(blocks, others, strict=True):
            model.measure(measured[model], expected, Distribution.of(own[row]), token)
    return logprobs, measured
