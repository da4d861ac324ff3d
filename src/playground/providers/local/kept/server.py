"""A kept worker's process, which serves any number of commands until its time is up."""

import json
import os
import pkgutil
import queue
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO, TypeAlias

from msgspec import structs

from playground.config.files import stamp_of
from playground.core.errors import ModelError
from playground.core.events import Event, Progress, Status
from playground.providers.local.interface import Loader, ReadsFiles
from playground.providers.local.ipc import (
    Cancel,
    Dismiss,
    Job,
    Proceed,
    Report,
    Setup,
    ShareCores,
    frame,
    read_message,
)
from playground.providers.local.kept.connecting import ACCEPTED, REFUSED
from playground.providers.local.kept.notes import kept_workers
from playground.providers.local.worker import Worker, exit_soon

# The clock is read this often, since a timer stands still while the machine sleeps.
_LONGEST_WAIT_S = 5
_FIRST_COMMAND_S = 30
_Stamps: TypeAlias = dict[Path, tuple[int, ...] | None]


class _Command:
    """One connection. It has a writer of its own, so that a suspended command blocks no other."""

    def __init__(self, connection: socket.socket) -> None:
        self.jobs: dict[int, int] = {}
        """The worker's number for each of the command's own."""
        self.outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._write, args=(connection,), daemon=True).start()

    def _write(self, connection: socket.socket) -> None:
        with suppress(OSError):
            while data := self.outbox.get():
                connection.sendall(data)


class Keeper:
    """Passes the commands' jobs to one `Worker`, and ends the process when it is not wanted."""

    def __init__(self) -> None:
        self.workers: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        """Gets the worker, once the first command has said what to load."""
        self._worker: Worker | None = None
        self._loader: Loader | None = None
        self._changed = threading.Condition()
        self._commands: set[_Command] = set()
        self._owners: dict[int, tuple[_Command, int]] = {}
        self._numbers = count()
        self._folder = Path.cwd()
        own = [each for name, each in sys.modules.items() if name.startswith("playground.")]
        self._code = self._stamp(Path(each.__file__) for each in own if each.__file__)
        self._loaded_from: _Stamps | None = None
        self._ends_at = 0.0
        self._is_retired = False

    def listen(self, listener: socket.socket) -> None:
        while True:
            threading.Thread(target=self._serve, args=(listener.accept()[0],), daemon=True).start()

    def keep_time(self) -> None:
        with self._changed:
            self._changed.wait(_FIRST_COMMAND_S if not self._commands else 0)
            while True:
                self._end_if_unwanted()
                left = _LONGEST_WAIT_S if self._commands else self._ends_at - time.time()
                self._changed.wait(min(left, _LONGEST_WAIT_S))

    def _serve(self, connection: socket.socket) -> None:
        with connection, connection.makefile("rb") as messages, suppress(OSError, ValueError):
            greeting = json.loads(messages.readline())
            with self._changed:
                if not self._suits(Path(greeting["folder"])):
                    self._end_if_unwanted()
                    connection.sendall(REFUSED)
                    return
                self._commands.add(command := _Command(connection))
                command.outbox.put(ACCEPTED)
                self._note_change()
            try:
                self._pass_on(command, messages)
            finally:
                self._leave(command, greeting["seconds"])

    def _pass_on(self, command: _Command, messages: BinaryIO) -> None:
        while (message := read_message(messages)) is not None:
            with self._changed:
                match message:
                    case Setup():
                        self._set_up(message, command)
                    case Dismiss():
                        self._is_retired |= self._commands == {command}
                    case Job() if self._worker:
                        number = command.jobs[message.job] = next(self._numbers)
                        self._owners[number] = command, message.job
                        self._worker.accept(structs.replace(message, job=number))
                    case Cancel(job):
                        self._cancel(command, job)
                    case Proceed(job) if self._worker and job in command.jobs:
                        self._worker.accept(Proceed(command.jobs[job]))
                    case ShareCores() if self._worker:
                        self._worker.accept(message)

    def _set_up(self, setup: Setup, command: _Command) -> None:
        if self._worker is None:
            self._loader = loader = pkgutil.resolve_name(setup.loader)(**setup.arguments)
            self._worker = Worker(loader, self._report, setup.speculate)
            self.workers.put(self._worker)
        elif self._worker.has_loaded:
            ready: list[Event] = [Progress(Status.WAITING)]
            command.outbox.put(frame(Report(None, ready)))

    def _cancel(self, command: _Command, job: int) -> None:
        if self._worker and (number := command.jobs.pop(job, None)) is not None:
            del self._owners[number]
            self._worker.accept(Cancel(number))

    def _leave(self, command: _Command, seconds: float) -> None:
        with self._changed:
            for job in [*command.jobs]:
                self._cancel(command, job)
            command.outbox.put(b"")
            self._commands.remove(command)
            self._ends_at = max(self._ends_at, time.time() + seconds)
            self._end_if_unwanted()
            self._note_change()

    def _report(self, report: Report) -> None:
        with self._changed:
            if report.job is None:
                if report.outcome == [Progress(Status.LOADING)]:  # which precedes any reading
                    self._loaded_from = self._stamp(self._files())
                for command in self._commands:
                    command.outbox.put(frame(report))
            elif report.job in self._owners:
                command, job = self._owners[report.job]
                command.outbox.put(frame(Report(job, report.outcome)))

    def _suits(self, folder: Path) -> bool:
        """Return whether a command in that folder would load just what this worker holds."""
        files = self._files()
        self._is_retired |= self._code != self._stamp(self._code)
        self._is_retired |= self._loaded_from not in (None, self._stamp(files))
        is_anywhere = bool(self._loaded_from is not None and all(map(Path.is_absolute, files)))
        return not self._is_retired and (is_anywhere or folder == self._folder)

    def _files(self) -> list[Path]:
        with suppress(ModelError, OSError):
            return self._loader.files() if isinstance(self._loader, ReadsFiles) else []
        return []

    def _stamp(self, files: Iterable[Path]) -> _Stamps:
        stamps: _Stamps = dict.fromkeys(files)
        for file in stamps:
            with suppress(OSError):
                stamps[file] = stamp_of((self._folder / file).stat())
        return stamps

    def _note_change(self) -> None:
        with suppress(OSError):  # the cache is full or gone, and the worker still ends on time
            for note in kept_workers():
                if note.pid == os.getpid():
                    structs.replace(note, ends_at=None if self._commands else self._ends_at).write()
        self._changed.notify()

    def _end_if_unwanted(self) -> None:
        has_loaded = bool(self._worker and self._worker.has_loaded)
        if not self._commands and (
            self._is_retired or not has_loaded or time.time() >= self._ends_at
        ):
            for note in kept_workers():
                if note.pid == os.getpid():
                    note.remove()
            exit_soon(has_loaded)


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    keeper, listener = Keeper(), socket.socket(fileno=int(sys.argv[1]))
    listener.set_inheritable(False)
    try:
        threading.Thread(target=keeper.listen, args=(listener,), daemon=True).start()
        threading.Thread(target=keeper.keep_time, daemon=True).start()
        keeper.workers.get().serve()
    except KeyboardInterrupt:
        os._exit(0)


if __name__ == "__main__":
    main()
