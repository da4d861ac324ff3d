"""The panes, and the settings that they share."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from playground.client.abilities import effort_for_probabilities, why_not
from playground.client.model_client import ModelClient
from playground.core.comparison import Comparison, Lineup, PaneSetup
from playground.core.conversation_tree import ConversationTree
from playground.core.errors import UsageError
from playground.core.limits import MOST_PANES
from playground.core.messages import ImagePart
from playground.core.pane_names import label_of
from playground.core.params import Params, Value
from playground.core.reply import Reply
from playground.core.request import AnyRequest, Mode, ModelRef
from playground.core.settings import Settings
from playground.core.tools import OutputSchema, Tool
from playground.session.pane import Listener, Pane


class ClosedPane(NamedTuple):
    setup: PaneSetup
    tree: ConversationTree
    place: int


class Workbench:
    """The panes side by side, the settings that they share, and the client that they use."""

    def __init__(self, client: ModelClient) -> None:
        self.client = client
        self.registry, self.limiter, self.clock = client.registry, client.limiter, client.clock
        self.panes: list[Pane] = []
        self.closed: list[ClosedPane] = []
        self.listeners: list[Listener] = []
        self.leaving: list[Callable[[Comparison], None]] = []
        """Callbacks that are given each comparison as another takes its place."""
        self.params: dict[str, Value] = {}
        self.mode = Mode.CHAT
        self.system = ""
        self.prefill = ""
        self.tools: tuple[Tool, ...] = ()
        self.tool_choice = ""
        self.schema: OutputSchema | None = None
        self.truncate = False
        self.images: list[ImagePart] = []
        """The images that will go with the next prompt."""
        self.name = ""
        self.created = time.time()
        self._dismissed: set[asyncio.Task[None]] = set()

    @property
    def enabled(self) -> list[Pane]:
        return [pane for pane in self.panes if pane.enabled]

    @property
    def running(self) -> bool:
        return any(pane.running for pane in self.panes)

    @property
    def lineup(self) -> Lineup:
        return replace(self._shared, panes=self.setups)

    @property
    def _shared(self) -> Lineup:
        return Lineup(
            (),
            dict(self.params),
            self.mode,
            self.system,
            self.prefill,
            self.limiter.sequential,
            self.tools,
            self.tool_choice,
            self.schema,
            self.truncate,
        )

    @property
    def setups(self) -> list[PaneSetup]:
        return [pane.setup for pane in self.panes]

    @property
    def comparison(self) -> Comparison:
        lineup = self.lineup
        panes = [*lineup.panes, *(replace(pane.setup, closed=True) for pane in self.closed)]
        trees = [*(pane.tree for pane in self.panes), *(pane.tree for pane in self.closed)]
        return Comparison(replace(lineup, panes=panes), trees, self.name, self.created)

    def open(self, comparison: Comparison) -> None:
        """Replace everything here with `comparison`. A model that stays in use stays loaded."""
        self._leave()
        lineup, before = comparison.lineup, self.panes
        self.share(lineup)
        self.name, self.created = comparison.name, comparison.created
        self.panes, self.closed = [], []
        for setup, tree in zip(lineup.panes, comparison.trees, strict=True):
            if setup.closed:
                self.closed.append(ClosedPane(replace(setup, closed=False), tree, MOST_PANES))
            else:
                self.add(setup).tree = tree
        for pane in before:
            self._dismiss(pane)

    def share(self, lineup: Lineup) -> None:
        """Take the settings that a line-up's panes share, and leave the panes as they are."""
        self.params, self.mode = dict(lineup.params), lineup.mode
        self.system, self.prefill = lineup.system, lineup.prefill
        self.tools, self.tool_choice, self.schema = lineup.tools, lineup.tool_choice, lineup.schema
        self.limiter.sequential, self.truncate = lineup.sequential, lineup.truncate

    def line_up(self, lineup: Lineup) -> None:
        self.open(Comparison(lineup, [ConversationTree() for _ in lineup.panes]))

    def start_new_chat(self) -> None:
        self._leave()
        self.closed, self.name, self.created = [], "", time.time()
        for pane in self.panes:
            pane.tree = ConversationTree()
            self.announce(pane)

    def add(self, setup: ModelRef | PaneSetup, after: Pane | None = None) -> Pane:
        if len(self.panes) >= MOST_PANES:
            raise UsageError(f"There can be at most {MOST_PANES} panes.")
        pane = self._make_pane(setup if isinstance(setup, PaneSetup) else PaneSetup(setup))
        self.panes.insert(self.panes.index(after) + 1 if after else len(self.panes), pane)
        return pane

    def duplicate(self, pane: Pane) -> Pane:
        twin = self.add(replace(pane.setup, enabled=True), after=pane)
        last = pane.tree.current
        twin.tree.copy_path(last.parent if last and last.reply.running else last)
        return twin

    def replace(self, pane: Pane, model: ModelRef) -> Pane:
        """Put another model in a pane's place, with the same settings and conversation."""
        successor = self._make_pane(replace(pane.setup, model=model, enabled=True))
        successor.tree = pane.tree
        self.panes[self.panes.index(pane)] = successor
        self._dismiss(pane)
        return successor

    def remove(self, pane: Pane) -> None:
        if pane.tree.turns:
            self.closed.append(ClosedPane(pane.setup, pane.tree, self.panes.index(pane)))
        self.panes.remove(pane)
        self._dismiss(pane)

    def reopen(self) -> Pane:
        if not self.closed:
            raise UsageError("No pane with a reply has been closed in this conversation.")
        pane = self.add(self.closed[-1].setup)
        _, pane.tree, place = self.closed.pop()
        self.move(pane, place - self.panes.index(pane))
        return pane

    def move(self, pane: Pane, by: int) -> None:
        place = max(0, self.panes.index(pane) + by)
        self.panes.remove(pane)
        self.panes.insert(place, pane)

    def label(self, pane: Pane, text: str) -> None:
        """Label a pane, and the replies that its model has written there."""
        pane.label = text
        for turn in pane.tree.turns:
            shared = any(
                turn.reply is t.reply for p in self.panes if p is not pane for t in p.tree.turns
            )
            if turn.reply.model == pane.model and not shared:
                turn.reply.label = label_of(pane.setup, self.setups)

    def toggle(self, pane: Pane) -> None:
        pane.enabled = not pane.enabled
        if not pane.enabled:
            pane.cancel()
            self._unload_if_unused(pane.model)
        self.announce(pane)

    def fan_out(self, pane: Pane, setups: Sequence[PaneSetup]) -> list[Pane]:
        """Give `pane` the first of a sweep's variants, and add a pane after it for each other."""
        if (count := len(self.panes) + len(setups) - 1) > MOST_PANES:
            raise UsageError(
                f"That would make {count} panes, and there can be at most {MOST_PANES}."
            )
        pane.use(setups[0])
        panes = [pane]
        for setup in setups[1:]:
            panes.append(self.add(replace(setup, enabled=True), after=panes[-1]))
        return panes

    def settings_for(self, pane: Pane | None) -> Settings:
        """Return all that a pane sends, or with no pane, the shared settings."""
        return self._shared.settings_for(pane.setup if pane else Settings())

    def change(self, pane: Pane | None, layer: Settings) -> None:
        """Put a layer over a pane's own settings, or with no pane, over the shared ones."""
        if pane:
            pane.use(pane.setup.merge(layer))
        else:
            self.share(self._shared.sharing(self._shared.settings_for(layer)))

    def params_for(self, pane: Pane) -> dict[str, Value]:
        return self.settings_for(pane).sent_params

    def mode_for(self, pane: Pane) -> Mode:
        return pane.setup.mode or self.mode

    def unsent_params(self, pane: Pane) -> list[str]:
        """Return the shared sampling parameters that a pane's model does not take."""
        params, able = self.params_for(pane), pane.capabilities
        shared = (name for name in self.params if name != "top_n")
        return [name for name in shared if able and why_not(name, params, able)]

    def system_for(self, pane: Pane) -> str:
        return self.settings_for(pane).system or ""

    def prefill_for(self, pane: Pane) -> str:
        return self.settings_for(pane).prefill or ""

    def empty_reply(self, pane: Pane, request: AnyRequest) -> Reply:
        """Return a reply to `request`, as the pane would send it: to its model, with its params."""
        params = cast(Params, self.params_for(pane))
        may_be_cut = request.may_be_cut or self.truncate
        request = replace(request, model=pane.model.name, params=params, may_be_cut=may_be_cut)
        reply = Reply(pane.model, request)
        reply.label = label_of(pane.setup, self.setups)
        return reply

    def title_of(self, model: ModelRef) -> str:
        """Return the shortest name that tells `model` from the other panes' models."""
        title = next((pane.title for pane in self.panes if pane.model == model), str(model))
        namesakes = [p.model for p in self.panes if p.title == title and p.model != model]
        if any(other.provider == model.provider for other in namesakes):
            return str(model)
        return f"{model.provider}:{title}" if namesakes else title

    def cancel_all(self) -> None:
        for pane in self.panes:
            pane.cancel()

    def effort_for_probabilities(self, pane: Pane) -> str:
        """Return the reasoning effort that would bring this pane probabilities, if any would."""
        params = self.params_for(pane)
        if pane.capabilities is None or params.get("top_n") == 0:
            return ""
        return effort_for_probabilities(params, pane.capabilities)

    def announce(self, pane: Pane) -> None:
        for listener in self.listeners:
            listener(pane)

    async def wait(self) -> None:
        """Wait until nothing is running or cleaning up."""
        while tasks := self._dismissed.union(*(pane.tasks for pane in self.panes)):
            await asyncio.wait(tasks)

    async def aclose(self) -> None:
        for pane in self.panes:
            pane.close()
        await self.wait()
        await self.client.aclose()

    def _leave(self) -> None:
        self.cancel_all()
        for listener in self.leaving:
            listener(self.comparison)

    def _make_pane(self, setup: PaneSetup) -> Pane:
        return Pane(setup, self.client, self.announce)

    def _dismiss(self, pane: Pane) -> None:
        pane.close()
        for task in pane.tasks:
            self._dismissed.add(task)
            task.add_done_callback(self._dismissed.discard)
        self._unload_if_unused(pane.model)

    def _unload_if_unused(self, model: ModelRef) -> None:
        if all(pane.model != model for pane in self.enabled):
            self.registry.release(model)
