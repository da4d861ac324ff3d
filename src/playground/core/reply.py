"""One model's answer to one request, built up from events."""

import math
import time
from typing import NamedTuple

from playground.core.capabilities import Capabilities, Probabilities
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import (
    Event,
    Finish,
    FinishReason,
    ForcedToken,
    Notice,
    Progress,
    Reasoning,
    Refusal,
    Status,
    Token,
    ToolCall,
    Usage,
)
from playground.core.limits import LONGEST_REPLY, MOST_TOKENS
from playground.core.request import ModelRef, Request
from playground.core.request_record import HttpRequestRecord, LocalPromptRecord, RequestRecord
from playground.core.token_list import TokenList

_ENDED = frozenset({Status.COMPLETED, Status.CANCELLED, Status.FAILED})
_LARGEST_EXPONENT = 700
_TOO_LONG = (
    f"The reply passed the limit of {MOST_TOKENS:,} tokens or {LONGEST_REPLY:,} characters, and "
    "was cut off there. Set max tokens."
)


class Timing(NamedTuple):
    ttft_s: float | None
    tokens_per_s: float | None


class Reply:
    """Every figure is a running total, so reading one costs the same at any length."""

    def __init__(self, model: ModelRef, request: Request) -> None:
        self.model = model
        self.request = request
        self.created = time.time()
        self.request_record: RequestRecord | None = None
        self.progress = Progress(Status.LOADING)
        self.tokens = TokenList()
        self.reasoning: list[str] = []
        self.reasoning_ids: list[int] = []
        self.tool_calls: dict[int, ToolCall] = {}
        self.refusal = ""
        self.notices: list[str] = []
        self.usage = Usage()
        self.probabilities = Probabilities.UNSTATED
        self.finish_reason: FinishReason | None = None
        self.error: ModelError | None = None
        self.sent_at: float | None = None
        self.retry_at: float | None = None
        """When the request will be sent again, while it is waiting to be."""
        self.saved_timing: Timing | None = None
        """For a reply read back from a file, whose clock is gone."""
        self.expected: Token | None = None
        """What an earlier attempt told of the given words, for a model that cannot rate them."""
        self.characters = 0
        self.given = 0
        """How many of its tokens this run did not have to write."""
        self._first_at: float | None = None
        self._answer_at: float | None = None
        self._last_at = 0.0
        self._counted: int | None = 0
        self._pieces = self._size = self._scored = 0
        self._scored_bytes = self._scored_characters = 0
        self._logprob_sum = 0.0

    def apply(self, event: Event, now: float) -> None:
        match event:
            case Token() | Reasoning() | ToolCall() | Refusal():
                self._add_output(event, now)
            case ForcedToken(token):
                self.give(token)
            case Progress(Status.STREAMING):
                self._note_arrival(now)
            case Progress(status):
                self.progress, self.retry_at = event, None
                self.sent_at = now if status is Status.WAITING else None
            case Notice(text) if text not in self.notices:
                self.notices.append(text)
            case Usage():
                self.usage = event
            case Capabilities():
                self.probabilities = event.probabilities
            case HttpRequestRecord() | LocalPromptRecord():
                self.request_record = event
            case Finish(reason):
                self.finish_reason = reason
                self.progress = Progress(Status.COMPLETED)

    def give(self, token: Token) -> None:
        """Add a token that this run did not have to write."""
        self._add_token(token)
        self.given += token.span or 0

    def cancel(self) -> None:
        if self.running:
            self.progress = Progress(Status.CANCELLED)

    def fail(self, error: ModelError) -> None:
        if self.running:
            self.error = error
            self.progress = Progress(Status.FAILED)

    @property
    def status(self) -> Status:
        return self.progress.status

    @property
    def running(self) -> bool:
        return self.status not in _ENDED

    @property
    def is_score(self) -> bool:
        return self.request.start is not None and self.request.start.alone

    @property
    def share_scored(self) -> float:
        given = self.request.start.given if self.request.start else ""
        return min(1, self.characters / max(1, len(given)))

    @property
    def has_output(self) -> bool:
        return self._first_at is not None

    @property
    def text(self) -> str:
        return "".join(self.tokens.texts)

    @property
    def token_count(self) -> int | None:
        """None while a server sends bare text: its chunks need not be tokens."""
        return None if self.written is None else self.written + self.given

    @property
    def written(self) -> int | None:
        return self.usage.completion_tokens if self._counted is None else self._counted

    @property
    def context_use(self) -> tuple[int, int] | None:
        """The tokens that a local model has in its context, and the most that it can."""
        if (
            not isinstance(self.request_record, LocalPromptRecord)
            or self.usage.prompt_tokens is None
        ):
            return None
        most = self.request_record.context_length
        return min(most, self.usage.prompt_tokens + (self.written or 0)), most

    @property
    def ttft_s(self) -> float | None:
        if self.saved_timing:
            return self.saved_timing.ttft_s
        if self._first_at is None or self.sent_at is None:
            return None
        return self._first_at - self.sent_at

    @property
    def tokens_per_s(self) -> float | None:
        """The rate after the first token, so that reading the prompt does not count."""
        if self.saved_timing:
            return self.saved_timing.tokens_per_s
        count, since = self.written, self._first_at
        if count and self._counted is None and self.usage.reasoning_tokens:
            count, since = count - self.usage.reasoning_tokens, self._answer_at  # what we saw come
        if count is None or count < 2 or since is None or self._last_at <= since:
            return None
        return (count - 1) / (self._last_at - since)

    @property
    def perplexity(self) -> float | None:
        """Per token of the model's own, over those with a logprob."""
        if not self._scored:
            return None
        surprisal = -self._logprob_sum / self._scored
        return math.exp(surprisal) if surprisal < _LARGEST_EXPONENT else None

    @property
    def bits_per_byte(self) -> float | None:
        """Over the same tokens. Unlike perplexity, it can be compared across tokenizers."""
        if not self._scored_bytes:
            return None
        return abs(self._logprob_sum) / math.log(2) / self._scored_bytes

    @property
    def coverage(self) -> float:
        """The share of its text that has a probability."""
        return self._scored_characters / self.characters if self.characters else 0

    def restore(self, written: int | None, given: int, timing: Timing) -> None:
        """Set the figures that cannot be worked out from the tokens of a saved reply."""
        self._counted, self.given, self.saved_timing = written, given, timing

    def _add_token(self, token: Token) -> None:
        self.tokens.append(token)
        self.characters += len(token.text)
        if token.logprob is not None:
            self._scored += token.span or 1
            self._scored_bytes += len(token.text.encode())
            self._scored_characters += len(token.text)
            self._logprob_sum += token.logprob

    def _add_output(self, output: Token | Reasoning | ToolCall | Refusal, now: float) -> None:
        span: int | None = None
        text = output.name + output.arguments if isinstance(output, ToolCall) else output.text
        self._pieces, self._size = self._pieces + 1, self._size + len(text)
        if self._pieces > MOST_TOKENS or self._size > LONGEST_REPLY:
            return self.fail(ModelError(ErrorKind.CONTEXT_LENGTH, _TOO_LONG))
        match output:
            case Token(span=span):
                self._answer_at = now if self._answer_at is None else self._answer_at
                self._add_token(output)
            case Reasoning(text, span, ids):
                self.reasoning += [text] * bool(text)
                self.reasoning_ids += ids
            case ToolCall(index, name, arguments):
                call = self.tool_calls.get(index, ToolCall(index))
                self.tool_calls[index] = ToolCall(
                    index, call.name or name, call.arguments + arguments
                )
            case Refusal(text):
                self.refusal += text
        self._counted = None if span is None or self._counted is None else self._counted + span
        return self._note_arrival(now)

    def _note_arrival(self, now: float) -> None:
        if self._first_at is None:
            self._first_at = now
            self.progress = Progress(Status.STREAMING)
        self._last_at = now
