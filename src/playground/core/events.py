"""What comes up from an adapter."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, TypeAlias

from playground.core.capabilities import Capabilities
from playground.core.request_record import RequestRecord


class Status(StrEnum):
    IDLE = "idle"
    QUEUED = "queued"
    DOWNLOADING = "downloading"
    LOADING = "loading"
    WAITING = "waiting"
    STREAMING = "streaming"
    COMPLETED = "completed"
    CANCELLED = "cancelled"
    FAILED = "failed"


class FinishReason(StrEnum):
    STOP = "stop"
    LENGTH = "length"
    TOOL_CALLS = "tool_calls"
    CONTENT_FILTER = "content_filter"


class Alternative(NamedTuple):
    text: str
    logprob: float


@dataclass(frozen=True, slots=True)
class Token:
    """A piece of the reply's text. Whatever the provider did not report is None."""

    text: str
    logprob: float | None = None
    top: tuple[Alternative, ...] = ()
    """Most likely first. Where `span` is above 1, these and the fields below are the first's."""
    rank: int | None = None
    """From 1, in the whole vocabulary."""
    entropy: float | None = None
    """Of the whole distribution, in nats."""
    id: int | None = None
    span: int | None = None
    """How many of the model's own tokens this is: several where they split a character."""
    note: str = ""
    """Why `logprob` is unknown, where there is more to say than that none came."""
    more_ids: tuple[int, ...] = ()
    """The ids after the first, where `span` is above 1 and they are known."""
    top_ids: tuple[int, ...] = ()
    """Those of `top`, where they are known."""

    @property
    def ids(self) -> tuple[int, ...]:
        return () if self.id is None else (self.id, *self.more_ids)


@dataclass(frozen=True, slots=True)
class ForcedToken:
    """A token that the reply was made to have. It took no time to write."""

    token: Token


@dataclass(frozen=True, slots=True)
class Reasoning:
    text: str
    """Empty to say that the prompt opened a <think> tag, which the reply will close."""
    span: int | None = None
    ids: tuple[int, ...] = ()
    """The model's own tokens, tags and all, where they are known."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    """Part of a call. Parts with the same index add up."""

    index: int
    name: str = ""
    arguments: str = ""


@dataclass(frozen=True, slots=True)
class Refusal:
    """Part of the model's explanation of why it will not answer."""

    text: str


@dataclass(frozen=True, slots=True)
class Progress:
    """A step before the first token. Its clock runs from WAITING, to STREAMING if not to it."""

    status: Status
    done: int = 0
    total: int = 0


@dataclass(frozen=True, slots=True)
class Notice:
    """Something was changed or left out, and the user should know."""

    text: str


@dataclass(frozen=True, slots=True)
class Usage:
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    reasoning_tokens: int | None = None
    """Those of the completion's that were thought, which may be hidden or summarised."""
    cached_tokens: int | None = None
    """Those of the prompt's that did not have to be read again."""


@dataclass(frozen=True, slots=True)
class Finish:
    """The reply is whole. A stream that ends without this has failed."""

    reason: FinishReason | None


Event: TypeAlias = (
    Token | ForcedToken | Reasoning | ToolCall | Refusal | Progress | Notice | Usage | Finish
    | Capabilities | RequestRecord
)  # fmt: skip
"""`Capabilities` in a stream replace the earlier ones: a run can teach an adapter more."""
