"""Saving the calls of a Python client to history, each as a comparison with one pane."""

import asyncio
from typing import Any

from playground.api.background import BackgroundLoop
from playground.core.comparison import Comparison, Lineup, PaneSetup
from playground.core.conversation_tree import ConversationTree, Origin, Turn
from playground.core.log import get_logger
from playground.core.reply import Reply
from playground.storage.database import DamageError
from playground.storage.history import History, history_path
from playground.storage.outline import as_run
from playground.storage.save_tracker import SaveTracker

_log = get_logger(__name__)


class CallHistory:
    """Writes on a thread of its own, so that a slow disk holds up no other call's stream."""

    def __init__(self) -> None:
        self._history = History(history_path())
        self._writer = BackgroundLoop("playground history")

    async def save(self, reply: Reply) -> str:
        """Save a reply that has ended, and return a warning for the caller if there is one."""
        try:
            return await asyncio.wrap_future(self._writer.call(lambda: self._write(reply)))
        except Exception as error:  # history may fail, but never the call
            _log.error("history could not be saved", exc_info=error)
            return f"This reply was not saved to history. {error}"

    async def aclose(self) -> None:
        async def close() -> None:
            self._history.database.close()

        self._writer.stop_after(close())
        self._writer.join()

    def _write(self, reply: Reply) -> str:
        update = SaveTracker().unsaved(as_run(_comparison_of(reply)))
        assert update
        try:
            self._history.save(update)
        except DamageError as error:
            self._history.save(update)
            return str(error)
        return ""


def _comparison_of(reply: Reply) -> Comparison:
    request, tree = reply.request, ConversationTree()
    tree.add(Turn(reply, origin=Origin.SCORED if reply.is_score else Origin.ASKED))
    params: dict[str, Any] = dict(request.params)
    lineup = Lineup(
        [PaneSetup(reply.model, label=reply.label)],
        params,
        request.mode,
        request.system,
        request.prefill,
        tools=request.tools,
        tool_choice=request.tool_choice,
        schema=request.schema,
    )
    return Comparison(lineup, [tree], created=reply.created)
