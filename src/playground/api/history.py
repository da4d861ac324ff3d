"""Saving the calls of a Python client to history, each as a diff or a comparison with one pane."""

import asyncio

from playground.api.background import BackgroundLoop
from playground.core.comparison import comparison_of
from playground.core.conversation_tree import Turn
from playground.core.diff import Diff
from playground.core.log import get_logger
from playground.history.database import DamageError
from playground.history.entries import History, history_path
from playground.history.outline import as_run
from playground.history.save_tracker import SaveTracker
from playground.runs.diff.store import save_diff

_log = get_logger(__name__)


class CallHistory:
    """Writes on a thread of its own, so that a slow disk holds up no other call's stream."""

    def __init__(self) -> None:
        self._history = History(history_path())
        self._writer = BackgroundLoop("playground history")

    async def save(self, made: Turn | Diff) -> tuple[int | None, str]:
        """Save what has ended. Return its number, and a warning for the caller if there is one."""
        try:
            return await asyncio.wrap_future(self._writer.call(lambda: self._write(made)))
        except Exception as error:  # history may fail, but never the call
            _log.error("history could not be saved", exc_info=error)
            noun = "diff" if isinstance(made, Diff) else "reply"
            return None, f"This {noun} was not saved to history. {error}"

    async def aclose(self) -> None:
        async def close() -> None:
            self._history.database.close()

        self._writer.stop_after(close())
        self._writer.join()

    def _write(self, made: Turn | Diff) -> tuple[int | None, str]:
        try:
            return self._write_once(made), ""
        except DamageError as error:
            return self._write_once(made), str(error)

    def _write_once(self, made: Turn | Diff) -> int | None:
        if isinstance(made, Diff):
            return save_diff(self._history.database, made)
        update = SaveTracker().unsaved(as_run(comparison_of([made])))
        assert update
        version = self._history.save(update)
        return version.id if version else None
