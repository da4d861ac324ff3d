"""Turning a server's error response into a `ModelError` with a kind and a suggested fix."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from playground.core.errors import ErrorKind, ModelError, Retry
from playground.core.secrets import redact
from playground.core.text import well_formed
from playground.providers.remote.endpoint import Endpoint

_LONGEST_QUOTE = 400
_LONGEST_WAIT_S = 120
_GENERAL_HINTS = {
    ErrorKind.INVALID_REQUEST: "Check the model's name and the parameters.",
    ErrorKind.SERVER: "Run again, or look at the server's log.",
    ErrorKind.CONTEXT_LENGTH: "Shorten the prompt, or lower max tokens.",
}
_LOADING_POLL_S, _LOADING_POLLS = 2, 300
_ABOUT_CONTEXT = re.compile(
    r"context[ _](length|size|window)|too many tokens|prompt is too long"
    r"|`inputs` (tokens|must have)|maximum model length|max_model_len",
    re.IGNORECASE,
)
# OpenAI and Groq say this of one prompt that is over a whole minute's quota, which no wait mends.
_OVER_THE_QUOTA = re.compile(r"request too large", re.IGNORECASE)
_ABOUT_LOADING = re.compile(r"loading model|is (currently |still )?loading", re.IGNORECASE)
_ABOUT_MONEY = re.compile(r"insufficient_quota|billing", re.IGNORECASE)
# Groq links to its billing page from a limit that lifts in seconds.
_ABOUT_WAITING = re.compile(r"try again in \d|retry in \d", re.IGNORECASE)
# An error inside a stream has no status of its own, but most protocols give it a type.
_STATUS_BY_TYPE = {
    "authentication_error": 401, "permission_error": 403, "rate_limit_error": 429,
    "rate_limit_exceeded": 429, "overloaded": 429, "invalid_request_error": 400,
    "validation": 422, "context_length_exceeded": 413,
}  # fmt: skip


class ServerError(ModelError):
    """The server answered with an error."""

    def __init__(
        self, kind: ErrorKind, cause: str, hint: str, status: int | None, said: str
    ) -> None:
        super().__init__(kind, cause, hint)
        self.status = status
        self.said = said
        self.is_about_the_request = False
        """Whether what was sent may be at fault, and not the key, the address or a quota."""
        self.code = ""
        """The server's own name for the failure, by which a program may tell it from others."""

    def advise(self, hint: str) -> None:
        """Replace the general cure for a refused request with one that fits what was sent."""
        if self.is_about_the_request:
            self.hint = hint
        self.retry = None


def find_error(value: Any) -> Any:
    """Return the part of a body or an event that reports an error, or None if none does."""
    if isinstance(value, list):
        return find_error(value[0]) if value and isinstance(value[0], dict) else None
    if not isinstance(value, dict):
        return None
    if (
        value.get("error")
        or value.get("errors")
        or "error" in (value.get("type"), value.get("object"))
    ):
        return value
    if isinstance(groq := value.get("x_groq"), dict) and groq.get("error"):
        return groq
    if isinstance(minimax := value.get("base_resp"), dict) and minimax.get("status_code"):
        return {"message": minimax.get("status_msg")}
    if "choices" in value:
        for choice in value["choices"] if isinstance(value["choices"], list) else ():
            if isinstance(choice, dict) and choice.get("error"):
                return choice
        return None
    bare = value.keys() <= {"detail", "message", "code", "status"}
    return (
        value if bare and (value.get("detail") or isinstance(value.get("message"), str)) else None
    )


def server_message(body: Any) -> str:
    """Return the human part of an error body, wherever this server keeps it."""
    body = _parsed(body)
    if isinstance(body, str):
        title = re.search(r"<title>([^<]*)</title>", body, re.IGNORECASE)
        return " ".join((title[1] if title else body).split())
    if isinstance(body, list) and body:
        return server_message(body[0])
    if isinstance(body, dict):
        metadata = body.get("metadata")
        if isinstance(metadata, dict) and metadata.get("raw"):  # OpenRouter's upstream said this
            return ": ".join(
                filter(None, map(server_message, (body.get("message"), metadata["raw"])))
            )
        for key in ("error", "errors", "message", "detail", "msg"):
            if body.get(key):
                where = body["loc"][-1:] if isinstance(body.get("loc"), list) else []
                return ": ".join([*map(str, where), server_message(body[key])])
    return json.dumps(body) if body else ""


