"""Errors whose message is written for the user: the cause, then the cure."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from enum import StrEnum
from typing import Any, NamedTuple

from playground.core.secrets import redact_all

_HOW_TO_TRUNCATE = (
    "Shorten it, or have its start cut off with --truncate (truncate=True in Python)."
)


class ErrorKind(StrEnum):
    AUTH = "auth"
    PERMISSION = "permission"
    RATE_LIMIT = "rate_limit"
    INVALID_REQUEST = "invalid_request"
    CONTEXT_LENGTH = "context_length"
    TIMEOUT = "timeout"
    CONNECTION = "connection"
    SERVER = "server"
    PROTOCOL = "protocol"
    LOCAL_MODEL = "local_model"
    INTERNAL = "internal"


class Retry(NamedTuple):
    reason: str
    most: int
    after_s: float | None = None
    """The wait that the server asked for. Without one, the wait doubles each time."""
    loading: bool = False


class UsageError(ValueError):
    """An argument, a typed value or a file is wrong, so nothing was run."""

    def __init__(self, message: str) -> None:
        super().__init__(redact_all(message))


class ModelError(Exception):
    """One model could not answer. It fails that request and no other.

    It is given what went wrong, which it keeps as `cause`, and what to do about that, `hint`.
    """

    def __init__(
        self, kind: ErrorKind, message: str, hint: str = "", *, can_truncate: bool = False
    ) -> None:
        self.kind, self.cause, self.hint = kind, redact_all(str(message)), redact_all(hint)
        super().__init__(kind, self.cause)  # pickle passes these to the constructor again
        self.can_truncate = can_truncate
        """Whether cutting the prompt's start would cure it. Each front end has its own way."""
        self.retry: Retry | None = None
        """Set where the same request may succeed later."""
        self.refused = ""
        """The parameter that the server objected to, if it named one."""
        self.reply: Any = None
        """When the Python API raises it, the `playground.Reply` with what had come."""

    def __str__(self) -> str:
        return self.message

    @property
    def message(self) -> str:
        """The cause, and then every cure."""
        truncate = _HOW_TO_TRUNCATE if self.can_truncate else ""
        return " ".join(filter(None, [self.cause, truncate, self.hint]))

    def copy(self, how_to_truncate: str | None = None) -> "ModelError":
        """Return a plain error that can be pickled, in which a front end may give its own cure."""
        if how_to_truncate is None or not self.can_truncate:
            return ModelError(self.kind, self.cause, self.hint, can_truncate=self.can_truncate)
        return ModelError(self.kind, self.cause, f"{how_to_truncate} {self.hint}".strip())

    @classmethod
    def wrap(cls, error: Exception, kind: ErrorKind = ErrorKind.INTERNAL) -> "ModelError":
        if isinstance(error, ModelError):
            return error
        wrapped = cls(kind, f"{type(error).__name__}: {error}".removesuffix(": "))
        wrapped.__context__ = error  # for the log
        return wrapped


def causes(error: BaseException) -> Iterator[BaseException]:
    """Yield an error, then what led to it, also through `raise ... from None` and groups."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        yield cause
        seen.append(cause)
        grouped = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else None
        cause = grouped or cause.__cause__ or cause.__context__


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the nearest right spelling, or else every choice."""
    names = sorted(choices)
    return did_you_mean(wrong, names) or f"Choose from: {', '.join(names)}."


def did_you_mean(wrong: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the nearest right spelling, or "" if none is near."""
    names = sorted(choices)
    begun = [name for name in names if len(wrong) > 2 and name.startswith(wrong.lower())]
    nearest = begun or get_close_matches(wrong.lower(), names, n=1)
    return f'Did you mean "{nearest[0]}"?' if nearest else ""


def reason(error: Exception) -> str:
    """Return the system's words for an error, to be used inside a sentence."""
    return str(getattr(error, "strerror", None) or error).lower().rstrip(".")
