"""Comparing blocks of logits with the reference's, and keeping only what a diff shows."""

import heapq
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from playground.core.diff import Candidate, Compared, LogitBlock
from playground.runs.diff.kl import FLOATS, Distribution, finite, kl_divergence
from playground.sampling.distribution import likeliest

MOST_DETAILED = 1000
_CANDIDATES = 5


class Measured(NamedTuple):
    """What one block adds to a model's figures."""

    logprobs: list[float]
    kl: list[float]
    same_top: list[bool]
    candidates: dict[int, list[Candidate]]


class Contrast:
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
    reference: LogitBlock, blocks: dict[Contrast, LogitBlock], tokens: Sequence[int]
) -> tuple[list[float], dict[Contrast, Measured]]:
    """Return the reference's logprobs of `tokens`, and each model's figures for them."""
    logits, *others = (
        np.frombuffer(block.data, np.float32).reshape(-1, block.width)
        for block in (reference, *blocks.values())
    )
    logprobs, measured = [], {contrast: Measured([], [], [], {}) for contrast in blocks}
    for row, token in enumerate(tokens):  # a row at a time, which stays in the processor's cache
        expected = Distribution.of(logits[row])
        logprobs.append(expected.logprob(token))
        for contrast, own in zip(blocks, others, strict=True):
            contrast.measure(measured[contrast], expected, Distribution.of(own[row]), token)
    return logprobs, measured
