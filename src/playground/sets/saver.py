"""Saving a set's results as they end. Those that end during one write share the next."""

import asyncio
from collections.abc import Callable
from functools import partial

from playground.sets.set_run import SetRun
from playground.storage.set_store import Answered


class Saver:
    def __init__(self, run: SetRun, on_saved: Callable[[Answered], None]) -> None:
        self._run = run
        self._on_saved = on_saved
        self._waiting: list[Answered] = []
        self._next: asyncio.Task[None] | None = None
        self._writes: set[asyncio.Task[None]] = set()
        self._turn = asyncio.Lock()

    async def save(self, answered: Answered) -> None:
        """Return once the result is on disk. It is written even if this is cancelled."""
        self._waiting.append(answered)
        if self._next is None:
            self._next = asyncio.create_task(self._write())
            self._writes.add(self._next)
            self._next.add_done_callback(self._writes.discard)
        await asyncio.shield(self._next)

    async def finish(self) -> None:
        await asyncio.gather(*self._writes, return_exceptions=True)

    async def _write(self) -> None:
        async with self._turn:
            batch, self._waiting, self._next = self._waiting, [], None
            await self._run.on_thread(partial(self._run.store.save, batch))
        for answered in batch:
            self._on_saved(answered)
