"""Who may use the server, which spends the user's keys."""

import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from playground.server.errors import ApiError


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    """Refuses a web page, and a client without the key if there is one."""

    def __init__(self, app: ASGIApp, host: str, key: str) -> None:
        self._app = app
        self._key = key.encode()
        # On a network it goes by names that we cannot know. The key then keeps pages out.
        self._checks_host = is_loopback(host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope), scope["path"])
        await (refusal.response() if refusal else self._app)(scope, receive, send)

    def _refusal(self, headers: Headers, path: str) -> ApiError | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        if self._checks_host and not is_loopback(_name_in(host)):
            return ApiError(403, "This server answers only to 127.0.0.1 or localhost. Use either.")
        if origin is not None and origin != f"http://{host}":
            return ApiError(403, "This server takes no requests from web pages.")
        scheme, _, given = headers.get("authorization", "").encode("latin-1").partition(b" ")
        has_key = scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), self._key)
        if self._key and not has_key and path != "/health":
            problem = "The key is wrong or missing. Send the one that --api-key-env names."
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
