"""HTTP for every remote adapter, the SDKs' too: keys, timeouts, streams and plain errors."""

import asyncio
import importlib
import itertools
import json
import os
import re
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from typing import Any

import httpx2
import msgspec

from playground import __version__
from playground.core.errors import ErrorKind, ModelError, causes
from playground.core.limits import LARGEST_EVENT
from playground.core.request_record import Header, HttpRequestRecord, OnSend
from playground.core.secrets import hide_secrets, remember_secrets
from playground.providers.remote.coalescing import CoalescingStream
from playground.providers.remote.endpoint import Endpoint
from playground.providers.remote.errors import find_error, quote_server, server_error
from playground.providers.remote.framing import (
    ServerEvent,
    StalledError,
    json_lines,
    server_events,
    whole_body,
)

DONE = "[DONE]"
_TAG = "x-playground-watcher"
_SLOW = "playground_slow"
_SHORT = 16
_LARGEST_ERROR = 64 * 2**10
_LOOKUP_TIMEOUT_S = 5
_END_WAIT_S = 0.1
_MOST_CLOSED = 3
# An idle connection is given up well before uvicorn and llama-server close theirs, after 5 s.
_POOL = httpx2.Limits(max_connections=100, max_keepalive_connections=100, keepalive_expiry=2)
# SDKs add keys and headers from the environment on their own, whatever server they are pointed at.
_OWN_HEADERS = (
    "host", "accept", "connection", "content-", "user-agent", "anthropic-version", "x-stainless-",
)  # fmt: skip

_RECORDED_HEADERS = ("content-type", "anthropic-version")
# These go to the model, and a tool's argument may well be named "key" or "token".
_CONTENT = (
    "messages",
    "input",
    "tools",
    "functions",
    "response_format",
    "text",
    "output_config",
    "format",
)


class _Client(httpx2.AsyncClient):
    """A client with a deadline for a response's head, which a server could trickle for ever."""

    def __init__(self, deadline_s: float, **options: Any) -> None:
        super().__init__(**options)
        self._deadline_s = deadline_s
        self._is_llama_server = False

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            async with asyncio.timeout(self._deadline_s):
                return await self._send_past_closed(request, options)
        except TimeoutError:
            raise StalledError("no progress", request=request) from None

    async def _send_past_closed(
        self, request: httpx2.Request, options: dict[str, Any]
    ) -> httpx2.Response:
        """Send again if llama-server had closed the connection, as it does after every stream.

        It does not say that it will, so the next request may be there first. Any other server
        could have read the request, and might charge for it twice.
        """
        for _ in range(_MOST_CLOSED if self._is_llama_server else 0):
            with suppress(httpx2.ReadError, httpx2.RemoteProtocolError):
                return await super().send(request, **options)
        response = await super().send(request, **options)
        self._is_llama_server = response.headers.get("server") == "llama.cpp"
        return response


