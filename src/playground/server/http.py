"""Reading request bodies within limits, and JSON responses."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from playground.core.limits import DEEPEST_NESTING, LARGEST_REQUEST
from playground.wire.body import QUICKLY_READ
from playground.wire.json_text import sendable
from playground.wire.routes import protocol_of
from playground.wire.served import ApiError

Result = TypeVar("Result")

_MOST_HELD = 8 * LARGEST_REQUEST
_READ_TIMEOUT_S = 60


def json_response(
    value: object, status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def error_response(error: ApiError, path: str) -> Response:
    return json_response(protocol_of(path).write_error(error), error.status, error.headers)


def queue_full(what: str) -> ApiError:
    error = ApiError(
        429, f"playground has too many {what}. Try again in a moment.", code="queue_full"
    )
    error.headers["Retry-After"] = "1"
    return error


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
                async with asyncio.timeout(_READ_TIMEOUT_S):
                    async for data in request.stream():
                        _check_size(len(body) + len(data))
                        if self._held + len(data) > _MOST_HELD:
                            raise queue_full("large requests in progress")
                        body += data
                        self._held += len(data)
            except TimeoutError:
                raise ApiError(
                    408, f"The body did not come in {_READ_TIMEOUT_S} s. Send it again."
                ) from None
            yield body
        finally:
            self._held -= len(body)


async def run_by_size(size: int, work: Callable[[], Result]) -> Result:
    """Run work on a small body directly, and on a large one in a thread so streams keep going."""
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


def _check_size(size: int) -> None:
    if size > LARGEST_REQUEST:
        raise ApiError(
            413, f"The body is over the limit of {LARGEST_REQUEST >> 20} MiB. Send less."
        )
