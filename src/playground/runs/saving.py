"""Adding finished runs to history, off the event loop. History may fail, but never the run."""

import asyncio
from collections.abc import Callable

from playground.core.comparison import Comparison
from playground.core.log import get_logger
from playground.history.database import DamageError
from playground.history.entries import History
from playground.history.outline import as_run
from playground.history.patience import BRIEF_PATIENCE_S, wait_out
from playground.history.save_tracker import SaveTracker

_log = get_logger(__name__)


class HistoryWriter:
    def __init__(self, history: History, interactive: bool = False) -> None:
        """An `interactive` writer says when it waits for a lock or for room, and can be stopped."""
        self._history = history
        self._turn, self._given_up = asyncio.Lock(), asyncio.Event()
        if interactive:
            history.database.patience_s, history.database.on_wait = BRIEF_PATIENCE_S, lambda _: None
        else:
            self.stop_waiting()  # the database's own wait for a lock is the only one

    async def save(
        self, noun: str, warn: Callable[[str], None], write: Callable[[History], int]
    ) -> int | None:
        """Call `write` on a thread, and return the new entry's ID, or None after a warning."""
        number = None

        async def attempt() -> Exception | None:
            nonlocal number
            try:
                try:
                    number = await asyncio.to_thread(write, self._history)
                except DamageError as damage:
                    number = await asyncio.to_thread(write, self._history)
                    warn(str(damage))
            except Exception as error:
                return error
            return None

        async with self._turn:
            if error := await wait_out(attempt, warn, self._given_up):
                _log.error("history could not be saved", exc_info=error)
                warn(f"This {noun} was not saved to history. {error}")
        return number

    def stop_waiting(self) -> None:
        self._given_up.set()

    async def aclose(self) -> None:
        async with self._turn:
            self._history.database.close()


def save_comparison(comparison: Comparison, history: History) -> int:
    update = SaveTracker().unsaved(as_run(comparison))
    version = update and history.save(update)
    assert version, "a new entry has nothing to conflict with"
    return version.id