class Transport:
    """One endpoint's HTTP client, which signs every request and checks every response."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._watchers: dict[str, tuple[OnSend | None, Mapping[str, str]]] = {}
        self._tags = map(str, itertools.count())
        remember_secrets(*endpoint.secrets)
        if not (endpoint.authorization.isascii() and endpoint.authorization.isprintable()):
            raise ModelError(ErrorKind.AUTH, "No key has such characters.", endpoint.key_cure)
        # anyio would otherwise import this during the first request, on the event loop.
        with suppress(ImportError):
            importlib.import_module("anyio._backends._asyncio")
        try:
            self.client = _Client(
                endpoint.connect_timeout_s + 2 * endpoint.idle_timeout_s,
                headers={"User-Agent": f"playground/{__version__}"},
                verify=self._trusted_certificates(),
                limits=_POOL,
                trust_env=not endpoint.is_loopback,  # no proxy can reach this machine for us
                event_hooks={"request": [self._prepare], "response": [self._check]},
            )
        except (ValueError, ImportError, httpx2.InvalidURL):
            raise ModelError(
                ErrorKind.CONNECTION,
                "HTTP_PROXY, HTTPS_PROXY or ALL_PROXY holds a proxy that cannot be used.",
                "Give it an http:// URL, or unset it.",
            ) from None

    async def aclose(self) -> None:
        await self.client.aclose()

    async def get(
        self, path: str, query: Mapping[str, str] | None = None, is_slow: bool = False
    ) -> Any:
        """Look something up. One that `is_slow` is waited for as long as a reply is."""
        url, marks = self._url(path), {_SLOW: is_slow}
        async with self.client.stream(
            "GET", url, params=query or None, extensions=marks
        ) as response:
            return await self.json(response)

    @asynccontextmanager
    async def post(
        self, path: str, body: Mapping[str, Any], on_send: OnSend | None
    ) -> AsyncIterator[httpx2.Response]:
        url = self._url(path)
        with self.watch(on_send) as headers:
            async with self.client.stream("POST", url, json=body, headers=headers) as response:
                yield response

    @contextmanager
    def watch(
        self, on_send: OnSend | None, headers: Mapping[str, str] | None = None
    ) -> Iterator[dict[str, str]]:
        """Yield a marker header. A request with it goes to `on_send`, and gets `headers` instead.

        An SDK builds the request itself, and a header is all that each of them lets through.
        """
        self._watchers[tag := next(self._tags)] = on_send, headers or {}
        try:
            yield {_TAG: tag}
        finally:
            del self._watchers[tag]

    async def json(self, response: httpx2.Response, limit: int = LARGEST_EVENT) -> Any:
        return self._parse(await self._body(response, limit))

    async def events(self, response: httpx2.Response) -> AsyncGenerator[Any, None]:
        """Yield the JSON of each server-sent event, and DONE. An event with an error raises it."""
        if not is_event_stream(response):
            body = await self._body(response)
            with suppress(ValueError, RecursionError):
                self._raise_if_error(_load_json(body))
            raise self._unreadable("no event stream", body)
        async with aclosing(server_events(response, self.endpoint.idle_timeout_s)) as events:
            async for name, data in events:
                if name == b"error":
                    raise server_error(self.endpoint, data)
                if len(data) < _SHORT and data.strip() == b"[DONE]":
                    await self._read_to_end(events)
                    yield DONE
                    return
                yield self._parse(data)

    async def lines(self, response: httpx2.Response) -> AsyncGenerator[Any, None]:
        """Yield the JSON of each line. A line with an error raises it."""
        async with aclosing(json_lines(response, self.endpoint.idle_timeout_s)) as lines:
            async for line in lines:
                yield self._parse(line)

    @contextmanager
    def plain_errors(self) -> Iterator[None]:
        """Turn any failure into a `ModelError`, looking through the SDKs' own wrappers."""
        try:
            yield
        except Exception as error:
            for cause in causes(error):
                if isinstance(cause, ModelError):
                    raise cause from None
                if isinstance(cause, httpx2.RequestError):
                    raise self._explain(cause) from None
            raise ModelError(
                ErrorKind.PROTOCOL,
                f"{self.endpoint.provider} sent something of a shape that its protocol does not "
                f"have ({type(error).__name__}).",
                "Check the provider's kind in the config.",
            ) from None

    async def _read_to_end(self, events: AsyncIterator[ServerEvent]) -> None:
        """Read what follows the last event, since only then can the connection be used again."""
        with suppress(TimeoutError, httpx2.RequestError):
            async with asyncio.timeout(_END_WAIT_S):
                async for name, data in events:
                    if name == b"error":
                        raise server_error(self.endpoint, data)
                    with suppress(ValueError, RecursionError):
                        self._raise_if_error(_load_json(data))

    def _url(self, path: str) -> str:
        return path if "://" in path else self.endpoint.base_url + path

    async def _prepare(self, request: httpx2.Request) -> None:
        endpoint = self.endpoint
        on_send, own = self._watchers.get(request.headers.get(_TAG, ""), (None, {}))
        for name in [name for name in request.headers if not name.startswith(_OWN_HEADERS)]:
            del request.headers[name]
        if endpoint.authorization:
            request.headers["Authorization"] = endpoint.authorization
        request.headers.update(own)
        request.headers.update(endpoint.headers)
        for name in (name for name in own if name.endswith("-beta")):  # the config's add to them
            request.headers[name] = ",".join(dict.fromkeys([own[name], request.headers[name]]))
        if on_send:
            on_send(_request_record(request, endpoint, own))
        idle = endpoint.idle_timeout_s
        if request.method == "GET" and not request.extensions.get(_SLOW):
            idle = min(idle, _LOOKUP_TIMEOUT_S)
        timeout = httpx2.Timeout(idle, connect=endpoint.connect_timeout_s)
        request.extensions["timeout"] = timeout.as_dict()

    async def _check(self, response: httpx2.Response) -> None:
        """Raise for any status but success. A redirect could lead the key elsewhere."""
        if not response.is_success:
            body = await self._body(response)
            raise server_error(self.endpoint, body, response.status_code, response.headers)
        if isinstance(response.stream, httpx2.AsyncByteStream):
            response.stream = CoalescingStream(response.stream)

    def _parse(self, data: bytes) -> Any:
        try:
            value = _load_json(data)
        except (ValueError, RecursionError):
            raise self._unreadable("something other than JSON", data) from None
        self._raise_if_error(value)
        return value

    def _raise_if_error(self, value: Any) -> None:
        if error := find_error(value):
            raise server_error(self.endpoint, error)

    async def _body(self, response: httpx2.Response, limit: int = _LARGEST_ERROR) -> bytes:
        return await whole_body(response, response.request.extensions["timeout"]["read"], limit)

    def _trusted_certificates(self) -> ssl.SSLContext:
        if self.endpoint.ca_file is None:
            return httpx2.create_ssl_context()
        try:
            return ssl.create_default_context(cafile=self.endpoint.ca_file)
        except OSError:
            raise ModelError(
                ErrorKind.CONNECTION,
                f"Cannot read certificates from {self.endpoint.ca_file}.",
                "Check ca_file.",
            ) from None

    def _unreadable(self, what: str, body: str | bytes) -> ModelError:
        said = quote_server(body, self.endpoint)
        return ModelError(
            ErrorKind.PROTOCOL,
            f"{self.endpoint.provider} sent {what}{f' ({said})' if said else ''}.",
            f"Check that {self.endpoint.base_url} is the address of its API.",
        )

    def _explain(self, error: httpx2.RequestError) -> ModelError:
        where, why = self.endpoint.base_url, quote_server(_root_cause(error), self.endpoint)
        check = "Check that the server is running, and that base_url is right."
        if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes(error)):
            check = "If the server has a certificate of its own, name it in ca_file."
        match error:
            case httpx2.ConnectTimeout():
                return ModelError(ErrorKind.TIMEOUT, f"Cannot reach {where} in time.", check)
            case httpx2.TimeoutException():
                what = "made no progress" if isinstance(error, StalledError) else "went silent"
                cure = "Run again, or raise idle_timeout."
                return ModelError(ErrorKind.TIMEOUT, f"{where} {what}.", cure)
            case httpx2.ProxyError():
                return ModelError(ErrorKind.CONNECTION, f"The proxy will not reach {where}: {why}.")
            case httpx2.ConnectError():
                return ModelError(ErrorKind.CONNECTION, f"Cannot reach {where}: {why}.", check)
            case httpx2.DecodingError():
                return ModelError(ErrorKind.PROTOCOL, f"{where} sent a bad stream: {why}.")
        return ModelError(
            ErrorKind.CONNECTION, f"The connection to {where} was lost.", "Run again."
        )


