"""Tells weights that were only rounded from weights that were changed, with no threshold.

A quantiser gives each weight in a small block the nearest of a few levels, so it keeps their
order. Training does not: even a change far smaller than the rounding swaps some neighbours.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from playground.core.inspection import Floats, TensorSample, Weights

_BLOCK = 16  # the smallest that has a scale of its own, in any of llama.cpp's types
_BFLOAT16_STEP = 2**-7
_RELATED = 0.5
# The usual relative error is 2 × 2^-bits, and a block with an outlier has up to twice that.
_MOST_ERROR = 5
_LAYER = re.compile(r"\.\d+\.")


class Match(Enum):
    IDENTICAL = auto()
    ROUNDED = auto()
    CHANGED = auto()
    UNRELATED = auto()
    """It may be damaged, or only laid out in another way."""
    NOT_INTERLEAVED = auto()


class TensorMatch(NamedTuple):
    name: str
    match: Match
    error: float
    """The size of the difference, as a share of the reference's."""

    @property
    def kind(self) -> str:
        """Its name without the number of its layer."""
        return _LAYER.split(self.name)[-1].removesuffix(".weight")


class WeightComparison(NamedTuple):
    tensors: list[TensorMatch]
    bits: float
    """The bits for each weight in the coarsest tensor."""

    def having(self, *matches: Match) -> list[TensorMatch]:
        return [each for each in self.tensors if each.match in matches]

    @property
    def is_identical(self) -> bool:
        return all(each.match is Match.IDENTICAL for each in self.tensors)

    @property
    def damaged(self) -> list[TensorMatch]:
        """The unrelated tensors whose like in other layers match, so that no layout explains it."""
        kinds = defaultdict(set)
        for each in self.tensors:
            kinds[each.kind].add(each.match)
        sound = {kind for kind, seen in kinds.items() if seen & {Match.IDENTICAL, Match.ROUNDED}}
        return [each for each in self.having(Match.UNRELATED) if each.kind in sound]


def compare_weights(reference: Weights, model: Weights) -> WeightComparison | None:
    """Compare the tensors that both have, or return None if those are not most of them."""
    pairs = [*_pairs(reference, model)]
    if 2 * len(pairs) < min(len(reference.tensors), len(model.tensors)):
        return None
    tensors = [TensorMatch(name, *_compare(old, new)) for name, old, new in pairs]
    return WeightComparison(tensors, min(min(old.bits, new.bits) for _, old, new in pairs))


def _pairs(reference: Weights, model: Weights) -> Iterator[tuple[str, TensorSample, TensorSample]]:
    def renamed(name: str, aliases: dict[str, str]) -> str:
        layer, _, ending = name.rpartition(".")
        layer = aliases.get(layer) or aliases.get(layer.removeprefix("base_model.model."), layer)
        return f"{layer}.{ending}"

    aliases = {**reference.aliases, **model.aliases}
    own = {renamed(name, aliases): (name, each) for name, each in model.tensors.items()}
    for name, old in reference.tensors.items():
        own_name, new = own.get(renamed(name, aliases), ("", None))
        if new and 0 in old.rows and 0 in new.rows and len(old.rows[0]) == len(new.rows[0]):
            yield own_name, old, new


def _compare(reference: TensorSample, model: TensorSample) -> tuple[Match, float]:
    rows = sorted(reference.rows.keys() & model.rows.keys())
    bits = min(reference.bits, model.bits)
    if reference.is_interleaved != model.is_interleaved and 1 in rows:
        rows.remove(1)
        if _correlation(reference.rows[1], model.rows[1]) > 1 - _MOST_ERROR * 2**-bits / 2 - 1e-4:
            return Match.NOT_INTERLEAVED, 0
    old, new = (np.stack([each.rows[row] for row in rows]) for each in (reference, model))
    if len(reference.rows) == len(model.rows) == 1 and abs(float((new - old).mean())) > _RELATED:
        new = new - np.sign((new - old).mean())  # Gemma's norms are stored with 1 added
    if np.array_equal(old, new):
        return Match.IDENTICAL, 0
    error = float(np.linalg.norm(new - old) / max(float(np.linalg.norm(old)), 1e-30))
    if not _correlation(old, new) > _RELATED:
        return Match.UNRELATED, error
    if not error <= max(_MOST_ERROR * 2**-bits, _BFLOAT16_STEP):
        is_rescaled = _correlation(old, new) > 1 - _MOST_ERROR * 2**-bits and not _swaps(old, new)
        return Match.UNRELATED if is_rescaled else Match.CHANGED, error
    keeps_order = reference.keeps_order and model.keeps_order
    return Match.CHANGED if keeps_order and _swaps(old, new) else Match.ROUNDED, error


def _correlation(one: Floats, other: Floats) -> float:
    scale = float(np.linalg.norm(one)) * float(np.linalg.norm(other))
    return float((one * other).sum()) / scale if scale else 0


def _swaps(old: Floats, new: Floats) -> bool:
    """Return whether two weights of one block have changed places in their order."""
    width = old.shape[1] - old.shape[1] % _BLOCK
    old, new = (each[:, :width].reshape(-1, _BLOCK, 1) for each in (old, new))
    # Merging an adapter in bfloat16 rounds twice, which can swap weights that are all but equal.
    rose = old - old.mT > _BFLOAT16_STEP * np.abs(old).max(axis=1, keepdims=True)
    return bool((rose & (new < new.mT)).any())
