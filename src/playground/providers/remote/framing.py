"""Cutting a response's bytes into events, and noticing a server that makes no progress.

httpx2 has a reader of server-sent events, but it drops what the standard does not know, and that
is where some servers put their errors. It also hides comments, by which a slow server shows that it
is alive.
"""

import codecs
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import NamedTuple

import httpx2

from playground.core.limits import LARGEST_EVENT

KEEP_ALIVE_FACTOR = 10
"""A server that sends only keep-alives is waited for this many times as long as a silent one."""
_STRAY = b"stray"
"""The name that we give to JSON with no field before it, as a proxy writes its error."""


class StalledError(httpx2.ReadTimeout):
    """Bytes keep coming, but they make no event."""


class ServerEvent(NamedTuple):
    name: bytes
    data: bytes


class Watchdog:
    """Times a stream by its events, since a read timeout would never end a slow trickle."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._alive_at = self._progress_at = time.monotonic()

    def progress(self) -> None:
        self._alive_at = self._progress_at = time.monotonic()

    def keep_alive(self) -> None:
        self._alive_at = time.monotonic()

    def check(self) -> None:
        now, timeout_s = time.monotonic(), self._timeout_s
        if now > min(self._alive_at + timeout_s, self._progress_at + KEEP_ALIVE_FACTOR * timeout_s):
            raise StalledError("no progress")


class LineSplitter:
    """Splits at CR, LF or both, and at nothing else: JSON may hold U+2028 inside a string."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._after_return = False

    def feed(self, data: bytes) -> list[bytes]:
        if self._after_return:
            data = data.removeprefix(b"\n")
        self._after_return = data.endswith(b"\r")
        lines = data.splitlines()
        rest = lines.pop() if lines and not data.endswith((b"\r", b"\n")) else b""
        if lines and self._pending:
            lines[0], self._pending = bytes(self._pending) + lines[0], bytearray()
        self._pending += rest
        _check_size(len(self._pending))
        return lines

    def flush(self) -> bytes:
        return bytes(self._pending)


class _EventParser:
    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._name = b""
        self._data: list[bytes] = []
        self._size = 0

    def feed(self, lines: list[bytes]) -> Iterator[ServerEvent]:
        for line in lines:
            if not line:
                if event := self._end_event():
                    yield event
                    self._watchdog.progress()
                else:
                    self._watchdog.keep_alive()
                continue
            field, _, value = line.removeprefix(codecs.BOM_UTF8).partition(b":")
            if field == b"data":
                self._add_data(value.removeprefix(b" "))
            elif field == b"event":
                self._name = value.strip()
            elif field == b"error":  # llama-server's older builds
                yield ServerEvent(b"error", value.strip())
            elif line.startswith((b"{", b"[")) or self._name == _STRAY:
                self._name = _STRAY
                self._add_data(line)
            elif not (field or self._data):  # a comment between events
                self._watchdog.keep_alive()

    def flush(self, line: bytes) -> Iterator[ServerEvent]:
        """Yield what stood at the end of the body without a blank line, if it is an error."""
        for event in self.feed([line, b""]):
            if event.name in (b"error", _STRAY) or b'"error"' in event.data[:64]:
                yield event

    def _add_data(self, data: bytes) -> None:
        self._data.append(data)
        self._size += len(data) + 1
        _check_size(self._size)

    def _end_event(self) -> ServerEvent | None:
        """Return the event that a blank line ends, unless it says nothing."""
        name, data = self._name, b"\n".join(self._data)
        self._name, self._data, self._size = b"", [], 0
        return ServerEvent(name, data) if name == b"error" or (data and name != b"ping") else None


async def server_events(
    response: httpx2.Response, timeout_s: float
) -> AsyncGenerator[ServerEvent, None]:
    watchdog = Watchdog(timeout_s)
    splitter, parser = LineSplitter(), _EventParser(watchdog)
    async with aclosing(response.aiter_bytes()) as reads:
        async for data in reads:
            for event in parser.feed(splitter.feed(data)):
                yield event
            watchdog.check()
    for event in parser.flush(splitter.flush()):
        yield event


async def json_lines(response: httpx2.Response, timeout_s: float) -> AsyncGenerator[bytes, None]:
    watchdog, splitter = Watchdog(timeout_s), LineSplitter()
    async with aclosing(response.aiter_bytes()) as reads:
        async for data in reads:
            for line in splitter.feed(data):
                if line.strip():
                    yield line
                    watchdog.progress()
                else:
                    watchdog.keep_alive()
            watchdog.check()
    if (rest := splitter.flush()).strip():
        yield rest


async def whole_body(response: httpx2.Response, timeout_s: float, limit: int) -> bytes:
    """Return a body, cut off at about `limit` bytes. Blank space before it is a keep-alive."""
    watchdog, body = Watchdog(timeout_s), bytearray()
    async with aclosing(response.aiter_bytes()) as reads:
        async for data in reads:
            if not body:
                data = data.lstrip()
                watchdog.keep_alive()
            body += data
            if len(body) >= limit:
                break
            watchdog.check()
    return bytes(body)


def _check_size(size: int) -> None:
    if size > LARGEST_EVENT:
        raise httpx2.DecodingError(f"an event is over the limit of {LARGEST_EVENT >> 20} MiB")