def _load_json(data: bytes) -> Any:
    """Parse JSON with msgspec, which is faster, unless it is JSON that only Python accepts."""
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, ValueError):
        # Servers send -Infinity, half surrogates and broken UTF-8, all of which msgspec refuses.
        return json.loads(data.decode("utf-8-sig", "replace"))


def is_event_stream(response: httpx2.Response) -> bool:
    return "text/event-stream" in response.headers.get("content-type", "").lower()


def _root_cause(error: BaseException) -> str:
    """Return the system's own words, which "All connection attempts failed" hides."""
    for cause in causes(error):
        if isinstance(cause, ConnectionError) and cause.errno:
            return os.strerror(cause.errno).lower()
        if isinstance(cause, ssl.SSLCertVerificationError):
            return str(cause.verify_message)
    return str(error) or type(error).__name__


def _request_record(
    request: httpx2.Request, endpoint: Endpoint, logged: Mapping[str, str]
) -> HttpRequestRecord:
    usual = {name: request.headers[name] for name in _RECORDED_HEADERS if name in request.headers}
    headers = [Header(name, value) for name, value in (usual | dict(logged)).items()]
    if key := endpoint.key:
        own = [name for name in endpoint.key_variables if name in key.source]
        variable = next(iter([*own, *endpoint.key_variables]), f"{endpoint.provider}_key".upper())
        user = endpoint.username and f"{endpoint.username}:"
        headers.append(
            Header("Authorization", user if endpoint.basic else "Bearer ", _variable_name(variable))
        )
    headers += [
        Header(name, "", _variable_name(endpoint.header_variables.get(name) or name.upper()))
        for name in endpoint.headers
    ]
    fields = msgspec.json.decode(request.content)
    hidden = hide_secrets({name: value for name, value in fields.items() if name not in _CONTENT})
    body = msgspec.json.encode(fields | hidden).decode()
    return HttpRequestRecord(str(request.url), tuple(headers), body, bool(key) and endpoint.basic)


def _variable_name(text: str) -> str:
    return re.sub(r"^(?=\d)|\W", "_", text, flags=re.ASCII)
