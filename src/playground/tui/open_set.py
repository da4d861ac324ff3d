"""The set that the app has open, and its selected rows. It keeps running behind the panes."""

import asyncio
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from playground.checks.functions import Functions
from playground.client.model_client import ModelClient
from playground.core.errors import UsageError
from playground.runs.eval.panes import OpenedRow
from playground.runs.eval.runner import SetRunner
from playground.runs.eval.scoreboard import RowFilter
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.templates import cell_text

_TICK_S = 0.25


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


class OpenSet:
    def __init__(self, run: SetRun, client: ModelClient) -> None:
        self.run = run
        self.selection = Selection(run)
        self.jobs: int | None = None
        self.functions: Functions | None = None
        """The code of its Python checks, if the user has named that since the app started."""
        self.reused: SetRun | None = None
        """The run whose replies it takes, which it closes when it has no more use for it."""
        self.runner: SetRunner | None = None
        """The runner, for as long as it runs."""
        self.opened: OpenedRow | None = None
        """The row that was last opened in the panes."""
        self.on_tick: Callable[[], None] = lambda: None
        self.on_end: Callable[[list[Exception]], None] = lambda halts: None
        self.on_notice: Callable[[str], object] = lambda text: None
        self._client = client
        self._sending: asyncio.Task[None] | None = None
        self._watching: asyncio.Task[None] | None = None

    @property
    def lacking(self) -> int:
        return self.run.board.states.size - self.run.board.answered

    @property
    def tab_text(self) -> str:
        board = self.run.board
        return (
            f"{100 * (board.answered + board.failed) // board.states.size}%" if self.runner else ""
        )

    def start(self) -> None:
        if self.runner or not self.lacking:
            raise UsageError("It is running." if self.runner else "Every request has its answer.")
        self.runner = SetRunner(self.run, self._client, self.jobs, self.functions, self.reused)
        self.runner.on_notice = self.on_notice
        self._sending = asyncio.create_task(self.runner.run())
        self._watching = asyncio.create_task(self._watch(self.runner, self._sending))

    async def stop(self) -> None:
        """Cancel what is in flight, and return once the rest is saved."""
        if self._sending and self._watching:
            if not self._sending.cancelling():  # a second cancel would break into its saving
                self._sending.cancel()
            await asyncio.shield(self._watching)

    async def aclose(self, keeps_run: bool = False) -> None:
        """Stop and close. If it `keeps_run`, that is left open for another set to reuse."""
        self.on_tick, self.on_end = lambda: None, lambda halts: None
        await self.stop()
        await self._close_reused()
        if self.functions:
            self.functions.close()
        if not keeps_run:
            await asyncio.to_thread(self.run.close)

    async def _close_reused(self) -> None:
        reused, self.reused = self.reused, None
        if reused:
            await asyncio.to_thread(reused.close)

    async def _watch(self, runner: SetRunner, sending: asyncio.Task[None]) -> None:
        while not sending.done():
            self.on_tick()
            await asyncio.wait([sending], timeout=_TICK_S)
        if not self.lacking:
            await self._close_reused()
        self.runner = None
        if not sending.cancelled() and isinstance(error := sending.exception(), Exception):
            runner.halts.append(error)
        self.on_tick()
        self.on_end(runner.halts)
