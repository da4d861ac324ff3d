"""Failures as OpenAI words them, each with its status."""

import math
from typing import Any

import msgspec
from starlette.responses import Response

from playground.core.errors import ErrorKind, ModelError
from playground.core.secrets import redact_all
from playground.core.text import well_formed

_STATUSES = {
    ErrorKind.AUTH: 401,
    ErrorKind.PERMISSION: 403,
    ErrorKind.RATE_LIMIT: 429,
    ErrorKind.INVALID_REQUEST: 400,
    ErrorKind.CONTEXT_LENGTH: 400,
    ErrorKind.TIMEOUT: 504,
    ErrorKind.CONNECTION: 502,
    ErrorKind.SERVER: 502,
    ErrorKind.PROTOCOL: 502,
}
_PASSED_ON = (402, 404, 422, 503)
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_CODES = {
    ErrorKind.CONTEXT_LENGTH: "context_length_exceeded",
    ErrorKind.RATE_LIMIT: "rate_limit_exceeded",
}


class ApiError(Exception):
    def __init__(self, status: int, message: str, param: str = "", code: str = "") -> None:
        super().__init__(message := redact_all(well_formed(message)))
        self.status, self.message, self.param, self.code = status, message, param, code
        self.headers: dict[str, str] = {}

    @classmethod
    def of(cls, error: ModelError) -> "ApiError":
        upstream = getattr(error, "status", None)
        passed_on = upstream in _PASSED_ON and error.kind is not ErrorKind.CONTEXT_LENGTH
        status = upstream if upstream and passed_on else _STATUSES.get(error.kind, 500)
        made = cls(
            status, error.message, code=getattr(error, "code", "") or _CODES.get(error.kind, "")
        )
        if error.retry and error.retry.after_s is not None:
            made.headers["Retry-After"] = str(math.ceil(error.retry.after_s))
        return made

    @property
    def body(self) -> dict[str, Any]:
        usual = "server_error" if self.status >= 500 else "invalid_request_error"
        fields = {"message": self.message, "type": _TYPES.get(self.status, usual)}
        return {"error": fields | {"param": self.param or None, "code": self.code or None}}

    def response(self) -> Response:
        return json_response(self.body, self.status, self.headers)


def json_response(
    value: object, status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def busy(what: str) -> ApiError:
    error = ApiError(
        429, f"playground has too many {what}. Try again in a moment.", code="queue_full"
    )
    error.headers["Retry-After"] = "1"
    return error
