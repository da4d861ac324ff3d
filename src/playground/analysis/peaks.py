"""A reply's surprisal in a fixed number of cells, at a cost that does not grow with the reply."""

import math
from typing import NamedTuple

from playground.core.token_list import TokenList


class Peak(NamedTuple):
    bits: float
    """The highest surprisal in the cell, or -1 if none of its tokens has a probability."""
    token: int


class Peaks:
    """Each cell holds the most surprising of `span` tokens. When they run out, pairs merge."""

    def __init__(self, tokens: TokenList, most: int) -> None:
        self.tokens = tokens
        self.most = most
        self.span = 1
        self.cells: list[Peak] = []
        self._read = 0

    def catch_up(self) -> None:
        for index in range(self._read, len(self.tokens)):
            if index // self.span >= max(1, self.most):
                pairs = range(0, len(self.cells), 2)
                self.cells, self.span = (
                    [max(self.cells[at : at + 2]) for at in pairs],
                    2 * self.span,
                )
            logprob = self.tokens.logprob(index)
            peak = Peak(-1 if logprob is None else -logprob / math.log(2), index)
            if index % self.span:
                self.cells[-1] = max(self.cells[-1], peak)
            else:
                self.cells.append(peak)
        self._read = len(self.tokens)
