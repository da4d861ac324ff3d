"""The panes, and the settings that they share."""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import cast

from playground.core.errors import UsageError
from playground.core.params import Params, Value
from playground.core.request import Message, Mode, ModelRef, Request
from playground.engine.fitting import effort_for_probabilities
from playground.engine.pane import Listener, Pane
from playground.providers.registry import Registry

MOST_PANES = 32


class Workbench:
    def __init__(self, registry: Registry, clock: Callable[[], float] = time.perf_counter) -> None:
        self.registry = registry
        self.clock = clock
        self.panes: list[Pane] = []
        self.listeners: list[Listener] = []
        self.params: dict[str, Value] = {}
        self.mode = Mode.CHAT
        self.system = ""
        self.prefill = ""
        self.prompt = ""
        """The last one that was run."""
        self._leaving: set[asyncio.Task[None]] = set()

    def add(self, model: ModelRef, after: Pane | None = None) -> Pane:
        if len(self.panes) >= MOST_PANES:
            raise UsageError(f"There can be at most {MOST_PANES} panes.")
        pane = self._make_pane(model)
        self.panes.insert(self.panes.index(after) + 1 if after else len(self.panes), pane)
        return pane

    def duplicate(self, pane: Pane) -> Pane:
        twin = self.add(pane.model, after=pane)
        twin.overrides = dict(pane.overrides)
        return twin

    def replace(self, pane: Pane, model: ModelRef) -> Pane:
        """Another model in the same place, with the same settings."""
        successor = self._make_pane(model)
        successor.overrides = pane.overrides
        self.panes.insert(self.panes.index(pane), successor)
        self.remove(pane)
        return successor

    def remove(self, pane: Pane) -> None:
        self.panes.remove(pane)
        pane.close()
        for task in pane.tasks:
            self._leaving.add(task)
            task.add_done_callback(self._leaving.discard)
        if all(other.model != pane.model for other in self.panes):
            self.registry.release(pane.model)

    def move(self, pane: Pane, by: int) -> None:
        place = max(0, self.panes.index(pane) + by)
        self.panes.remove(pane)
        self.panes.insert(place, pane)

    def toggle(self, pane: Pane) -> None:
        pane.enabled = not pane.enabled
        if not pane.enabled:
            pane.cancel()
        self._announce(pane)

    def params_for(self, pane: Pane) -> dict[str, Value]:
        merged = {**self.params, **pane.overrides}
        return {name: value for name, value in merged.items() if value is not None}

    def run(self, prompt: str, panes: Iterable[Pane] | None = None) -> None:
        """Start `panes`, or else every enabled one. Any reply still running there is cancelled."""
        self.prompt = prompt
        system = [Message("system", self.system)] if self.system else []
        messages = (*system, Message("user", prompt))
        for pane in [p for p in self.panes if p.enabled] if panes is None else panes:
            params = cast(Params, self.params_for(pane))
            pane.run(Request(pane.model.name, messages, self.mode, self.prefill, params))

    def cancel_all(self) -> None:
        for pane in self.panes:
            pane.cancel()

    def effort_for_probabilities(self, pane: Pane) -> str:
        """The reasoning effort that would bring this pane probabilities, if any would."""
        params = self.params_for(pane)
        if pane.capabilities is None or params.get("top_n") == 0:
            return ""
        return effort_for_probabilities(params, pane.capabilities)

    async def wait(self) -> None:
        """Until nothing is running or cleaning up."""
        while tasks := self._leaving.union(*(pane.tasks for pane in self.panes)):
            await asyncio.wait(tasks)

    async def aclose(self) -> None:
        for pane in self.panes:
            pane.close()
        await self.wait()
        await self.registry.aclose()

    def _make_pane(self, model: ModelRef) -> Pane:
        return Pane(model, self.registry, self._announce, self.clock)

    def _announce(self, pane: Pane) -> None:
        for listener in self.listeners:
            listener(pane)
