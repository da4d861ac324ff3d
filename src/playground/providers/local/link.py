"""The app's end of a worker, wherever that runs."""

import asyncio
import itertools
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable
from typing import Any, TypeAlias

from playground.core.diff import LogitBlock
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Progress, Status
from playground.providers.local.core_share import CoreShare
from playground.providers.local.ipc import (
    Cancel,
    Command,
    Job,
    Outcome,
    Proceed,
    Report,
    ShareCores,
)

_Outcomes: TypeAlias = asyncio.Queue[Outcome]


class WorkerLink(ABC):
    """Starts a worker, sends it jobs, and hands each job its reports."""

    def __init__(self, cores: CoreShare) -> None:
        self._cores = cores
        self._jobs: dict[int, _Outcomes] = {}
        self._numbers = itertools.count()
        self._loading: Progress | None = None
        self._closing = asyncio.Event()
        self._retired = self._loaded = False
        self.task = asyncio.create_task(self._supervise())

    @property
    def usable(self) -> bool:
        return not self._closing.is_set()

    def memory(self) -> int:
        """Return the bytes of main memory that it holds for itself."""
        return 0

    def close(self) -> None:
        """Ask the worker to end. `task` is done once it has."""
        self._closing.set()

    def retire(self) -> None:
        """End the worker once it has no job."""
        self._retired = True
        self._close_if_unwanted()

    def share_cores(self, workers: int) -> None:
        self.send(ShareCores(workers))

    @abstractmethod
    def send(self, command: Command) -> None: ...

    async def run(self, make_job: Callable[[int], Job]) -> AsyncGenerator[Any, None]:
        """Send a job, and yield its events, and any other answer that it gets."""
        number = next(self._numbers)
        outcomes = self._jobs[number] = _Outcomes()
        try:
            self._cores.mark(self, busy=True)
            self.send(make_job(number))
            if self._loading:
                yield self._loading
            while (outcome := await outcomes.get()) is not None:
                if isinstance(outcome, ModelError):
                    self._loading = None
                    raise outcome
                if isinstance(outcome, LogitBlock):
                    self.send(Proceed(number))
                for event in outcome if isinstance(outcome, list) else [outcome]:
                    yield event
        finally:
            del self._jobs[number]
            self.send(Cancel(number))
            self._cores.mark(self, busy=bool(self._jobs))
            if not self._jobs:
                self._rest()
            self._close_if_unwanted()

    def _close_if_unwanted(self) -> None:
        # Loading continues, to help the next run. A download stops, since it uses bandwidth.
        downloading = self._loading and self._loading.status is Status.DOWNLOADING
        if not self._jobs and (downloading or self._retired):
            self.close()

    async def _supervise(self) -> None:
        try:
            cause = await self._serve()
        except Exception as error:  # whatever it is, its jobs must not wait for ever
            cause = f"could not be started: {error}."
        self.close()
        failure = ModelError(
            ErrorKind.LOCAL_MODEL, f"The model's process {cause}", "Run again to reload the model."
        )
        for outcomes in self._jobs.values():
            outcomes.put_nowait(failure)

    @abstractmethod
    async def _serve(self) -> str:
        """Run the worker until it is closed, and return a clause that says how it ended."""

    def _rest(self) -> None:  # noqa: B027
        """Note that its last job has ended."""

    def _deliver(self, report: Report) -> None:
        if report.job is not None:
            if outcomes := self._jobs.get(report.job):
                outcomes.put_nowait(report.outcome)
            return
        match report.outcome:
            case [Progress(status) as progress]:
                self._loading = None if status is Status.WAITING else progress
                self._loaded = status is Status.WAITING
        for outcomes in self._jobs.values():
            outcomes.put_nowait(report.outcome)
        self._close_if_unwanted()
