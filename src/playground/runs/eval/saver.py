"""Writing a set's results to history as they come."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from playground.history.database import HistoryError, UnavailableError
from playground.history.patience import RETRY_S
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.store import Answered

_LOCK_PATIENCE_S = 1


class Saver:
    """Saves results in batches. While history is locked or full it waits, and then catches up."""

    def __init__(self, run: SetRun, on_result: Callable[[Answered], None]) -> None:
        self.problem = ""
        """Why saving is blocked, or an empty text if it is not."""
        self._run = run
        self._on_result = on_result
        self._waiting: list[Answered] = []
        self._next: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()
        self._given_up = asyncio.Event()

    async def save(self, *answered: Answered) -> None:
        """Return once the results are on disk, or are held in memory since waiting was given up."""
        self._waiting += answered
        if self._next is None:
            self._next = asyncio.create_task(self._write_waiting())
        await asyncio.shield(self._next)

    async def catch_up(self) -> None:
        """Write the results that an earlier attempt could not save."""
        if self._run.store.unsaved:
            async with self._turn:
                await self._write([])

    def stop_waiting(self) -> None:
        self._given_up.set()

    async def _write_waiting(self) -> None:
        async with self._turn:
            batch, self._waiting, self._next = self._waiting, [], None
            try:
                await self._write(batch)
            except HistoryError:  # the store holds them, so they are results all the same
                self._announce(batch)
                raise
        self._announce(batch)

    def _announce(self, batch: Sequence[Answered]) -> None:
        for answered in batch:
            self._on_result(answered)

    async def _write(self, batch: Sequence[Answered]) -> None:
        while True:
            try:
                await self._run.on_thread(partial(self._run.store.save, batch, _LOCK_PATIENCE_S))
            except UnavailableError as error:
                self.problem, batch = str(error), []
                if self._given_up.is_set():
                    return
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._given_up.wait(), RETRY_S)
            else:
                self.problem = ""
                return
