"""A pane: one model, its own settings, and the task that runs it."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeAlias

from playground.core.capabilities import Capabilities
from playground.core.errors import ModelError
from playground.core.events import Event, Status
from playground.core.params import Value
from playground.core.reply import Reply
from playground.core.request import ModelRef, Request
from playground.engine.run import Run
from playground.providers.registry import Registry

Listener: TypeAlias = Callable[["Pane"], None]
"""Called after every change, so it has to be cheap."""


class Pane:
    def __init__(
        self, model: ModelRef, registry: Registry, changed: Listener, clock: Callable[[], float]
    ) -> None:
        self.model = model
        self.enabled = True
        self.overrides: dict[str, Value | None] = {}
        """This pane's own parameters. None unsets one that the other panes have."""
        self.capabilities: Capabilities | None = None
        self.problem: ModelError | None = None
        """Why the model could not be described, known before anything is run."""
        self.reply: Reply | None = None
        self.tasks: set[asyncio.Task[None]] = set()
        self._registry = registry
        self._changed = changed
        self._clock = clock
        self._running: asyncio.Task[None] | None = None

    @property
    def status(self) -> Status:
        return self.reply.status if self.reply else Status.IDLE

    @property
    def running(self) -> bool:
        return self.reply is not None and self.reply.running

    @property
    def title(self) -> str:
        return (self.capabilities and self.capabilities.title) or str(self.model)

    def describe(self) -> None:
        """Find out, in the background, what the model can do."""
        self._start(self._describe())

    def run(self, request: Request) -> Reply:
        self.cancel()
        self.reply = Reply(self.model, request)
        self._running = self._start(self._run(self.reply))
        self._changed(self)
        return self.reply

    async def wait(self) -> None:
        while self.tasks:
            await asyncio.wait(self.tasks)

    def cancel(self) -> None:
        """The reply is cancelled at once; its task then closes the stream on its own."""
        if self.reply and self._running and self.reply.running:
            self.reply.cancel()
            self._running.cancel()
            self._changed(self)

    def close(self) -> None:
        self.cancel()
        for task in self.tasks:
            if not task.cancelling():  # a second cancel would break into its cleaning up
                task.cancel()

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    async def _describe(self) -> None:
        try:
            adapter = await self._registry.adapter(self.model.provider)
            self.capabilities, self.problem = await adapter.capabilities(self.model.name), None
        except Exception as error:
            self.problem = ModelError.wrap(error)
        self._changed(self)

    async def _run(self, reply: Reply) -> None:
        try:
            adapter = await self._registry.adapter(self.model.provider)
            await Run(adapter, reply, partial(self._apply, reply), self._clock).go()
        except Exception as error:  # whatever an adapter does, it fails this pane alone
            reply.fail(ModelError.wrap(error))
            self._changed(self)

    def _apply(self, reply: Reply, event: Event) -> None:
        if isinstance(event, Capabilities):
            self.capabilities, self.problem = event, None
        if reply.running:
            reply.apply(event, self._clock())
        self._changed(self)
