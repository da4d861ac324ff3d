"""The listed calls and the app's own server, both of which outlast the screen."""

import asyncio
import pkgutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from playground.core.comparison import Comparison
from playground.core.errors import UsageError
from playground.history.database import Database, TemporaryDatabase
from playground.history.entries import history_path
from playground.runs.calls.store import ListedCall, list_calls, load_call, trace_of_call
from playground.session.workbench import Workbench

if TYPE_CHECKING:
    from playground.runs.trace.steps import Trace
    from playground.server.listening import Server

Result = TypeVar("Result")
MOST_LISTED = 1000


class CallList:
    def __init__(self, saves: bool) -> None:
        self.calls: list[ListedCall] = []
        self.marked: set[int] = set()
        self.query, self.only_failed = "", False
        self.server: Server | None = None
        self._chosen: int | None = None
        """The chosen call's id. With None, the choice follows the newest call."""
        self._saves = saves
        self._database = Database(history_path())
        self._thread = ThreadPoolExecutor(1, "requests")
        self._switching = asyncio.Lock()

    @property
    def place(self) -> int:
        places = (at for at, call in enumerate(self.calls) if call.id == self._chosen)
        return next(places, len(self.calls) - 1)

    @property
    def chosen(self) -> ListedCall | None:
        return self.calls[self.place] if self.calls else None

    def choose(self, place: int, follows: bool = True) -> None:
        place = max(0, min(place, len(self.calls) - 1))
        is_last = follows and place == len(self.calls) - 1
        self._chosen = None if is_last or not self.calls else self.calls[place].id

    async def reload(self) -> None:
        def read(database: Database) -> list[ListedCall]:
            # A query would create the history file if there were none.
            exists = isinstance(database, TemporaryDatabase) or database.path.exists()
            return list_calls(database, words, failed, MOST_LISTED) if exists else []

        words, failed = self.query.split(), self.only_failed
        self.calls = await self._on_thread(read)

    async def load(self, number: int) -> Comparison:
        return await self._on_thread(partial(load_call, number=number))

    async def load_trace(self, number: int) -> "Trace":
        """Return the trace that a call is a step of, or raise `UsageError`."""

        def read(database: Database) -> "Trace":
            from playground.runs.trace.store import load_trace

            return load_trace(database, trace_of_call(database, number))

        return await self._on_thread(read)

    async def serve(self, workbench: Workbench, port: int, warn: Callable[[str], None]) -> None:
        """Start a server of the enabled panes' models, or stop the one that is running."""
        async with self._switching:
            if server := self.server:
                self.server = None
                await server.aclose()
            else:
                self.server = await self._make_server(workbench, port)
                self.server.warn = warn
                self.server.start()

    async def aclose(self) -> None:
        async with self._switching:
            if self.server:
                await self.server.aclose()
        await self._on_thread(Database.close)
        self._thread.shutdown()

    async def _make_server(self, workbench: Workbench, port: int) -> "Server":
        await asyncio.to_thread(pkgutil.resolve_name, "playground.server.listening")
        from playground.server.listening import Server
        from playground.server.names import ServedModels
        from playground.wire.served import ServedModel

        if not (panes := workbench.enabled):
            raise UsageError("Every pane is disabled, so there is no model to serve. Enable one.")
        for pane in panes:
            described = await asyncio.gather(
                workbench.client.capabilities(pane.model), return_exceptions=True
            )
            if isinstance(found := described[0], BaseException):
                raise UsageError(f"{pane.model} cannot be served. {found}")
            if found.download_bytes:
                raise UsageError(f"{pane.title} has not been downloaded. Run a prompt in it first.")
        if not (self._saves or isinstance(self._database, TemporaryDatabase)):
            await self._on_thread(Database.close)
            self._database = TemporaryDatabase()
        database = Database(history_path()) if self._saves else self._database
        models = ServedModels([ServedModel(pane.model, pane.label) for pane in panes])
        server = await asyncio.to_thread(Server, workbench.registry, models, database, port)
        server.client.limiter.sequential = workbench.limiter.sequential
        return server

    async def _on_thread(self, work: Callable[[Database], Result]) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, self._database)
