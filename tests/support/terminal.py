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
    def __init__(self, *arguments, size=(80, 24), env=None):
        self._fd, child = pty.openpty()
        fcntl.ioctl(child, termios.TIOCSWINSZ, struct.pack("4H", size[1], size[0], 0, 0))
        self.screen = _Screen(*size)
        self.output = b""
        self._emulator = pyte.ByteStream(self.screen)
        self.process = subprocess.Popen(
            [COMMAND, *arguments],
            stdin=child,
            stdout=child,
            stderr=child,
            env=os.environ | {"TERM": "xterm-256color"} | (env or {}),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(child)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._fd)

    @property
    def text(self):
        return "\n".join(self.screen.display)

    def type(self, keys):
        os.write(self._fd, keys.encode())

    def hover(self, text):
        y, line = next((y, line) for y, line in enumerate(self.screen.display) if text in line)
        self.type(f"\x1b[<35;{line.index(text) + 1};{y + 1}M")

    def wait_for(self, text):
        self.wait_until(lambda: text in self.text)

    def wait_for_exit(self):
        self.wait_until(lambda: self.process.poll() is not None)
        while self._read():
            pass
        return self.process.returncode

    def wait_until(self, condition):
        deadline = time.monotonic() + 45
        while not condition():
            assert time.monotonic() < deadline, f"Gave up waiting. The screen:\n{self.text}"
            self._read()

    def _read(self):
        try:
            data = os.read(self._fd, 1 << 16) if select.select([self._fd], [], [], 0.02)[0] else b""
        except OSError:
            return False
        self.output += data
        self._emulator.feed(data)
        return bool(data)
