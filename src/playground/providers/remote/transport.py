"""HTTP for every remote adapter: JSON in, JSON or server-sent events out, and plain errors."""

import importlib
import json
import os
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx2

from playground import __version__
from playground.core.errors import ErrorKind, ModelError
from playground.providers.remote.endpoint import Endpoint
from playground.providers.remote.faults import quote, refusal

_LARGEST_EVENT = 16 * 2**20
_LARGEST_ERROR = 64 * 2**10
_LOOKUP_TIMEOUT_S = 3


class Transport:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        # anyio would otherwise import this during the first request, on the event loop.
        with suppress(ImportError):
            importlib.import_module("anyio._backends._asyncio")
        try:
            self._client = httpx2.AsyncClient(
                headers={"User-Agent": f"playground/{__version__}"},
                timeout=httpx2.Timeout(endpoint.idle_timeout_s, connect=endpoint.connect_timeout_s),
                trust_env=not endpoint.is_loopback,  # no proxy can reach this machine for us
            )
        except (ValueError, ImportError, httpx2.InvalidURL):
            raise ModelError(
                ErrorKind.CONNECTION,
                "HTTP_PROXY, HTTPS_PROXY or ALL_PROXY holds a proxy that cannot be used. "
                "Give it an http:// URL, or unset it.",
            ) from None

    async def aclose(self) -> None:
        await self._client.aclose()

    async def get(self, url: str) -> Any:
        async with self._request("GET", url, timeout=_LOOKUP_TIMEOUT_S) as response:
            return self.parse(await _read_at_most(response, _LARGEST_EVENT))

    async def events(
        self, url: str, body: Mapping[str, Any]
    ) -> AsyncGenerator[httpx2.ServerSentEvent, None]:
        async with self._request("POST", url, json=body) as response:
            if "text/event-stream" not in response.headers.get("content-type", "").lower():
                raise self._unreadable("no event stream", await _read_at_most(response))
            response.encoding = "utf-8-sig"  # the specification's, whatever the header says
            async for event in httpx2.EventSource(response, _LARGEST_EVENT):
                if event.data:
                    yield event

    def parse(self, data: str | bytes) -> Any:
        try:
            return json.loads(data)
        except (ValueError, RecursionError):
            raise self._unreadable("something other than JSON", data) from None

    def _unreadable(self, what: str, body: str | bytes) -> ModelError:
        said = quote(body, self.endpoint.key())
        return ModelError(
            ErrorKind.PROTOCOL,
            f"{self.endpoint.provider} sent {what}{f' ({said})' if said else ''}. "
            f"Check that {self.endpoint.base_url} is the address of its API.",
        )

    @asynccontextmanager
    async def _request(
        self, method: str, url: str, **options: Any
    ) -> AsyncIterator[httpx2.Response]:
        key = self.endpoint.key()
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        try:
            async with self._client.stream(method, url, headers=headers, **options) as response:
                if not response.is_success:
                    raise refusal(
                        self.endpoint, response.status_code, await _read_at_most(response)
                    )
                yield response
        except httpx2.RequestError as error:
            raise self._explain(error) from None

    def _explain(self, error: httpx2.RequestError) -> ModelError:
        endpoint = self.endpoint
        where, why = endpoint.base_url, quote(_root_cause(error), endpoint.key())
        check = "Check that the server is running, and that base_url is right."
        match error:
            case httpx2.ConnectTimeout():
                return ModelError(ErrorKind.TIMEOUT, f"{where} did not answer in time. {check}")
            case httpx2.TimeoutException():
                return ModelError(ErrorKind.TIMEOUT, f"{where} went silent. Run again.")
            case httpx2.ConnectError() | httpx2.ProxyError():
                return ModelError(ErrorKind.CONNECTION, f"Cannot reach {where}: {why}. {check}")
            case httpx2.SSEError() | httpx2.DecodingError():
                return ModelError(ErrorKind.PROTOCOL, f"{where} sent a bad stream: {why}.")
        return ModelError(ErrorKind.CONNECTION, f"The connection to {where} was lost. Run again.")


async def _read_at_most(response: httpx2.Response, limit: int = _LARGEST_ERROR) -> bytes:
    body = bytearray()
    async for data in response.aiter_bytes():
        body += data
        if len(body) >= limit:
            break
    return bytes(body)


def _root_cause(error: BaseException) -> str:
    """The system's own words, which "All connection attempts failed" hides."""
    while True:
        if isinstance(error, ConnectionError) and error.errno:
            return os.strerror(error.errno).lower()
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        elif cause := error.__cause__ or error.__context__:
            error = cause
        else:
            return str(error) or type(error).__name__
