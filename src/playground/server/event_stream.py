"""A response that is sent as server-sent events."""

import asyncio
from typing import Any

from starlette.types import Send

from playground.wire.served import ApiError, ServedProtocol

_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
]
_WRITE_TIMEOUT_S = 300


class EventStream:
    """Each method raises `TimeoutError` if the client has stopped reading."""

    def __init__(self, send: Send, protocol: ServedProtocol) -> None:
        self.is_open = False
        """Whether the head has been sent, so that a failure has to be an event."""
        self._send, self._protocol = send, protocol
        self._count = 0

    async def send(self, events: list[Any], more: bool = True) -> None:
        self._count += len(events)
        await self._write(self._protocol.encode_events(events), more)

    async def fail(self, error: ApiError) -> None:
        await self.send(self._protocol.error_events(error, self._count), more=False)

    async def keep_alive(self) -> None:
        """Send a comment, which every reader skips, so that the client's read does not time out."""
        await self._write(b": waiting\n\n", more=True)

    async def _write(self, body: bytes, more: bool) -> None:
        if not self.is_open:
            await self._send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            self.is_open = True
        async with asyncio.timeout(_WRITE_TIMEOUT_S):
            await self._send({"type": "http.response.body", "body": body, "more_body": more})
