"""Saving served calls to history a few times a second, on a thread, so that none waits for it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice

from playground.client.model_client import ModelClient
from playground.core.limits import MOST_QUEUED
from playground.core.log import get_logger
from playground.history.database import DamageError, Database
from playground.history.patience import BRIEF_PATIENCE_S, wait_out
from playground.history.save_tracker import Run, SaveTracker
from playground.reports.quantities import format_count
from playground.runs.calls.store import KIND, CallUpdate, save_calls
from playground.server.calls import ServedCall
from playground.server.grouping import CallGrouper

MOST_HELD = 512 * 2**20
"""The most bytes of calls that are held in memory while history cannot be written."""
_EVERY_S, _RETRY_S = 0.4, 1
_MOST_UNSAVED = MOST_QUEUED + 1  # more than can be running
_log = get_logger(__name__)


class CallRecorder:
    """Keeps every call until it is saved. When it has too many, new requests wait."""

    def __init__(
        self, database: Database, client: ModelClient, warn: Callable[[str], None], name: str
    ) -> None:
        self._database, self._client, self._warn, self._name = database, client, warn, name
        database.patience_s, database.on_wait = BRIEF_PATIENCE_S, lambda _: None
        self._trackers: dict[ServedCall, SaveTracker] = {}
        self._grouper = CallGrouper(name)
        self._has_failed = self._is_full = False
        self._thread = ThreadPoolExecutor(1, "calls")
        self._closing, self._saved = asyncio.Event(), asyncio.Event()
        self._given_up = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def keep_up(self) -> None:
        """Wait if calls come faster than they are saved. A busy event loop starves the writer."""
        while self._is_full if self._has_failed else len(self._trackers) > _MOST_UNSAVED:
            self._saved.clear()
            await self._saved.wait()

    def add(self, call: ServedCall) -> None:
        """Save a call as it changes, until it has ended."""
        self._trackers[call] = SaveTracker()
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._save_while_needed())

    def stop_waiting(self) -> None:
        """Have `aclose` give up on a history that is locked or has no room."""
        self._given_up.set()

    async def aclose(self) -> bool:
        """Save what is left, and return whether every call was saved."""
        self._closing.set()
        if self._task:
            await self._task
        if error := await wait_out(self._save, self._warn, self._given_up):
            lacking = format_count(len(self._trackers), "call") if self._trackers else "a trace"
            self._warn(f"History lacks {lacking}. {error}")
        await asyncio.get_running_loop().run_in_executor(self._thread, self._database.close)
        self._thread.shutdown()
        return error is None

    async def _save_while_needed(self) -> None:
        while (self._trackers or self._grouper.unsaved) and not self._closing.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    self._closing.wait(), _RETRY_S if self._has_failed else _EVERY_S
                )
            await self._save()
            self._saved.set()

    async def _save(self) -> Exception | None:
        """Save every call, the oldest first, or return the error that was in the way."""
        calls = iter(list(self._trackers))
        try:
            while some := list(islice(calls, _MOST_UNSAVED)):
                await self._write(some)
            if self._grouper.unsaved:
                loop = asyncio.get_running_loop()
                await loop.run_in_executor(self._thread, self._grouper.save, self._database)
        except Exception as error:  # a failure to save must not fail the call
            self._note_failure(error)
            return error
        if self._has_failed:
            self._warn("History works again, and has caught up.")
        self._has_failed = self._is_full = False
        return None

    def _note_failure(self, error: Exception) -> None:
        if isinstance(error, DamageError):
            for tracker in self._trackers.values():
                tracker.forget()
            self._grouper.forget()
        if not self._has_failed:
            _log.error("calls could not be saved", exc_info=error)
            self._warn(f"Calls are not being saved, and are held until they can be. {error}")
        is_full = sum(call.size for call in self._trackers) > MOST_HELD
        if is_full and not self._is_full:
            self._warn("No more calls can be held, so requests wait until history can be written.")
        self._has_failed, self._is_full = True, is_full

    async def _write(self, calls: list[ServedCall]) -> None:
        updates: dict[ServedCall, CallUpdate] = {}
        ended = set()
        for call in calls:
            tracker = self._trackers[call]
            if call.ended:
                ended.add(call)
                call.dollars = await call.cost(self._client)
            name, models = self._name, [str(call.model)]
            run = Run(KIND, name, call.title, models, call.created, call.replies, lambda _: "")
            updates[call] = CallUpdate(
                tracker.version, call.title, call.summary(), tracker.unsaved(run), name
            )
            await asyncio.sleep(0)  # streams go first
        versions = await asyncio.get_running_loop().run_in_executor(
            self._thread, save_calls, self._database, [*updates.values()]
        )
        for (call, update), version in zip(updates.items(), versions, strict=True):
            if version and call in ended:
                self._grouper.add(call, version.id)
            if version is None or call in ended:
                del self._trackers[call]
            elif update.replies:
                self._trackers[call].mark_saved(update.replies, version)
            else:
                self._trackers[call].version = version
