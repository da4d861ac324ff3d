"""The statistics of an eval: confidence intervals, paired tests and calibration."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SIGNIFICANCE = 0.05
_Z = NormalDist().inv_cdf(1 - SIGNIFICANCE / 2)
_BINS = 10


class Interval(NamedTuple):
    low: float
    high: float


class Bin(NamedTuple):
    """The answers that were given with about the same confidence."""

    low: float
    high: float
    answers: int
    confidence: float
    accuracy: float


class Calibration(NamedTuple):
    bins: list[Bin]
    error: float
    """The gap between confidence and accuracy, averaged over the bins by their sizes."""


def wilson_interval(share: float, count: int) -> Interval:
    """Return the 95% Wilson interval of a proportion of `count` rows.

    A row may be partly right. That lowers the variance, so the interval errs on the wide side.
    """
    spread = _Z**2 / count
    centre = (share + spread / 2) / (1 + spread)
    half = _Z * math.sqrt((share * (1 - share) + spread / 4) / count) / (1 + spread)
    return Interval(0.0 if share == 0 else centre - half, 1.0 if share == 1 else centre + half)


def sign_test(wins: int, losses: int) -> float:
    """Return the sign test's exact two-sided p-value. On pass and fail, this is McNemar's test."""
    count, fewer = wins + losses, min(wins, losses)
    log_ways = math.lgamma(count + 1) - math.lgamma(fewer + 1) - math.lgamma(count - fewer + 1)
    below = np.arange(fewer, 0, -1)
    tail = 1 + np.cumprod(below / (count - below + 1)).sum()  # each term as a ratio to the last
    return min(1.0, 2 * math.exp(log_ways - count * math.log(2)) * float(tail))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values for multiple comparisons, by Holm's method."""
    adjusted, floor = [1.0] * len(p_values), 0.0
    for rank, at in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[at] = floor = max(floor, min(1.0, p_values[at] * (len(p_values) - rank)))
    return adjusted


def calibration(confidences: NDArray[np.float32], correct: NDArray[np.bool_]) -> Calibration:
    places = np.minimum((confidences * _BINS).astype(int), _BINS - 1)
    bins = [
        Bin(
            at / _BINS,
            (at + 1) / _BINS,
            int(inside.sum()),
            float(confidences[inside].mean(dtype=np.float64)),
            float(correct[inside].mean()),
        )
        for at in range(_BINS)
        if (inside := places == at).any()
    ]
    gaps = sum(each.answers * abs(each.confidence - each.accuracy) for each in bins)
    return Calibration(bins, gaps / len(confidences))
