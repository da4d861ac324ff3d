"""A pane: one model, its own settings, its conversation, and the tasks that run it."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from playground.client.model_client import ModelClient
from playground.core.capabilities import Capabilities
from playground.core.comparison import PaneSetup
from playground.core.conversation_tree import ConversationTree, Turn
from playground.core.errors import ModelError
from playground.core.events import Event, Status
from playground.core.params import Value
from playground.core.reply import Reply
from playground.reports.summary import format_status

if TYPE_CHECKING:
    from playground.client.call import Call

Listener: TypeAlias = Callable[["Pane"], None]
"""A listener is called after every change, so it has to be cheap."""


class Pane:
    def __init__(self, setup: PaneSetup, client: ModelClient, changed: Listener) -> None:
        self.model = setup.model
        self.enabled = setup.enabled
        self.label = setup.label
        self.use(setup)
        self.tree = ConversationTree()
        self.capabilities: Capabilities | None = None
        self.problem: ModelError | None = None
        """Why the model could not be described, known before anything is run."""
        self.tasks: set[asyncio.Task[None]] = set()
        self._client = client
        self._changed = changed
        self._calls: list[Call] = []
        self._warming: asyncio.Task[None] | None = None

    def use(self, setup: PaneSetup) -> None:
        """Take the settings of `setup` as this pane's own."""
        self._setup = setup
        self.overrides: dict[str, Value | None] = dict(setup.params)
        """This pane's own parameters. None unsets one that the other panes have."""
        self.system, self.prefill = setup.system, setup.prefill

    @property
    def setup(self) -> PaneSetup:
        return replace(
            self._setup,
            model=self.model,
            enabled=self.enabled,
            label=self.label,
            params=dict(self.overrides),
            system=self.system,
            prefill=self.prefill,
        )

    @property
    def reply(self) -> Reply | None:
        """The last reply of the conversation that is shown."""
        return self.tree.path[-1].reply if self.tree.path else None

    @property
    def busy_with(self) -> Reply | None:
        """The reply that is being written or scored here, whether it is on screen or not."""
        return next((call.reply for call in self._calls if call.reply.running), None)

    @property
    def status(self) -> Status:
        reply = self.busy_with or self.reply
        return reply.status if reply else Status.IDLE

    @property
    def status_text(self) -> str:
        reply = self.busy_with or self.reply
        return format_status(reply) if reply else Status.IDLE

    @property
    def running(self) -> bool:
        return self.busy_with is not None

    @property
    def title(self) -> str:
        return (self.capabilities and self.capabilities.title) or str(self.model)

    def describe(self) -> None:
        """Find out, in the background, what the model can do."""
        self._track(asyncio.create_task(self._describe()))

    def warm_up(self) -> None:
        """Load the model in the background, so that its first token comes at once."""
        if self.enabled and not self.running and (self._warming is None or self._warming.done()):
            self._warming = asyncio.create_task(self._client.warm_up(self.model))
            self._track(self._warming)

    def run(self, turn: Turn) -> Reply:
        """Add `turn` to the conversation, and fill in its reply."""
        self.cancel()
        self.tree.add(turn)
        self.fill(turn.reply)
        return turn.reply

    def fill(self, reply: Reply) -> None:
        """Send a reply's request. The reply may be a score, which is no turn of its own."""
        call = self._client.start(reply, partial(self._note_event, reply))
        self._calls.append(call)
        call.task.add_done_callback(lambda _: self._calls.remove(call))
        self._track(call.task)
        self._changed(self)

    def cancel(self) -> None:
        for call in self._calls:
            call.cancel()

    def close(self) -> None:
        self.cancel()
        for task in self.tasks:
            if not task.cancelling():  # a second cancel would break into its cleaning up
                task.cancel()

    def _track(self, task: asyncio.Task[None]) -> None:
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    async def _describe(self) -> None:
        try:
            self.capabilities, self.problem = await self._client.capabilities(self.model), None
        except ModelError as error:
            self.problem = error
        self._changed(self)

    def _note_event(self, reply: Reply, event: Event) -> None:
        if isinstance(event, Capabilities) and reply.model == self.model:
            self.capabilities, self.problem = event, None
        self._changed(self)
