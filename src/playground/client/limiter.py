"""Limits how many requests run at once."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from playground.core.adapter import Adapter
from playground.core.events import OnEvent, Progress, Status
from playground.core.limits import MOST_PANES
from playground.core.request import ModelRef
from playground.providers.registry import Registry


class ConcurrencyLimiter:
    """Enforces each provider's `max_concurrency`, and admits requests in the order they came."""

    def __init__(self, registry: Registry) -> None:
        self.sequential = False
        """Whether only one request runs at a time, for a GPU that holds only one model."""
        self.most_for_servers = MOST_PANES
        """The limit for a server whose table in the config sets none."""
        self._registry = registry
        self._one_at_a_time = asyncio.Semaphore(1)
        self._by_provider: dict[str, asyncio.Semaphore] = {}

    @asynccontextmanager
    async def admit(self, model: ModelRef, report: OnEvent) -> AsyncIterator[Adapter]:
        """Wait for the request's turn, then lend it the model's adapter."""
        if self.sequential:
            async with _in_turn(self._one_at_a_time, report):
                adapter = await self._registry.adapter(model.provider)
                await self._registry.make_room(model)
                yield adapter
        else:
            adapter = await self._registry.adapter(model.provider)
            provider = self._registry.provider(model.provider)
            is_default = provider.address and "max_concurrency" not in provider.settings
            most = self.most_for_servers if is_default else provider.max_concurrency
            slots = self._by_provider.setdefault(model.provider, asyncio.Semaphore(most))
            async with _in_turn(slots, report):
                yield adapter


@asynccontextmanager
async def _in_turn(slots: asyncio.Semaphore, report: OnEvent) -> AsyncIterator[None]:
    if queued := slots.locked():
        report(Progress(Status.QUEUED))
    async with slots:
        if queued:
            report(Progress(Status.LOADING))
        yield
