"""The adapter for models that the user's program holds. Each gets a worker on a thread."""

import asyncio
import pkgutil
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

from playground.core.errors import ErrorKind, ModelError
from playground.providers.local.adapter import LocalAdapter
from playground.providers.local.core_share import CoreShare
from playground.providers.local.interface import Loader
from playground.providers.local.ipc import Command, Report
from playground.providers.local.link import WorkerLink
from playground.providers.local.worker import Worker

_IDLE_S = 1.0
_LOADER = "playground.providers.local.transformers.borrowed:BorrowedLoader"


def _borrow(model: Any, tokenizer: Any, without_adapter: bool) -> Any:
    return pkgutil.resolve_name(_LOADER)(model, tokenizer, without_adapter)


@dataclass
class _Loan:
    references: tuple[Callable[[], Any], Callable[[], Any]]
    """Weak ones to the model and its tokenizer, so that the user can free them."""
    without_adapter: bool
    loader: Loader | None
    """A new loader, which keeps them alive until a worker takes it."""


class WorkerThread(WorkerLink):
    def __init__(self, loader: Loader, cores: CoreShare) -> None:
        self._loop = asyncio.get_running_loop()
        self._worker = Worker(loader, self._report)
        self._timer: asyncio.TimerHandle | None = None
        super().__init__(cores)

    def send(self, command: Command) -> None:
        self._worker.accept(command)

    def _rest(self) -> None:
        # The caller may go on training at once, so no pass may still have the model.
        self._worker.wait_for_round()
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(_IDLE_S, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if not self._jobs:
            self.close()

    async def _serve(self) -> str:
        thread = threading.Thread(target=self._worker.serve, name="playground model", daemon=True)
        thread.start()
        try:
            await self._closing.wait()
        finally:
            self._worker.stop()
        await asyncio.to_thread(thread.join)
        self._worker.unload()
        return "was closed."

    def _report(self, report: Report) -> None:
        with suppress(RuntimeError):  # the client has closed
            self._loop.call_soon_threadsafe(self._deliver, report)


class InMemoryAdapter(LocalAdapter):
    def __init__(self, cores: CoreShare) -> None:
        super().__init__(self._start_thread, list)
        self._cores = cores
        self._loans: dict[str, _Loan] = {}
        self._lending = threading.Lock()

    def lend(self, model: Any, tokenizer: Any, without_adapter: bool) -> str:
        """Return a name for a model as it is now. Nothing that was cached of it is used again."""
        loader = _borrow(model, tokenizer, without_adapter)
        with self._lending:
            for number in count(1):
                name: str = loader.name + f"#{number}" * (number > 1)
                if (old := self._loans.get(name)) is None or (own := old.references[0]()) is None:
                    break
                is_same = own is model and old.references[1]() is tokenizer
                if is_same and old.without_adapter == without_adapter:
                    break
            self._loans[name] = _Loan(
                (weakref.ref(model), weakref.ref(tokenizer)), without_adapter, loader
            )
        return name

    def _worker_for(self, model: str) -> WorkerLink:
        if (loan := self._loans.get(model)) and loan.loader:
            self.release(model)
        return super()._worker_for(model)

    def _start_thread(self, model: str) -> WorkerLink:
        loan = self._loans.get(model)
        if loan is None or None in (held := [each() for each in loan.references]):
            problem = "This model is no longer in memory."
            raise ModelError(ErrorKind.INVALID_REQUEST, problem, "Pass (model, tokenizer) again.")
        loader = loan.loader or _borrow(held[0], held[1], loan.without_adapter)
        loan.loader = None
        return WorkerThread(loader, self._cores)
