"""A worker in another process: a child that ends with this program, or one that is kept."""

import asyncio
import os
import pickle
import signal
import socket
import sys
import weakref
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from playground.core.log import get_logger
from playground.providers.local.core_share import CoreShare
from playground.providers.local.ipc import (
    HEADER,
    WORKER_VARIABLES,
    Command,
    Dismiss,
    Setup,
    frame,
    python_module,
)
from playground.providers.local.link import WorkerLink

if TYPE_CHECKING:
    from playground.providers.local.kept.notes import Note

_log = get_logger(__name__)
_EXIT_S = 1.0
_STDERR_KEPT = 4096
_input_pipes: "weakref.WeakSet[Any]" = weakref.WeakSet()


def _close_worker_pipes() -> None:
    """In a forked child, close each worker's input, which would otherwise keep it alive."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for pipe in list(_input_pipes):
        with suppress(OSError, ValueError):  # it is closed
            os.dup2(nowhere, pipe.fileno())
    os.close(nowhere)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_worker_pipes)


class WorkerProcess(WorkerLink):
    def __init__(self, setup: Setup, model: str, cores: CoreShare, keep_s: float) -> None:
        """`model` is its whole name. It stays loaded for `keep_s` after this link has closed."""
        self._setup, self._model, self._keep_s = setup, model, keep_s
        self._unsent = [frame(setup)]
        self._input: asyncio.StreamWriter | None = None
        self._stderr, self._pid = b"", 0
        super().__init__(cores)

    def memory(self) -> int:
        """Return the bytes of main memory that it holds, or 0 unless it has loaded its model."""
        import psutil

        with suppress(psutil.Error):
            return (
                psutil.Process(self._pid).memory_info().rss if self._loaded and self.usable else 0
            )
        return 0

    def send(self, command: Command) -> None:
        if self._input is None:
            self._unsent.append(frame(command))
        elif self.usable and not self._input.is_closing():
            self._input.write(frame(command))

    async def _serve(self) -> str:
        if sys.platform != "win32" and (kept := await asyncio.to_thread(self._find_kept)):
            return await self._serve_kept(*kept)
        return await self._serve_child()

    def _find_kept(self) -> "tuple[socket.socket, Note] | None":
        from playground.providers.local.kept.connecting import connect

        return connect(self._setup, self._model, self._keep_s)

    async def _serve_kept(self, connection: socket.socket, note: "Note") -> str:
        reports, commands = await asyncio.open_unix_connection(sock=connection)
        _log.info("kept worker %d serves %s", note.pid, self._model)
        self._begin(commands, note.pid, connection)
        reader = asyncio.create_task(self._read_reports(reports))
        try:
            await self._closing.wait()
        finally:
            # The worker closes its end once it has noted its time, or has ended.
            with suppress(OSError):
                commands.write(frame(Dismiss()) if self._retired else b"")
                commands.write_eof()
                await asyncio.wait_for(reader, _EXIT_S)
            commands.close()
        return "was stopped, or has crashed."

    async def _serve_child(self) -> str:
        process = await asyncio.create_subprocess_exec(
            *python_module("playground.providers.local.worker"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            env=WORKER_VARIABLES | dict(os.environ),
            start_new_session=True,  # out of reach of the terminal and its Ctrl-C
        )
        _log.info("worker %d started for %s", process.pid, self._model)
        assert process.stdin
        assert process.stdout
        assert process.stderr
        self._begin(process.stdin, process.pid, process.stdin.get_extra_info("pipe"))
        readers = asyncio.gather(
            self._read_reports(process.stdout), self._read_stderr(process.stderr)
        )
        try:
            await self._closing.wait()
        finally:
            process.stdin.close()
            try:
                await asyncio.wait_for(readers, _EXIT_S)
                await asyncio.wait_for(process.wait(), _EXIT_S)
            except TimeoutError:
                with suppress(ProcessLookupError):
                    process.kill()
        status = await process.wait()
        _log.info("worker %d exited with status %d", process.pid, status)
        return _explain_exit(status, self._stderr)

    def _begin(self, commands: asyncio.StreamWriter, pid: int, pipe: object) -> None:
        self._input, self._pid = commands, pid
        if pipe:
            _input_pipes.add(pipe)
        commands.writelines(self._unsent)
        self._unsent.clear()

    async def _read_reports(self, pipe: asyncio.StreamReader) -> None:
        try:
            while True:
                (size,) = HEADER.unpack(await pipe.readexactly(HEADER.size))
                self._deliver(pickle.loads(await pipe.readexactly(size)))
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            self.close()

    async def _read_stderr(self, pipe: asyncio.StreamReader) -> None:
        while data := await pipe.read(65536):
            _log.debug("worker for %s: %s", self._model, data.decode(errors="replace").rstrip())
            self._stderr = (self._stderr + data)[-_STDERR_KEPT:]


def _explain_exit(code: int, stderr: bytes) -> str:
    if code < 0 and -code == getattr(signal, "SIGKILL", None):
        return "was killed, perhaps for lack of memory."
    if code < 0:
        return f"was ended by a signal ({signal.strsignal(-code)})."
    last_line = stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return f"ended with status {code}{f' ({last_line})' if last_line else ''}."
