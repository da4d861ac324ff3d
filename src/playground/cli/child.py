"""The command that is traced: starting it, passing signals on, and leaving nothing behind."""

import asyncio
import secrets
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from playground.cli.sentinel import MARKER, SIGNALS
from playground.core.errors import UsageError, reason

_SAME_SIGNAL_S = 0.1
"""How long the sentinel gets to report that a signal went to the whole process group."""


class Child:
    def __init__(self) -> None:
        self.exited: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        """Gets the exit status as a shell gives it: for a signal, 128 more than its number."""
        self.was_signalled = False
        self._marker = secrets.token_hex(16)
        self._process: asyncio.subprocess.Process | None = None
        self._sentinel: asyncio.subprocess.Process | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._had: dict[int, float] = {}
        """When the process group last got each signal."""
        self._shares_group = True
        self._ignored = [  # as under nohup
            each
            for each in SIGNALS
            if each.name == "SIGHUP" and signal.getsignal(each) is signal.SIG_IGN
        ]

    async def watch(self) -> None:
        """Start the sentinel, which has to be there before the command is."""
        self._sentinel = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "playground.cli.sentinel", self._marker),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    async def start(self, command: Sequence[str], env: Mapping[str, str], **options: Any) -> None:
        """Run the command, with our own streams unless `options` has others."""
        assert self._sentinel
        assert self._sentinel.stdin
        assert self._sentinel.stdout
        await self._sentinel.stdout.read(1)
        self._take_signals()
        try:
            self._process = await asyncio.create_subprocess_exec(
                *command, env={**env, MARKER: self._marker}, close_fds=False, **options
            )
        except OSError as error:
            raise UsageError(f"Cannot run {command[0]}: {reason(error)}.") from None
        self._shares_group = not options.get("start_new_session")
        self._sentinel.stdin.write(b"%d\n" % self._process.pid)
        self._tasks = [
            asyncio.create_task(self._wait(self._process)),
            asyncio.create_task(self._read_signals(self._sentinel.stdout)),
        ]

    async def aclose(self) -> None:
        """End the command if it still runs, and whatever it has started."""
        if self._sentinel and self._sentinel.stdin:
            self._sentinel.stdin.close()
            await self._sentinel.wait()
        self._send(signal.SIGTERM)  # in case the sentinel was killed
        await asyncio.gather(*self._tasks)

    def _take_signals(self) -> None:
        loop = asyncio.get_running_loop()
        for number in SIGNALS:
            if number in self._ignored:
                signal.signal(number, signal.SIG_IGN)
                continue
            try:
                loop.add_signal_handler(number, self._on_signal, number)
            except NotImplementedError:  # a Windows console sends Ctrl+C to all its programs
                signal.signal(number, lambda *_: setattr(self, "was_signalled", True))

    def _on_signal(self, number: int) -> None:
        loop = asyncio.get_running_loop()
        self.was_signalled, now = True, loop.time()

        def pass_on() -> None:
            had_it = self._had.pop(number, -1) > now - _SAME_SIGNAL_S
            if not (had_it and self._shares_group):
                self._send(number)

        loop.call_later(_SAME_SIGNAL_S, pass_on)

    def _send(self, number: int) -> None:
        if self._process and self._process.returncode is None:
            with suppress(ProcessLookupError):
                self._process.send_signal(number)

    async def _wait(self, process: asyncio.subprocess.Process) -> None:
        status = await process.wait()
        self.was_signalled |= status < 0
        self.exited.set_result(status if status >= 0 else 128 - status)

    async def _read_signals(self, reports: asyncio.StreamReader) -> None:
        while numbers := await reports.read(64):
            self._had |= dict.fromkeys(numbers, asyncio.get_running_loop().time())
