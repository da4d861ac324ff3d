"""From what a server said when it failed, to an error with a kind and a cure."""

import json
import re
from typing import Any

from playground.core.errors import ErrorKind, ModelError
from playground.providers.remote.endpoint import Endpoint

_LONGEST_QUOTE = 400
_ABOUT_CONTEXT = re.compile(
    r"context[ _](length|size|window)|too many tokens|prompt is too long", re.IGNORECASE
)


def server_message(body: Any) -> str:
    """The human part of an error body, wherever this server keeps it."""
    if isinstance(body, str | bytes):
        text = body.decode(errors="replace") if isinstance(body, bytes) else body
        try:
            parsed = json.loads(text)
        except (ValueError, RecursionError):
            parsed = None
        if isinstance(parsed, dict | list):
            return server_message(parsed)
        if title := re.search(r"<title>([^<]*)</title>", text, re.IGNORECASE):
            text = title[1]
        return " ".join(text.split())
    if isinstance(body, list) and body:
        return server_message(body[0])
    if isinstance(body, dict):
        for key in ("error", "message", "detail", "msg"):
            if body.get(key):
                return server_message(body[key])
    return json.dumps(body) if body else ""


def quote(body: Any, key: str) -> str:
    """A server's words, short and without the key. Redacting comes first: a cut could split it."""
    message = server_message(body)
    if key:
        message = message.replace(key, "[key]")
    if len(message) > _LONGEST_QUOTE:
        return message[:_LONGEST_QUOTE] + "…"
    return message.rstrip(".")


def refusal(endpoint: Endpoint, status: int | None, body: Any) -> ModelError:
    """`status` is None for an error that came inside a stream."""
    said = quote(body, endpoint.key())
    code = status or _embedded_status(body)
    kind, cure = _diagnose(endpoint, code, said)
    what = f"answered HTTP {status}" if status else "reported an error"
    return ModelError(kind, f"{endpoint.provider} {what}{f': {said}' if said else ''}. {cure}")


def _embedded_status(body: Any) -> int:
    error = body.get("error", body) if isinstance(body, dict) else None
    code = error.get("code") if isinstance(error, dict) else None
    return code if isinstance(code, int) and 400 <= code < 600 else 500


def _diagnose(endpoint: Endpoint, status: int, said: str) -> tuple[ErrorKind, str]:
    if status == 401:
        if not endpoint.api_key_env:
            return ErrorKind.AUTH, "Set api_key_env for this provider in the config."
        verb = "Check the key in" if endpoint.key() else "Put your key in"
        return ErrorKind.AUTH, f"{verb} {endpoint.api_key_env}."
    if status in (402, 403):
        return ErrorKind.PERMISSION, "Check that your account may use this model."
    if status == 429:
        return ErrorKind.RATE_LIMIT, "Wait a little, or check your quota."
    if status in (408, 504):
        return ErrorKind.TIMEOUT, "Run again."
    if status == 413 or _ABOUT_CONTEXT.search(said):
        return ErrorKind.CONTEXT_LENGTH, "Shorten the prompt, or lower max tokens."
    if status >= 500:
        return ErrorKind.SERVER, "Run again, or look at the server's log."
    if status in (404, 405) or status < 400:
        return ErrorKind.INVALID_REQUEST, f"Check the model's name, and {endpoint.base_url}."
    return ErrorKind.INVALID_REQUEST, "Check the model's name and the parameters."
