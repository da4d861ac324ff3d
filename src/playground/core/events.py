"""The events that an adapter streams, from which a reply is built."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple, TypeAlias

from playground.core.call_format import CallFormat
from playground.core.capabilities import Capabilities
from playground.core.markers import Markers
from playground.core.messages import PartKind
from playground.core.notices import Notice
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

    @property
    def is_loading(self) -> bool:
        return self in (Status.DOWNLOADING, Status.LOADING)


class FinishReason(StrEnum):
    STOP = "stop"
    LENGTH = "length"
    TOOL_CALLS = "tool_calls"
    CONTENT_FILTER = "content_filter"


class EndCause(StrEnum):
    END_TOKEN = "end_token"
    STOP_SEQUENCE = "stop_sequence"
    MAX_TOKENS = "max_tokens"
    CONTEXT = "context"


class Alternative(NamedTuple):
    text: str
    logprob: float


@dataclass(frozen=True, slots=True)
class Token:
    """A piece of the reply's text. Whatever the provider did not report is None."""

    text: str
    logprob: float | None = None
    top: tuple[Alternative, ...] = ()
    """The alternatives, most likely first. If `span` > 1, they are the first token's, like the
    rank, the entropy and the id."""
    rank: int | None = None
    """The token's place in the whole vocabulary, from 1 for the likeliest."""
    entropy: float | None = None
    """The entropy of the whole distribution, in nats."""
    id: int | None = None
    span: int | None = None
    """How many of the model's own tokens this is: several where they split a character."""
    note: str = ""
    """Why `logprob` is unknown, if there is a more specific reason than that none was sent."""
    more_ids: tuple[int, ...] = ()
    """The ids after the first, where `span` is above 1 and they are known."""
    top_ids: tuple[int, ...] = ()
    """The ids of the alternatives, where they are known."""
    raw: str | None = None
    """What the model wrote, where `text` is not all of that: a marker, or part of a character."""
    forced: bool = False
    """Whether a schema or a forced tool call ruled out the model's likeliest token here."""
    ruled_out: tuple[int, ...] = ()
    """The indices in `top` of the alternatives that a schema or a forced tool call ruled out."""

    @classmethod
    def unscored(cls, text: str, ids: Sequence[int] = ()) -> "Token":
        """Make one entry for a text that has no logprob, with its token ids if they are known."""
        return cls(text, id=ids[0], more_ids=tuple(ids[1:]), span=len(ids)) if ids else cls(text)

    @property
    def ids(self) -> tuple[int, ...]:
        return () if self.id is None else (self.id, *self.more_ids)

    @property
    def as_written(self) -> str:
        return self.text if self.raw is None else self.raw

    def restored(self) -> "Token":
        """Return this token with `raw` as its text, unless that is only part of a character."""
        return self if "\ufffd" in self.text else self.with_text(self.as_written)

    def with_text(self, text: str) -> "Token":
        """Return this token with only `text` of it in its part. `raw` keeps what was written."""
        written = self.as_written
        return replace(self, text=text, raw=None if text == written else written)


@dataclass(frozen=True, slots=True)
class ForcedToken:
    """A token of the answer that the request forced, as in a branch. It is not timed."""

    token: Token


@dataclass(frozen=True, slots=True)
class PartDelta:
    """More of a reply's reasoning, tool call or refusal, or provider data for any of its parts.

    The answer's own tokens come bare, as `Token` events.
    """

    kind: PartKind
    token: Token | None = None
    index: int = 0
    """Tells parts of one kind apart, such as two tool calls whose deltas are interleaved."""
    id: str = ""
    name: str = ""
    provider_data: Mapping[str, Any] | None = None
    span: int | None = None
    """How many of the model's tokens this stands for, where that is known of every delta.

    A server that splits the stream itself drops its markers, so its deltas cannot be counted.
    """


@dataclass(frozen=True, slots=True)
class ReasoningFormat:
    """How the chat template marks the reply's reasoning. It is sent before the first token."""

    own: tuple[Markers, ...] = ()
    """The template's markers, where they are not among the known ones."""
    opened: Markers | None = None
    """The markers of the reasoning that the prompt has opened, if it has."""


@dataclass(frozen=True, slots=True)
class AnswerWasReasoning:
    """The text streamed so far was really reasoning, whose opening marker was in the prompt."""

    start: int
    end: int
    """The range of that text which is the reasoning itself. The rest is markers."""


@dataclass(frozen=True, slots=True)
class Progress:
    """A change of status. The time to first token runs from WAITING to STREAMING or a token."""

    status: Status
    done: int = 0
    total: int = 0


@dataclass(frozen=True, slots=True)
class Usage:
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    reasoning_tokens: int | None = None
    """How many completion tokens were reasoning, which may be hidden or summarised."""
    cached_tokens: int | None = None
    """How many prompt tokens were cached, and did not have to be read again."""
    cache_write_tokens: int | None = None
    """How many prompt tokens were written to a provider's cache, which costs extra."""
    cache_write_1h_tokens: int | None = None
    """How many of those Anthropic keeps for an hour, at a higher price still."""
    guessed_tokens: int | None = None
    """How many completion tokens a local model had guessed, and so wrote without a pass."""


@dataclass(frozen=True, slots=True)
class Billing:
    """What a provider says that it charges, where that is not the usage at its list price."""

    dollars: float | None = None
    usage: Usage | None = None


class Cost(NamedTuple):
    dollars: float
    source: str
    """Where the prices came from."""


@dataclass(frozen=True, slots=True)
class Finish:
    """The reply is complete. A stream that ends without this has failed."""

    reason: FinishReason | None
    cause: EndCause | None = None
    """What ended it, where the provider says. The client works out what follows from `reason`."""
    token: Token | None = None
    """The end token with its logprob, or else the stop sequence, if either is known."""
    all_likeliest: bool | None = None
    """Whether every token of a scored text was the likeliest, even those inside a character."""


class NativeEvent(NamedTuple):
    """One event of a provider's own stream, for a request that is relayed."""

    fields: dict[str, Any]


Event: TypeAlias = (
    Token | ForcedToken | PartDelta | ReasoningFormat | AnswerWasReasoning | Progress | Notice
    | Usage | Billing | Finish | Capabilities | RequestRecord | CallFormat | NativeEvent
)  # fmt: skip
"""`Capabilities` in a stream replace the earlier ones: a run can teach an adapter more."""
OnEvent: TypeAlias = Callable[[Event], None]
