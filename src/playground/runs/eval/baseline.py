"""Comparing a run with an earlier one, row by row."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from playground.runs.eval.variants import Variant


def earlier_scores(
    keys: NDArray[np.int64],
    old_keys: NDArray[np.int64],
    places: Sequence[int | None],
    old_scores: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Return what each row and variant scored before, or NaN. Rows are matched by their cells."""
    if np.array_equal(keys, old_keys):
        rows = np.arange(len(keys))
    else:
        order = np.argsort(old_keys, kind="stable")
        rows = order[np.minimum(np.searchsorted(old_keys[order], keys), len(order) - 1)]
    scores = np.full((len(keys), len(places), *old_scores.shape[2:]), np.nan)
    matched = old_keys[rows] == keys
    for at, old in enumerate(places):
        if old is not None:
            scores[matched, at] = old_scores[rows[matched], old]
    return scores


def sure_changes(now: NDArray[np.float64], before: NDArray[np.float64]) -> NDArray[np.int8]:
    """Return 1 for fixed, -1 for broke, or else 0, from two `row_ranges` of the same shape.

    A change counts only if no repeat that lacks a verdict could undo it.
    """
    fixed, broke = now[..., 0] > before[..., 1], now[..., 1] < before[..., 0]
    return np.asarray(fixed.astype(np.int8) - broke, np.int8)


def counterpart(at: int, variants: Sequence[Variant], earlier: Sequence[Variant]) -> int | None:
    """Return the earlier variant with the same name, or else settings, model or place."""
    own = variants[at]
    named = [place for place, other in enumerate(earlier) if other.name == own.name]
    alike = [place for place, other in enumerate(earlier) if other.model == own.model]
    same = [place for place in alike if _sent_by(earlier[place]) == _sent_by(own)]
    if fitting := [place for place in named if place in same] or named or same or alike:
        return at if at in fitting else fitting[0]
    return at if len(variants) == len(earlier) else None


def _sent_by(variant: Variant) -> tuple[object, ...]:
    return variant.system, variant.settings, variant.edits