def quote_server(body: Any, endpoint: Endpoint) -> str:
    """Return a server's message, shortened. Redaction is first, since a cut could split a key."""
    message = well_formed(redact(server_message(body), endpoint.secrets))
    if len(message) > _LONGEST_QUOTE:
        return message[:_LONGEST_QUOTE] + "…"
    return message.rstrip(".")


def server_error(
    endpoint: Endpoint,
    body: Any,
    status: int | None = None,
    headers: Mapping[str, str] | None = None,
) -> ServerError:
    """Return the error that a body stands for. `status` is None if it came inside a stream."""
    said = quote_server(body, endpoint)
    kind, cure = _diagnose(endpoint, status or _embedded_status(_parsed(body)), said)
    what = f"{endpoint.provider} " + (f"answered HTTP {status}" if status else "reported an error")
    retry = None
    if status and (status == 429 or status >= 500) and kind is not ErrorKind.CONTEXT_LENGTH:
        after = _retry_after(headers or {})
        if after is not None and after > _LONGEST_WAIT_S:
            cure = f"It asks for a wait of {after:.0f} s."
        elif _ABOUT_LOADING.search(said) and endpoint.retries:
            reason = f"{endpoint.provider} is loading the model"
            retry = Retry(reason, _LOADING_POLLS, after or _LOADING_POLL_S, loading=True)
        elif _ABOUT_WAITING.search(said) or not _ABOUT_MONEY.search(str(body)):
            retry = Retry(what, endpoint.retries, after)
    error = ServerError(
        kind, f"{what}{f': {said}' if said else ''}.", cure or _GENERAL_HINTS[kind], status, said
    )
    error.is_about_the_request = not cure
    error.retry, error.code = retry, _code(_parsed(body))
    return error


def _parsed(body: Any) -> Any:
    text = body.decode(errors="replace") if isinstance(body, bytes) else body
    if isinstance(text, str) and text.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def _retry_after(headers: Mapping[str, str]) -> float | None:
    value = headers.get("retry-after", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", value):
        return float(value)
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    return None


def _error_fields(body: Any) -> dict[str, Any]:
    outer = body if isinstance(body, dict) else {}
    return outer["error"] if isinstance(outer.get("error"), dict) else outer


def _code(body: Any) -> str:
    error = _error_fields(body)
    details = error.get("details")
    code = details.get("error_code") if isinstance(details, dict) else None  # Anthropic's
    code = code or error.get("code")
    return code if isinstance(code, str) and re.fullmatch(r"[a-z_]{1,60}", code) else ""


def _embedded_status(body: Any) -> int:
    error = _error_fields(body)
    if isinstance(code := error.get("code"), int) and 400 <= code < 600:
        return code
    types = (str(error.get(key)) for key in ("code", "type", "error_type"))
    return next((_STATUS_BY_TYPE[name] for name in types if name in _STATUS_BY_TYPE), 500)


def _diagnose(endpoint: Endpoint, status: int, said: str) -> tuple[ErrorKind, str]:
    """Return an error's kind, and its cure unless that depends on what was sent."""
    if status in (401, 498):
        return ErrorKind.AUTH, endpoint.key_cure
    if status in (402, 403):
        return ErrorKind.PERMISSION, "Check that your account may use this model."
    if status == 429 and not _OVER_THE_QUOTA.search(said):
        return ErrorKind.RATE_LIMIT, "Wait a little, or check your quota."
    if status in (408, 504):
        return ErrorKind.TIMEOUT, "Run again."
    if status in (413, 429) or _ABOUT_CONTEXT.search(said):
        return ErrorKind.CONTEXT_LENGTH, ""
    if status >= 500:
        return ErrorKind.SERVER, ""
    if status in (404, 405) or status < 400:
        return ErrorKind.INVALID_REQUEST, f"Check the model's name, and {endpoint.base_url}."
    return ErrorKind.INVALID_REQUEST, ""
