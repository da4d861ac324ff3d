"""Saving served calls to history a few times a second, on a thread, so that none waits for it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from playground.client.model_client import ModelClient
from playground.core.events import Usage
from playground.core.limits import MOST_QUEUED
from playground.core.log import get_logger
from playground.server.calls import ServedCall
from playground.storage.call_store import KIND, CallUpdate, save_calls
from playground.storage.database import DamageError, Database
from playground.storage.save_tracker import Run, SaveTracker

_EVERY_S, _RETRY_S = 0.4, 3
_MOST_UNSAVED = MOST_QUEUED + 1  # more than can be running
_log = get_logger(__name__)


class CallRecorder:
    def __init__(
        self, database: Database, client: ModelClient, warn: Callable[[str], None]
    ) -> None:
        self._database, self._client, self._warn = database, client, warn
        self._trackers: dict[ServedCall, SaveTracker] = {}
        self._problem = ""
        self._thread = ThreadPoolExecutor(1, "calls")
        self._closing, self._saved = asyncio.Event(), asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def keep_up(self) -> None:
        """Wait if calls come faster than they are saved. A busy event loop starves the writer."""
        while len(self._trackers) > _MOST_UNSAVED and not self._problem:
            self._saved.clear()
            await self._saved.wait()

    def add(self, call: ServedCall) -> None:
        """Save a call as it changes, until it has ended."""
        self._trackers[call] = SaveTracker()
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._save_while_needed())

    async def aclose(self) -> None:
        self._closing.set()
        if self._task:
            await self._task
        await self._save()
        await asyncio.get_running_loop().run_in_executor(self._thread, self._database.close)
        self._thread.shutdown()

    async def _save_while_needed(self) -> None:
        while self._trackers and not self._closing.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    self._closing.wait(), _RETRY_S if self._problem else _EVERY_S
                )
            await self._save()
            self._saved.set()

    async def _save(self) -> None:
        try:
            await self._write()
        except Exception as error:  # history may fail, but never a call
            if isinstance(error, DamageError):
                for tracker in self._trackers.values():
                    tracker.forget()
            if not self._problem:
                _log.error("calls could not be saved", exc_info=error)
                self._warn(f"Calls are not being saved. The last {MOST_QUEUED} are held. {error}")
            self._problem = str(error)
            for call in [call for call in self._trackers if call.ended][:-MOST_QUEUED]:
                del self._trackers[call]
        else:
            if self._problem:
                self._warn("History works again.")
            self._problem = ""

    async def _write(self) -> None:
        updates: dict[ServedCall, CallUpdate] = {}
        ended = set()
        for call, tracker in list(self._trackers.items()):
            if call.ended:
                ended.add(call)
                call.dollars = await self._cost(call)
            run = Run(
                KIND, "", call.title, [str(call.model)], call.created, call.replies, lambda _: ""
            )
            updates[call] = CallUpdate(
                tracker.version, call.title, call.summary(), tracker.unsaved(run)
            )
            await asyncio.sleep(0)  # streams go first
        if not updates:
            return
        versions = await asyncio.get_running_loop().run_in_executor(
            self._thread, save_calls, self._database, [*updates.values()]
        )
        for (call, update), version in zip(updates.items(), versions, strict=True):
            if version is None or call in ended:
                del self._trackers[call]
            elif update.replies:
                self._trackers[call].mark_saved(update.replies, version)
            else:
                self._trackers[call].version = version

    async def _cost(self, call: ServedCall) -> float | None:
        costs = [await self._client.cost(reply) for reply in call.replies]
        if call.model and not costs:
            costs = [
                await self._client.price(call.model, Usage(call.prompt_tokens, 0), call.created)
            ]
        return sum(cost.dollars for cost in costs if cost) if costs and all(costs) else None
