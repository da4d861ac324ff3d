"""Letting replies run all at once, or one after another for a GPU that holds one model."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from playground.core.events import Event, Progress, Status
from playground.core.request import ModelRef
from playground.providers.registry import Registry


class ConcurrencyLimiter:
    def __init__(self, registry: Registry) -> None:
        self.sequential = False
        self._registry = registry
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def admit(self, model: ModelRef, report: Callable[[Event], None]) -> AsyncIterator[None]:
        if not self.sequential:
            yield
            return
        if self._lock.locked():
            report(Progress(Status.QUEUED))
        async with self._lock:
            report(Progress(Status.LOADING))
            await self._registry.make_room(model)
            yield
