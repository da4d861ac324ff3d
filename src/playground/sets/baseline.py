"""Comparing a run with an earlier one, row by row."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from playground.sets.variants import Variant


def earlier_scores(
    keys: NDArray[np.int64],
    variants: Sequence[Variant],
    old_keys: NDArray[np.int64],
    old_variants: Sequence[Variant],
    old_scores: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Return what each row and variant scored before, or NaN. Rows are matched by their cells."""
    if np.array_equal(keys, old_keys):
        rows = np.arange(len(keys))
    else:
        order = np.argsort(old_keys, kind="stable")
        rows = order[np.minimum(np.searchsorted(old_keys[order], keys), len(order) - 1)]
    scores = np.full((len(keys), len(variants)), np.nan)
    for at in range(len(variants)):
        if (old := _counterpart(at, variants, old_variants)) is not None:
            scores[:, at] = np.where(old_keys[rows] == keys, old_scores[rows, old], np.nan)
    return scores


def _counterpart(at: int, variants: Sequence[Variant], earlier: Sequence[Variant]) -> int | None:
    """Return the earlier variant of the same name, or else in the same place, or of its model."""
    own, in_place = variants[at], [at] if len(variants) == len(earlier) else []
    named = [place for place, other in enumerate(earlier) if other.name == own.name]
    alike = [place for place, other in enumerate(earlier) if other.model == own.model]
    return at if at in named else next(iter(named or in_place or alike), None)
