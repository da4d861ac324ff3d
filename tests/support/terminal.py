"""The installed command on a real pseudo-terminal, read through a terminal emulator."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

import pyte

COMMAND = str(Path(sys.executable).with_name("playground"))


class _Screen(pyte.Screen):
    def report_device_status(self, *_, **__):
        """pyte fails on the private queries that Textual sends."""


class Terminal:
    def __init__(self, *arguments, size=(80, 24), env=None, program=COMMAND, inherit=True):
        self._fd, child = pty.openpty()
        self._screen = _Screen(*size)
        self._emulator = pyte.ByteStream(self._screen)
        self._emulated = 0
        self.output = bytearray()
        self.resize(*size)
        self.modes_before = self.modes
        self.started = time.monotonic()
        self.process = subprocess.Popen(
            [program, *arguments],
            stdin=child,
            stdout=child,
            stderr=child,
            env=(dict(os.environ) if inherit else {}) | {"TERM": "xterm-256color"} | (env or {}),
            cwd=None if inherit else env["HOME"],
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(child)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.hang_up()

    @property
    def screen(self):
        """Emulating is slow, so it waits until somebody looks."""
        self._emulator.feed(bytes(self.output[self._emulated :]))
        self._emulated = len(self.output)
        return self._screen

    @property
    def text(self):
        return "\n".join(self.screen.display)

    @property
    def modes(self):
        return termios.tcgetattr(self._fd)

    def resize(self, width, height):
        self._screen.resize(height, width)
        fcntl.ioctl(self._fd, termios.TIOCSWINSZ, struct.pack("4H", height, width, 0, 0))

    def hang_up(self):
        if self._fd is not None:
            os.close(self._fd)
        self._fd = None

    def type(self, keys):
        data = keys if isinstance(keys, bytes) else keys.encode()
        for at in range(0, len(data), 1024):
            while not select.select([], [self._fd], [], 0)[1]:
                self.read()
            os.write(self._fd, data[at : at + 1024])

    def point(self, x, y):
        self.type(f"\x1b[<35;{x + 1};{y + 1}M")

    def hover(self, text):
        y, line = next((y, line) for y, line in enumerate(self.screen.display) if text in line)
        self.point(line.index(text), y)

    def wait_for(self, text):
        self.wait_until(lambda: text in self.text)

    def wait_for_exit(self):
        self.wait_until(lambda: self.process.poll() is not None)
        while self.read():
            pass
        return self.process.returncode

    def wait_until(self, condition, timeout=45):
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline, f"Gave up waiting. The screen:\n{self.text}"
            self.read()

    def read(self, timeout=0.02):
        if self._fd is None:
            time.sleep(timeout)
            return False
        try:
            ready = select.select([self._fd], [], [], timeout)[0]
            data = os.read(self._fd, 1 << 20) if ready else b""
        except OSError:
            return False
        self.output += data
        return bool(data)
