"""Reading requests' bodies, within limits on each and on all of them together."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request

from playground.core.limits import DEEPEST_NESTING, LARGEST_REQUEST
from playground.server.errors import ApiError, busy
from playground.wire.body import QUICKLY_READ
from playground.wire.json_text import sendable

Fields = TypeVar("Fields")
_MOST_HELD = 8 * LARGEST_REQUEST
_PATIENCE_S = 60


class BodyReader:
    def __init__(self) -> None:
        self._held = 0

    @asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[bytearray]:
        """Give a request's body, which counts towards the limit until it has been answered."""
        body = bytearray()
        try:
            _check_size(int(request.headers.get("content-length", 0)))
            try:
                async with asyncio.timeout(_PATIENCE_S):
                    async for data in request.stream():
                        _check_size(len(body) + len(data))
                        if self._held + len(data) > _MOST_HELD:
                            raise busy("large requests in hand")
                        body += data
                        self._held += len(data)
            except TimeoutError:
                raise ApiError(
                    408, f"The body did not come in {_PATIENCE_S} s. Send it again."
                ) from None
            yield body
        finally:
            self._held -= len(body)


async def off_the_loop(size: int, work: Callable[[], Fields]) -> Fields:
    """Do work on a body: at once if it is small, and otherwise where it holds up no stream."""
    return await asyncio.to_thread(work) if size > QUICKLY_READ else work()


def parse_fields(body: bytearray) -> dict[str, Any]:
    try:
        fields = sendable(json.loads(body))
    except RecursionError:
        raise ApiError(400, f"The body is nested over {DEEPEST_NESTING} levels deep.") from None
    except ValueError as error:
        raise ApiError(400, f"The body cannot be read as JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise ApiError(400, "The body must be a JSON object.")
    return fields


def convert(fields: dict[str, Any], kind: type[Fields]) -> Fields:
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        named = re.search(r"`\$\.(\w+)|field `(\w+)`", str(error))
        param = (named[1] or named[2]) if named else ""
        raise ApiError(400, f"{param or 'The body'} is wrong: {error}.", param) from None


def _check_size(size: int) -> None:
    if size > LARGEST_REQUEST:
        raise ApiError(
            413, f"The body is over the limit of {LARGEST_REQUEST >> 20} MiB. Send less."
        )
