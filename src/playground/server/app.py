"""The web application: its routes, and the guard that decides who may spend the user's keys."""

import hmac
import ipaddress
import time
from collections.abc import Callable
from functools import partial
from urllib.parse import urlsplit

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from playground.server.exchange import Exchange, Service
from playground.server.http import error_response, json_response
from playground.wire.chat.replies import write_model, write_models
from playground.wire.routes import COUNT_TOKENS, EMBEDDINGS, ROUTES
from playground.wire.served import ApiError

_POSTED = (*ROUTES, COUNT_TOKENS, EMBEDDINGS)
# Anthropic's SDK adds /v1 to ANTHROPIC_BASE_URL, and the Vercel AI SDK expects it to be there.
_ALSO_BARE = ("messages", COUNT_TOKENS)


def make_app(service: Service, exchange: Callable[[Service, str], Exchange]) -> Starlette:
    started = int(time.time())

    async def models(_: Request) -> Response:
        return json_response(write_models(service.models.listed, started))

    async def model(request: Request) -> Response:
        return json_response(write_model(service.models.find(request.path_params["name"]), started))

    async def health(_: Request) -> Response:
        return json_response({"status": "ok"})

    async def post(route: str, _: Request) -> Exchange:
        return exchange(service, route)

    routes = [
        *(Route(f"/v1/{route}", partial(post, route), methods=["POST"]) for route in _POSTED),
        *(Route(f"/{route}", partial(post, route), methods=["POST"]) for route in _ALSO_BARE),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", model),
        Route("/health", health),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _refuse, ApiError: _refuse})


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, ApiError):
        return error_response(error, request.scope["path"])
    posted = ", ".join(f"/v1/{route}" for route in _POSTED)
    problem = f"There is no {request.method} {request.scope['path'][:100]}."
    status = error.status_code if isinstance(error, HTTPException) else 404
    cure = f"POST to {posted}, or GET /v1/models."
    if request.scope["path"].startswith("/v1/v1/"):
        cure = "This client adds /v1 itself, so leave that out of its base URL."
    return error_response(ApiError(status, f"{problem} {cure}"), request.scope["path"])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    """Refuses a web page, and a client without the key if there is one."""

    def __init__(self, app: ASGIApp, host: str, key: str, key_source: str) -> None:
        self._app, self._key_source = app, key_source
        self._key = key.encode()
        # On a network the server's host names are unknown, so only the key keeps web pages out.
        self._checks_host = is_loopback(host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope), scope["path"])
        await (error_response(refusal, scope["path"]) if refusal else self._app)(
            scope, receive, send
        )

    def _refusal(self, headers: Headers, path: str) -> ApiError | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        if self._checks_host and not is_loopback(_name_in(host)):
            return ApiError(403, "This server answers only to 127.0.0.1 or localhost. Use either.")
        if origin is not None and origin != f"http://{host}":
            return ApiError(403, "This server takes no requests from web pages.")
        scheme, _, given = headers.get("authorization", "").encode("latin-1").partition(b" ")
        keys = (
            given * (scheme.lower() == b"bearer"),
            headers.get("x-api-key", "").encode("latin-1"),
        )
        has_key = any(hmac.compare_digest(each.strip(), self._key) for each in keys)
        if self._key and not has_key and path != "/health":
            problem = f"The key is wrong or missing. Send the one {self._key_source}."
            return ApiError(401, problem, code="invalid_api_key")
        return None


def _name_in(host: str) -> str:
    """Return a Host header's name, or nothing if it holds more than that and a port."""
    try:
        parts = urlsplit(f"//{host}")
        is_plain = parts.netloc == host and "@" not in host and parts.port != 0
    except ValueError:
        return ""
    return (parts.hostname or "") if is_plain else ""
