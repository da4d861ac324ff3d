"""A request as it left, with a variable's name wherever it held a secret."""

import re

import httpx2
import msgspec

from playground.core.request_record import Header, HttpRequestRecord
from playground.core.secrets import hide_secrets
from playground.providers.remote.endpoint import Endpoint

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


def without_secrets(request: httpx2.Request, endpoint: Endpoint) -> HttpRequestRecord:
    headers = [
        Header(name, request.headers[name]) for name in _RECORDED_HEADERS if name in request.headers
    ]
    if key := endpoint.key:
        own = [name for name in endpoint.key_variables if name in key.source]
        variable = next(iter([*own, *endpoint.key_variables]), f"{endpoint.provider}_key".upper())
        user = endpoint.username and f"{endpoint.username}:"
        headers.append(
            Header("Authorization", user if endpoint.basic else "Bearer ", _name(variable))
        )
    headers += [
        Header(name, "", _name(endpoint.header_variables.get(name) or name.upper()))
        for name in endpoint.headers
    ]
    fields = msgspec.json.decode(request.content)
    hidden = hide_secrets({name: value for name, value in fields.items() if name not in _CONTENT})
    body = msgspec.json.encode(fields | hidden).decode()
    return HttpRequestRecord(str(request.url), tuple(headers), body, bool(key) and endpoint.basic)


def _name(text: str) -> str:
    return re.sub(r"^(?=\d)|\W", "_", text, flags=re.ASCII)
