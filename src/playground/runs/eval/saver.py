"""Saving a set's results as they end. Those that end during one write share the next."""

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
    """Waits for as long as history is locked or has no room, and then catches up."""

    def __init__(self, run: SetRun, on_result: Callable[[Answered], None]) -> None:
        self.problem = ""
        """What it is waiting for, if anything."""
        self._run = run
        self._on_result = on_result
        self._waiting: list[Answered] = []
        self._next: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()
        self._given_up = asyncio.Event()

    async def save(self, answered: Answered) -> None:
        """Return once the result is on disk, or is held in memory since waiting was given up."""
        self._waiting.append(answered)
        if self._next is None:
            self._next = asyncio.create_task(self._write_waiting())
        await asyncio.shield(self._next)

    async def catch_up(self) -> None:
        """Write what an earlier try left in memory."""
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
