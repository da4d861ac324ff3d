"""Reading a fast stream in fewer reads, since a read costs several times as much as a token."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import cast

import httpx2

from playground.core.input_priority import KEYS

_FAST_S, _PAUSE_S = 0.01, 0.03
_BACKLOG = 8192
# Until then every read is timed as it comes, so that no figure is out by more than 3%.
_SETTLED_S, _SETTLED_READS = 1, 64
_FIRST_READS = 2
"""The first reads never yield to keyboard input, since one of them times the first token."""


class CoalescingStream(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream
        self._waited = False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        loop = asyncio.get_running_loop()
        asked = settled_at = loop.time()
        reads = read_size = 0
        async with aclosing(cast(AsyncGenerator[bytes, None], aiter(self._stream))) as source:
            async for data in source:
                now, reads = loop.time(), reads + 1
                if reads == _SETTLED_READS:
                    settled_at = now + _SETTLED_S
                # What was buffered comes without a turn of the loop, and needs no pause. Nor does a
                # backlog, which a large read shows: a pause after each would cap the rate.
                pause = self._waited and now - asked < _FAST_S and read_size + len(data) < _BACKLOG
                read_size = len(data) if self._waited else read_size + len(data)
                settled = reads > _SETTLED_READS and now > settled_at
                if settled or (reads > _FIRST_READS and len(data) >= _BACKLOG):
                    await KEYS.give_way()
                yield data
                if pause and settled:
                    await asyncio.sleep(_PAUSE_S)
                self._waited, asked = False, loop.time()
                loop.call_soon(self._note_turn)

    async def aclose(self) -> None:
        await self._stream.aclose()

    def _note_turn(self) -> None:
        self._waited = True
