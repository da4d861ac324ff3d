"""Saving a trace to history as it grows, on a thread, so that no request waits for it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from playground.core.log import get_logger
from playground.history.database import DamageError, Database
from playground.history.patience import BRIEF_PATIENCE_S, wait_out
from playground.runs.trace.steps import Step, Trace
from playground.runs.trace.store import TraceUpdate, save_trace

_EVERY_S = 0.4
_log = get_logger(__name__)


class TraceSaver:
    def __init__(self, trace: Trace, database: Database, warn: Callable[[str], None]) -> None:
        self.number: int | None = None
        """The trace's ID, once it has been saved."""
        self._trace, self._database, self._warn = trace, database, warn
        database.patience_s, database.on_wait = BRIEF_PATIENCE_S, lambda _: None
        self._unsaved: dict[Step, None] = {}
        self._is_deleted = self._has_failed = False
        self._closing, self._given_up = asyncio.Event(), asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def note(self, step: Step) -> None:
        """Save a step that is new or has changed."""
        self._unsaved[step] = None
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._save_while_needed())

    def stop_waiting(self) -> None:
        self._given_up.set()

    async def aclose(self) -> None:
        self._closing.set()
        if self._task:
            await self._task
        if self._trace.steps and (error := await wait_out(self._save, self._warn, self._given_up)):
            self._warn(f"History lacks {'some of ' * bool(self.number)}this trace. {error}")
        await asyncio.to_thread(self._database.close)

    async def _save_while_needed(self) -> None:
        while self._unsaved and not self._closing.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), _EVERY_S)
                return
            if (error := await self._save()) and not self._has_failed:
                self._warn(f"Steps are not being saved, and are held until they can be. {error}")
            self._has_failed = error is not None

    async def _save(self) -> Exception | None:
        steps, self._unsaved = [*self._unsaved], {}
        if self._is_deleted:
            return None
        try:
            update = TraceUpdate.of(self._trace, steps)
            self.number = await asyncio.to_thread(save_trace, self._database, self.number, update)
        except Exception as error:  # a failure to save must not fail the program
            _log.error("the trace could not be saved", exc_info=error)
            if isinstance(error, DamageError):
                self.number, steps = None, [*self._trace.steps, *self._trace.counts]
            self._unsaved = dict.fromkeys([*steps, *self._unsaved])
            return error
        self._is_deleted = self.number is None
        return None
