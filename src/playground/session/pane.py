"""A pane: one model, its own settings, its conversation, and the tasks that run it."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeAlias

from playground.client.call import Run
from playground.client.limiter import ConcurrencyLimiter
from playground.core.capabilities import Capabilities
from playground.core.comparison import PaneSetup
from playground.core.conversation_tree import ConversationTree, Turn
from playground.core.errors import ModelError
from playground.core.events import Event, Status
from playground.core.params import Value
from playground.core.reply import Reply
from playground.formatting.summary import status_words
from playground.providers.registry import Registry

Listener: TypeAlias = Callable[["Pane"], None]
"""Called after every change, so it has to be cheap."""


class Pane:
    def __init__(
        self,
        setup: PaneSetup,
        registry: Registry,
        limiter: ConcurrencyLimiter,
        changed: Listener,
        clock: Callable[[], float],
    ) -> None:
        self.model = setup.model
        self.enabled = setup.enabled
        self.overrides: dict[str, Value | None] = dict(setup.overrides)
        """This pane's own parameters. None unsets one that the other panes have."""
        self.system = setup.system
        self.tree = ConversationTree()
        self.capabilities: Capabilities | None = None
        self.problem: ModelError | None = None
        """Why the model could not be described, known before anything is run."""
        self.tasks: set[asyncio.Task[None]] = set()
        self._registry = registry
        self._limiter = limiter
        self._changed = changed
        self._clock = clock
        self._live: dict[Reply, asyncio.Task[None]] = {}

    @property
    def setup(self) -> PaneSetup:
        return PaneSetup(self.model, self.enabled, dict(self.overrides), self.system)

    @property
    def reply(self) -> Reply | None:
        """The last one on show."""
        return self.tree.path[-1].reply if self.tree.path else None

    @property
    def busy_with(self) -> Reply | None:
        """What is being written or scored here, on show or not."""
        return next((reply for reply in self._live if reply.running), None)

    @property
    def status(self) -> Status:
        reply = self.busy_with or self.reply
        return reply.status if reply else Status.IDLE

    @property
    def status_words(self) -> str:
        reply = self.busy_with or self.reply
        return status_words(reply) if reply else Status.IDLE

    @property
    def running(self) -> bool:
        return self.busy_with is not None

    @property
    def title(self) -> str:
        return (self.capabilities and self.capabilities.title) or str(self.model)

    def describe(self) -> None:
        """Find out, in the background, what the model can do."""
        self._start(self._describe())

    def run(self, turn: Turn) -> Reply:
        """Add `turn` to the conversation, and fill in its reply."""
        self.cancel()
        self.tree.add(turn)
        self.fill(turn.reply)
        return turn.reply

    def fill(self, reply: Reply) -> None:
        task = self._live[reply] = self._start(self._fill(reply))
        task.add_done_callback(lambda _: self._live.pop(reply))
        self._changed(self)

    async def wait(self) -> None:
        while self.tasks:
            await asyncio.wait(self.tasks)

    def cancel(self) -> None:
        """A reply is cancelled at once; its task then closes the stream on its own."""
        for reply, task in self._live.items():
            if reply.running:
                reply.cancel()
                task.cancel()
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

    async def _fill(self, reply: Reply) -> None:
        apply = partial(self._apply, reply)
        try:
            async with self._limiter.admit(reply.model, apply):
                adapter = await self._registry.adapter(reply.model.provider)
                await Run(adapter, reply, apply, self._clock).go()
        except Exception as error:  # whatever an adapter does, it fails this pane alone
            reply.fail(ModelError.wrap(error))
            self._changed(self)

    def _apply(self, reply: Reply, event: Event) -> None:
        if isinstance(event, Capabilities) and reply.model == self.model:
            self.capabilities, self.problem = event, None
        if reply.running:
            reply.apply(event, self._clock())
        self._changed(self)
