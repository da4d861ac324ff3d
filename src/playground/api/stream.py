"""The tokens of an answer, as they come."""

import asyncio
import weakref
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from typing import Any, Self

from playground.api.runner import PendingReply
from playground.core.events import Token
from playground.reports.public_reply import Reply


class _BaseStream:
    def __init__(self, pending: PendingReply, client: object) -> None:
        self._pending = pending
        self._client = client  # which would close if nothing held it
        self._ready: deque[Token] = deque()
        self._answer, self._taken = pending.answer, 0
        weakref.finalize(self, pending.cancel).atexit = False

    @property
    def reply(self) -> Reply:
        """The reply so far, and the whole result once the stream has ended."""
        self._pending.wait_for_end()
        return self._pending.reply

    def _has_token(self) -> bool:
        if not self._ready:
            if self._pending.answer is not self._answer:
                self._answer, self._taken = self._pending.answer, 0
            self._ready += self._answer.between(self._taken, len(self._answer))
            self._taken += len(self._ready)
        return bool(self._ready)


class Stream(_BaseStream):
    """Yields the answer's tokens. Leaving the loop early cancels the rest of the reply."""

    def __iter__(self) -> Iterator[Token]:
        try:
            while (token := next(self, None)) is not None:
                yield token
        finally:
            self._pending.cancel()

    def __next__(self) -> Token:
        try:
            while not (self._has_token() or self._pending.done.done()):
                self._pending.more_than(self._answer, self._taken).result()
        except KeyboardInterrupt:
            self._pending.cancel()
            raise
        if self._has_token():
            return self._ready.popleft()
        self._pending.result()
        raise StopIteration

    def close(self) -> None:
        """Cancel the rest of the reply. `reply` keeps what had come."""
        self._pending.cancel()
        self._pending.wait_for_end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncStream(_BaseStream):
    """A `Stream` for `async for`."""

    def __aiter__(self) -> AsyncIterator[Token]:
        # Not an async generator: Python closes one only some time after the loop is left.
        loop = _AsyncLoop(self.__anext__)
        weakref.finalize(loop, self._pending.cancel).atexit = False
        return loop

    async def __anext__(self) -> Token:
        try:
            while not (self._has_token() or self._pending.done.done()):
                await asyncio.wrap_future(self._pending.more_than(self._answer, self._taken))
        except asyncio.CancelledError:
            self._pending.cancel()
            raise
        if self._has_token():
            return self._ready.popleft()
        self._pending.result()
        raise StopAsyncIteration

    def __await__(self) -> Generator[Any, None, Self]:
        """Return the stream itself, for callers who await every method of the client."""
        return self.__aenter__().__await__()

    async def aclose(self) -> None:
        """Cancel the rest of the reply. `reply` keeps what had come."""
        self._pending.cancel()
        if self._pending.cancelled:
            await asyncio.wrap_future(self._pending.done)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class _AsyncLoop(AsyncIterator[Token]):
    """The iterator of one `async for`, which is freed as soon as that loop is left."""

    def __init__(self, next_token: Callable[[], Awaitable[Token]]) -> None:
        self._next_token = next_token

    def __anext__(self) -> Awaitable[Token]:
        return self._next_token()
