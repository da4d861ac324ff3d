"""Saving the workbench to history as it changes, on a thread of its own."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar
from weakref import WeakSet

from playground.core.comparison import Comparison
from playground.core.errors import ModelError, UsageError
from playground.core.log import get_logger
from playground.core.reply import Reply
from playground.history.database import DamageError
from playground.history.entries import History
from playground.history.outline import as_run
from playground.history.patience import BRIEF_PATIENCE_S, wait_out
from playground.history.save_tracker import SaveTracker
from playground.history.sessions import SessionSlot
from playground.session.workbench import Workbench

Result = TypeVar("Result")

_EVERY_S, _RETRY_S = 0.4, 3
_log = get_logger(__name__)


class Recorder:
    """Saves what is new on the workbench a few times a second, and catches up after a failure."""

    def __init__(
        self, workbench: Workbench, history: History, slot: SessionSlot | None = None
    ) -> None:
        self.history = history
        history.database.patience_s, history.database.on_wait = BRIEF_PATIENCE_S, lambda _: None
        self.warn: Callable[[str], None] = lambda _: None
        self.draft: Callable[[], str] = lambda: ""
        self.on_delete: Callable[[], object] = lambda: None
        self.problem = ""
        """Why the last save failed. The unsaved changes stay in memory, and are retried."""
        self.tracker = SaveTracker()
        self.saved_elsewhere: WeakSet[Reply] = WeakSet()
        """The replies of a set's rows. A comparison that has no others needs no entry."""
        self._workbench = workbench
        self._slot = slot
        self._slot_saved: object = None
        self._replaced: list[tuple[SaveTracker, Comparison]] = []
        self._thread = ThreadPoolExecutor(1, "history")
        self._timer: asyncio.TimerHandle | None = None
        self._saving = asyncio.Lock()
        self._tasks: set[asyncio.Task[object]] = set()
        self._closed = False
        self._given_up = asyncio.Event()
        self._owed: list[Callable[[History], object]] = []
        workbench.listeners.append(lambda _: self.touch())
        workbench.leaving.append(self._note_replaced)

    @property
    def number(self) -> int | None:
        """The open comparison's place in history, once it has one."""
        return self.tracker.version.id if self.tracker.version else None

    def touch(self, delay_s: float = _EVERY_S) -> None:
        """Save soon, since something may have changed."""
        if self._timer is None and not self._closed:
            self._timer = asyncio.get_running_loop().call_later(delay_s, self._start_saving)

    async def query(self, work: Callable[[History], Result]) -> Result:
        """Run `work` on history's thread, once all that is on the workbench is saved."""
        await asyncio.shield(self._spawn_save())  # a save that broke off would be written twice
        try:
            return await self._on_thread(lambda: work(self.history))
        except DamageError as error:
            self._begin_again(error)
            self.touch()
            raise

    async def open(self, number: int) -> None:
        if number != self.number:
            comparison, tracker = await self.query(lambda history: history.load(number))
            self._workbench.open(comparison)
            self.tracker = tracker

    async def rename(self, number: int, name: str) -> None:
        await self.query(lambda history: history.rename(number, name))
        if number == self.number:
            self._workbench.name = name

    async def delete(self, number: int) -> None:
        if number == self.number:
            self._workbench.start_new_chat()
        await self.query(lambda history: history.delete(number))
        self.on_delete()

    async def add(self, write: Callable[[History], int]) -> int | None:
        """Save an entry of another kind. Return its number, or None if it is saved later."""
        numbers: list[int] = []
        self._owed.append(lambda history: numbers.append(write(history)))
        await asyncio.shield(self._spawn_save())
        return numbers[0] if numbers else None

    async def save(self, clean_exit: bool = False) -> Exception | None:
        """Save all changes, and return the error if that fails."""
        async with self._saving:
            try:
                try:
                    await self._save_all(clean_exit)
                except DamageError as error:
                    self._begin_again(error)
                    await self._save_all(clean_exit)
            except Exception as error:  # history may fail, but never the app
                cause = error if isinstance(error, UsageError) else f"{ModelError.wrap(error)}."
                if not self.problem:
                    _log.error("history could not be saved", exc_info=error)
                    self.warn(f"Nothing is being saved. {cause}")
                self.problem = str(cause)
                self.touch(_RETRY_S)
                return error
            if self.problem:
                self.problem = ""
                self.warn("History works again, and has caught up.")
            return None

    def stop_waiting(self) -> None:
        """Have `aclose` give up on a history that is locked or has no room."""
        self._given_up.set()

    async def aclose(self, clean_exit: bool = True) -> None:
        """Save and close. Without `clean_exit`, the next launch restores this session."""
        self._closed = True
        if self._timer:
            self._timer.cancel()
        await asyncio.gather(*self._tasks)
        await wait_out(lambda: self.save(clean_exit), self.warn, self._given_up)
        await self._on_thread(self.history.database.close)
        if self._slot:
            self._slot.release()
        self._thread.shutdown()

    def _begin_again(self, error: DamageError) -> None:
        _log.error("history was damaged", exc_info=error)
        self.warn(str(error))
        self.tracker.forget()
        self._slot_saved = None

    def _note_replaced(self, comparison: Comparison) -> None:
        self._replaced.append((self.tracker, comparison))
        self.tracker = SaveTracker()
        with suppress(RuntimeError):  # before the loop starts, there is nothing to lose yet
            self.touch()

    def _start_saving(self) -> None:
        self._timer = None
        if len(self._tasks) < 2:  # one that is waiting will take this change too
            self._spawn_save()

    def _spawn_save(self) -> asyncio.Task[object]:
        self._tasks.add(task := asyncio.create_task(self.save()))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _save_all(self, clean_exit: bool) -> None:
        while self._replaced:
            await self._save_one(*self._replaced[0])
            del self._replaced[0]
        await self._save_one(self.tracker, self._workbench.comparison)
        while self._owed:
            await self._on_thread(lambda: self._owed[0](self.history))
            del self._owed[0]
        state = (self._workbench.lineup, self.draft(), self.number, clean_exit)
        if (slot := self._slot) and state != self._slot_saved:
            await self._on_thread(lambda: slot.save(*state))
            self._slot_saved = state

    async def _save_one(self, tracker: SaveTracker, comparison: Comparison) -> None:
        if tracker.version is None and self.saved_elsewhere.issuperset(comparison.replies()):
            return
        if (update := tracker.unsaved(as_run(comparison))) is None:
            return
        if version := await self._on_thread(lambda: self.history.save(update)):
            tracker.mark_saved(update, version)
        else:  # someone else has gone on with it, so neither of us may overwrite the other
            self.warn("This conversation was changed elsewhere, so it is saved as a new entry.")
            tracker.forget()
            await self._save_one(tracker, comparison)

    async def _on_thread(self, work: Callable[[], Result]) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)
