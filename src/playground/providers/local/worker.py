"""The worker process: holds one model, and decodes for every pane that uses it.

It lives exactly as long as its standard input is open, so it cannot outlast the app.
"""

import os
import pickle
import pkgutil
import queue
import signal
import sys
import threading
import time
from collections.abc import Generator
from typing import BinaryIO

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Event, Progress, Status, Usage
from playground.providers.local.backend import Abandoned, Backend, Loader
from playground.providers.local.decode import decode
from playground.providers.local.messages import (
    HEADER,
    Cancel,
    Count,
    Describe,
    Generate,
    Job,
    Report,
    Setup,
    Share,
    frame,
)

_CLEAN_UP_S = 0.5


class Worker:
    def __init__(self, commands: BinaryIO, reports: BinaryIO) -> None:
        self._commands = commands
        self._reports = reports
        self._writing = threading.Lock()  # downloads report from threads of their own
        self._inbox: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self._wanted: set[int] = set()
        self._running: dict[int, Generator[list[Event], None, None]] = {}
        self._busy_workers = 1
        self._backend: Backend | None = None
        setup = self._read()
        if not isinstance(setup, Setup):
            sys.exit()
        self._loader: Loader = pkgutil.resolve_name(setup.loader)(**setup.arguments)

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        while True:
            while not self._running or not self._inbox.empty():
                job = self._inbox.get()
                self._running[job.job] = self._steps(job)
            for number in list(self._running):
                if not self._advance(number):
                    del self._running[number]
                    self._wanted.discard(number)

    def _advance(self, job: int) -> bool:
        """Take one step of a job, and say whether it has more."""
        if job not in self._wanted:
            self._running[job].close()
            return False
        try:
            if self._backend:
                self._backend.share_cores(self._busy_workers)
            events = next(self._running[job], None)
        except Abandoned:
            return False
        except Exception as error:
            self._send(Report(job, ModelError.wrap(error, ErrorKind.LOCAL_MODEL)))
            return False
        if events != []:
            self._send(Report(job, events))
        return events is not None

    def _steps(self, job: Job) -> Generator[list[Event], None, None]:
        match job:
            case Describe():
                yield [self._backend.capabilities if self._backend else self._loader.describe()]
            case Count(_, request):
                yield [Usage(prompt_tokens=self._load().encode(request).length)]
            case Generate(number, request):
                backend = self._load()
                yield [backend.capabilities, Progress(Status.WAITING)]
                yield from decode(backend, request, lambda: number not in self._wanted)

    def _load(self) -> Backend:
        if self._backend is None:
            self._backend = self._loader.load(lambda event: self._send(Report(None, [event])))
            self._send(Report(None, [Progress(Status.WAITING)]))
        return self._backend

    def _listen(self) -> None:
        """Runs beside the model, so that a cancel or the app's death is seen in mid-step."""
        while (command := self._read()) is not None:
            match command:
                case Cancel(job):
                    self._wanted.discard(job)
                case Share(busy_workers):
                    self._busy_workers = busy_workers
                case Describe() | Generate() | Count():
                    self._wanted.add(command.job)
                    self._inbox.put(command)
        if self._backend is None and sys.platform != "win32":
            # Unwinding the main thread lets a download remove its partial file.
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
            time.sleep(_CLEAN_UP_S)
        os._exit(0)

    def _read(self) -> object:
        header = self._commands.read(HEADER.size)
        if len(header) < HEADER.size:
            return None
        (size,) = HEADER.unpack(header)
        data = self._commands.read(size)
        return pickle.loads(data) if len(data) == size else None

    def _send(self, report: Report) -> None:
        with self._writing:
            self._reports.write(frame(report))
            self._reports.flush()


def main() -> None:
    # Libraries print and prompt. Keep the real pipes to ourselves, where they cannot reach them.
    commands, reports = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        Worker(commands, reports).serve()
    except (KeyboardInterrupt, BrokenPipeError):
        os._exit(0)


if __name__ == "__main__":
    main()
