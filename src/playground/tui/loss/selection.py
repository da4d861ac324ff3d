"""Which rows of a loss are listed, in what order, and which are chosen or marked."""

import numpy as np

from playground.runs.loss.filters import changes, passing, worst_first
from playground.runs.loss.record import Loss


class Selection:
    def __init__(self, loss: Loss) -> None:
        self._loss = loss
        self.variant = len(loss.variants) - 1
        self.filter = ""
        self.place = 0
        self.marked: set[int] = set()
        self._is_moved = False
        self.rows = np.zeros(0, np.intp)
        self.update()

    @property
    def row(self) -> int | None:
        return int(self.rows[self.place]) if len(self.rows) else None

    def update(self) -> None:
        """List the rows again. Once the user has chosen one, it stays chosen as others arrive."""
        loss, before = self._loss, self.row
        self.table, self.changes = loss.variants[self.variant].table, changes(loss, self.variant)
        order = worst_first(loss, self.variant)
        if self.filter in ("learnt", "forgot"):
            order = np.argsort(self.changes * (1 if self.filter == "learnt" else -1), kind="stable")
        self.rows = order[passing(loss, self.filter, self.variant)[order]] if self.filter else order
        self.place = int(next(iter(np.flatnonzero(self.rows == before)), 0)) * self._is_moved

    def choose(self, place: int) -> None:
        self.place, self._is_moved = max(0, min(place, len(self.rows) - 1)), True

    def sift(self, name: str) -> None:
        self.filter, self._is_moved = name, False
        self.update()

    def next_variant(self) -> None:
        self.variant, self._is_moved = (self.variant + 1) % len(self._loss.variants), True
        if not self.variant and self.filter in ("learnt", "forgot"):
            self.filter = ""
        self.update()
