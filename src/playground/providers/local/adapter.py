"""The adapter for every local backend: one worker per model, shared by the panes that use it."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from typing import Any, TypeVar

from playground.core.capabilities import Capabilities, ModelInfo
from playground.core.events import Event, Usage
from playground.core.request import Request
from playground.providers.local.messages import Count, Describe, Generate, Job, Setup
from playground.providers.local.process import CoreShare, WorkerProcess

Answer = TypeVar("Answer")


class LocalAdapter:
    def __init__(
        self,
        loader: str,
        settings: Mapping[str, Any],
        cores: CoreShare,
        find_models: Callable[[], list[str]],
    ) -> None:
        self._loader = loader
        self._settings = settings
        self._cores = cores
        self._find_models = find_models
        self._workers: dict[str, WorkerProcess] = {}
        self._alive: set[asyncio.Task[None]] = set()

    async def capabilities(self, model: str) -> Capabilities:
        return await self._ask(model, Describe, Capabilities)

    def stream(self, request: Request) -> AsyncGenerator[Event, None]:
        return self._run(request.model, lambda job: Generate(job, request))

    async def count_tokens(self, request: Request) -> int:
        usage = await self._ask(request.model, lambda job: Count(job, request), Usage)
        return usage.prompt_tokens or 0

    async def list_models(self) -> list[ModelInfo]:
        return [ModelInfo(name, True) for name in await asyncio.to_thread(self._find_models)]

    def release(self, model: str) -> None:
        if worker := self._workers.pop(model, None):
            worker.close()

    async def aclose(self) -> None:
        for model in list(self._workers):
            self.release(model)
        await asyncio.gather(*self._alive)

    async def _ask(self, model: str, make_job: Callable[[int], Job], kind: type[Answer]) -> Answer:
        answers = [event async for event in self._run(model, make_job) if isinstance(event, kind)]
        return answers[-1]

    async def _run(self, model: str, make_job: Callable[[int], Job]) -> AsyncGenerator[Event, None]:
        worker = self._workers.get(model)
        if worker is None or not worker.usable:
            setup = Setup(self._loader, {"model": model, **self._settings})
            worker = self._workers[model] = WorkerProcess(setup, self._cores)
            self._alive.add(worker.task)
            worker.task.add_done_callback(self._alive.discard)
        async with aclosing(worker.run(make_job)) as events:
            async for event in events:
                yield event
