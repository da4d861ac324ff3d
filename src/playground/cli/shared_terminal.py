"""One terminal for a traced command and for the app, which take turns with it.

The command gets a pseudo-terminal of its own. While it is the command's turn, that is relayed to
the real one. While it is the app's, the command's output waits, and it reads no keys.
"""

import asyncio
import fcntl
import os
import signal
import stat
import termios
import threading
from contextlib import suppress
from typing import Any

from playground.core.errors import UsageError

_STREAMS = ("stdin", "stdout", "stderr")
_MOST_HELD = 64 * 2**20
"""The most bytes of output that wait. Past that, the command's own writes do."""
_LAST_WORDS_S, _LAST_OUTPUT_S = 0.02, 1
_WINDOW_SIZE = bytes(8)


class SharedTerminal:
    def __init__(self) -> None:
        """Put the terminal on our own three streams, or raise `UsageError` if there is none."""
        own = [os.dup(number) for number in range(len(_STREAMS))]
        if not all(map(os.isatty, own)):
            try:
                device = os.ttyname(0) if os.isatty(0) else os.ctermid()
                terminal = os.open(device, os.O_RDWR | os.O_NOCTTY)
            except OSError:
                raise UsageError(
                    "A breakpoint opens the app, which needs a terminal. Run this in one, or leave "
                    "out --break."
                ) from None
            for number in range(len(_STREAMS)):
                os.dup2(terminal, number)
        self._usual = termios.tcgetattr(0)
        self._master, self._slave = os.openpty()
        # The real terminal goes on adding carriage returns, for a pipeline that ends in it.
        unprocessed = [self._usual[0], self._usual[1] & ~termios.OPOST, *self._usual[2:]]
        termios.tcsetattr(self._slave, termios.TCSANOW, unprocessed)
        self._turn = threading.Condition()
        self._is_commands = False
        self._held: list[tuple[int, bytes]] = []
        self._held_size = 0
        self._relays = [self._relay(self._master, 2)]
        self._streams = [self._stream_for(number, given) for number, given in enumerate(own)]
        self._open = {self._slave, *self._streams}

    def options(self) -> dict[str, Any]:
        """Return the keywords with which to start the command."""

        def take_terminal() -> None:
            fcntl.ioctl(self._slave, termios.TIOCSCTTY, 0)

        streams = dict(zip(_STREAMS, self._streams, strict=True))
        return {**streams, "start_new_session": True, "preexec_fn": take_terminal}

    def give_to_command(self) -> None:
        keys: list[Any] = [*self._usual[:6], [*self._usual[6]]]
        keys[0] &= ~(termios.ICRNL | termios.INLCR | termios.IGNCR | termios.IXON)
        keys[3] &= ~(termios.ECHO | termios.ICANON | termios.ISIG | termios.IEXTEN)
        keys[6][termios.VMIN], keys[6][termios.VTIME] = 1, 0
        with suppress(termios.error):  # the terminal may have gone
            termios.tcsetattr(0, termios.TCSANOW, keys)
        self._resize()
        loop = asyncio.get_running_loop()
        loop.add_reader(0, self._pass_keys)
        self._on_resize = signal.signal(signal.SIGWINCH, self._resize)
        self._release_output()

    async def take_back(self) -> None:
        """End the command's turn, once what it printed just before has been shown."""
        try:
            await asyncio.sleep(_LAST_WORDS_S)
        finally:
            self._end_turn()

    def _end_turn(self) -> None:
        with self._turn:
            was_commands, self._is_commands = self._is_commands, False
        if was_commands:
            asyncio.get_running_loop().remove_reader(0)
            signal.signal(signal.SIGWINCH, self._on_resize)
            with suppress(termios.error):  # keys typed for the command must not act in the app
                termios.tcsetattr(0, termios.TCSAFLUSH, self._usual)

    def close(self) -> None:
        """Show the last of the output, once the command and all that it started have ended."""
        self._end_turn()
        self._release_output()
        while self._open:
            os.close(self._open.pop())
        for relay in self._relays:
            relay.join(_LAST_OUTPUT_S)

    def _stream_for(self, number: int, given: int) -> int:
        if os.isatty(given):
            return self._slave
        if number == 0 or not stat.S_ISFIFO(os.fstat(given).st_mode):
            return given
        read_end, write_end = os.pipe()  # what reads that pipe may well print to the terminal
        self._relays.append(self._relay(read_end, given))
        return write_end

    def _relay(self, source: int, target: int) -> threading.Thread:
        def copy() -> None:
            with suppress(OSError):  # which is how a pseudo-terminal ends
                while data := os.read(source, 2**16):
                    with self._turn:
                        self._turn.wait_for(
                            lambda: self._is_commands or self._held_size < _MOST_HELD
                        )
                        if self._is_commands:
                            _write(target, data)
                        else:
                            self._held.append((target, data))
                            self._held_size += len(data)

        thread = threading.Thread(target=copy, daemon=True)
        thread.start()
        return thread

    def _release_output(self) -> None:
        with self._turn:
            for target, data in self._held:
                _write(target, data)
            self._held, self._held_size, self._is_commands = [], 0, True
            self._turn.notify_all()

    def _pass_keys(self) -> None:
        keys = b""
        with suppress(OSError):
            keys = os.read(0, 1024)
        if keys:
            _write(self._master, keys)
        else:  # the terminal has gone
            asyncio.get_running_loop().remove_reader(0)

    def _resize(self, *_: object) -> None:
        with suppress(OSError):
            size = fcntl.ioctl(0, termios.TIOCGWINSZ, _WINDOW_SIZE)
            fcntl.ioctl(self._master, termios.TIOCSWINSZ, size)


def _write(target: int, data: bytes) -> None:
    with suppress(OSError):  # whatever was to read it has gone
        while data:
            data = data[os.write(target, data) :]
