"""The app's end of a worker process."""

import asyncio
import itertools
import os
import pickle
import signal
import sys
import weakref
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import Any, TypeAlias

from playground.core.diff import LogitBlock
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Progress, Status
from playground.core.log import get_logger
from playground.providers.local.core_share import CoreShare
from playground.providers.local.ipc import (
    HEADER,
    Cancel,
    Command,
    Job,
    Outcome,
    Proceed,
    Report,
    Setup,
    ShareCores,
    frame,
)

_log = get_logger(__name__)
_Outcomes: TypeAlias = asyncio.Queue[Outcome]

_EXIT_S = 1.0
_STDERR_KEPT = 4096
# NumPy's own thread pool would spin against the model's, and the sampler has no use for it.
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}


_input_pipes: "weakref.WeakSet[Any]" = weakref.WeakSet()


def _let_go_of_workers() -> None:
    """Give up a forked child's copy of each worker's input, which would keep that worker alive."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for pipe in list(_input_pipes):
        if not pipe.closed:
            os.dup2(nowhere, pipe.fileno())
    os.close(nowhere)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go_of_workers)


class WorkerProcess:
    """Starts a worker, sends it jobs, and hands each job its reports."""

    def __init__(self, setup: Setup, cores: CoreShare) -> None:
        self._model = setup.arguments["model"]
        self._cores = cores
        self._jobs: dict[int, _Outcomes] = {}
        self._numbers = itertools.count()
        self._unsent = [frame(setup)]
        self._stdin: asyncio.StreamWriter | None = None
        self._loading: Progress | None = None
        self._closing = asyncio.Event()
        self._retired = False
        self._stderr = b""
        self._pid, self._loaded = 0, False
        self.task = asyncio.create_task(self._supervise())

    @property
    def usable(self) -> bool:
        return not self._closing.is_set()

    def memory(self) -> int:
        """Return the bytes of main memory that it holds, or 0 unless it has loaded its model."""
        import psutil

        with suppress(psutil.Error):
            return (
                psutil.Process(self._pid).memory_info().rss if self._loaded and self.usable else 0
            )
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

    def send(self, command: Command) -> None:
        if self._stdin is None:
            self._unsent.append(frame(command))
        elif not self._stdin.is_closing():
            self._stdin.write(frame(command))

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
            self._close_if_unwanted()

    def _close_if_unwanted(self) -> None:
        # Loading goes on for the next run's sake, but a download uses the user's line.
        downloading = self._loading and self._loading.status is Status.DOWNLOADING
        if not self._jobs and (downloading or self._retired):
            self.close()

    async def _supervise(self) -> None:
        try:
            cause = await self._run_process()
        except OSError as error:
            cause = f"could not be started: {error}"
        self.close()
        failure = ModelError(ErrorKind.LOCAL_MODEL, f"The model's process {cause}")
        for outcomes in self._jobs.values():
            outcomes.put_nowait(failure)

    async def _run_process(self) -> str:
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            "-P",  # a torch.py in the user's folder is not torch
            "-m",
            "playground.providers.local.worker",
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            env=_ENVIRONMENT | dict(os.environ),
            start_new_session=True,  # out of reach of the terminal and its Ctrl-C
        )
        _log.info("worker %d started for %s", process.pid, self._model)
        assert process.stdin
        assert process.stdout
        assert process.stderr
        self._stdin, self._pid = process.stdin, process.pid
        if pipe := process.stdin.get_extra_info("pipe"):
            _input_pipes.add(pipe)
        self._stdin.writelines(self._unsent)
        self._unsent.clear()
        readers = asyncio.gather(
            self._read_reports(process.stdout), self._read_stderr(process.stderr)
        )
        try:
            await self._closing.wait()
        finally:
            self._stdin.close()
            try:
                await asyncio.wait_for(readers, _EXIT_S)
                await asyncio.wait_for(process.wait(), _EXIT_S)
            except TimeoutError:
                with suppress(ProcessLookupError):
                    process.kill()
        status = await process.wait()
        _log.info("worker %d exited with status %d", process.pid, status)
        return _explain_exit(status, self._stderr)

    async def _read_reports(self, pipe: asyncio.StreamReader) -> None:
        try:
            while True:
                (size,) = HEADER.unpack(await pipe.readexactly(HEADER.size))
                self._deliver(pickle.loads(await pipe.readexactly(size)))
        except asyncio.IncompleteReadError:
            pass
        finally:
            self.close()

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

    async def _read_stderr(self, pipe: asyncio.StreamReader) -> None:
        while data := await pipe.read(65536):
            _log.debug("worker for %s: %s", self._model, data.decode(errors="replace").rstrip())
            self._stderr = (self._stderr + data)[-_STDERR_KEPT:]


def _explain_exit(code: int, stderr: bytes) -> str:
    again = "Run again to load the model afresh."
    if code < 0 and -code == getattr(signal, "SIGKILL", None):
        return f"was killed, perhaps for lack of memory. {again}"
    if code < 0:
        return f"was ended by a signal ({signal.strsignal(-code)}). {again}"
    last_words = stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return f"ended with status {code}{f' ({last_words})' if last_words else ''}. {again}"
