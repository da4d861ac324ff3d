"""Which of a run's rows are on show, and which cell is chosen."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from playground.runs.eval.scoreboard import RowFilter
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.templates import cell_text


class Selection:
    def __init__(self, run: SetRun) -> None:
        self._run = run
        self.filter: RowFilter | None = None
        self.query = ""
        self._matches: NDArray[np.bool_] | None = None
        self.rows: NDArray[np.intp] = np.arange(run.outline.rows)
        self.place = 0
        """The chosen row's place in `rows`."""
        self.variant = 0
        self._wanted_row = 0

    @property
    def row(self) -> int | None:
        return int(self.rows[self.place]) if len(self.rows) else None

    def choose(self, place: int) -> None:
        self.place = max(0, min(place, len(self.rows) - 1))
        self._wanted_row = self.row or 0

    def go_to(self, row: int) -> None:
        self.filter, self.query, self._matches, self._wanted_row = None, "", None, row
        self.sift()

    def sift(self) -> None:
        """Apply the filter to the results so far, and stay on the chosen row or near it."""
        shown = np.ones(self._run.outline.rows, np.bool_)
        if self._matches is not None:
            shown &= self._matches
        if self.filter:
            shown &= self._run.rows_where(self.filter)
        self.rows = np.flatnonzero(shown)
        place = int(np.searchsorted(self.rows, self._wanted_row))
        self.place = max(0, min(place, len(self.rows) - 1))

    async def search(self, query: str) -> None:
        """Show only the rows that have every word, in their cells or in their answers."""
        run, words, matches = self._run, query.casefold().split(), list[bool]()
        for rows in run.pages() if words else ():  # so that results can be saved in between
            matches += await run.on_thread(partial(self._have_words, rows, words))
        self.query, self._matches = query, np.array(matches) if words else None
        self.sift()

    def _have_words(self, rows: range, words: list[str]) -> list[bool]:
        texts = (
            " ".join([*map(cell_text, case.cells.values()), *(r.answer for r in results.values())])
            for _, case, results in self._run.read(rows)
        )
        return [all(word in text for word in words) for text in map(str.casefold, texts)]
