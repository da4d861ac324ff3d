"""One model's answer to one request, built up from events."""

import math

from playground.core.capabilities import Capabilities, Probabilities
from playground.core.errors import ModelError
from playground.core.events import (
    Event,
    Finish,
    FinishReason,
    Notice,
    Progress,
    Reasoning,
    Refusal,
    Status,
    Token,
    ToolCall,
    Usage,
)
from playground.core.request import ModelRef, Request
from playground.core.token_list import TokenList

_ENDED = frozenset({Status.COMPLETED, Status.CANCELLED, Status.FAILED})
_LARGEST_EXPONENT = 700


class Reply:
    """Every figure is a running total, so reading one costs the same at any length."""

    def __init__(self, model: ModelRef, request: Request) -> None:
        self.model = model
        self.request = request
        self.progress = Progress(Status.LOADING)
        self.tokens = TokenList()
        self.reasoning: list[str] = []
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
        self._first_at: float | None = None
        self._answer_at: float | None = None
        self._last_at = 0.0
        self._counted: int | None = 0
        self._scored = 0
        self._logprob_sum = 0.0

    def apply(self, event: Event, now: float) -> None:
        match event:
            case Token() | Reasoning() | ToolCall() | Refusal():
                self._add_output(event, now)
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
            case Finish(reason):
                self.finish_reason = reason
                self.progress = Progress(Status.COMPLETED)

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
    def has_output(self) -> bool:
        return self._first_at is not None

    @property
    def text(self) -> str:
        return "".join(self.tokens.texts)

    @property
    def token_count(self) -> int | None:
        """None while a server sends bare text: its chunks need not be tokens."""
        return self.usage.completion_tokens if self._counted is None else self._counted

    @property
    def ttft_s(self) -> float | None:
        if self._first_at is None or self.sent_at is None:
            return None
        return self._first_at - self.sent_at

    @property
    def tokens_per_s(self) -> float | None:
        """The rate after the first token, so that reading the prompt does not count."""
        count, since = self.token_count, self._first_at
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

    def _add_output(self, output: Token | Reasoning | ToolCall | Refusal, now: float) -> None:
        span: int | None = None
        match output:
            case Token(logprob=logprob, span=span):
                self._answer_at = self._answer_at if self.tokens else now
                self.tokens.append(output)
                if logprob is not None:
                    self._scored += span or 1
                    self._logprob_sum += logprob
            case Reasoning(text, span):
                self.reasoning.append(text)
            case ToolCall(index, name, arguments):
                call = self.tool_calls.get(index, ToolCall(index))
                self.tool_calls[index] = ToolCall(
                    index, call.name or name, call.arguments + arguments
                )
            case Refusal(text):
                self.refusal += text
        self._counted = None if span is None or self._counted is None else self._counted + span
        self._note_arrival(now)

    def _note_arrival(self, now: float) -> None:
        if self._first_at is None:
            self._first_at = now
            self.progress = Progress(Status.STREAMING)
        self._last_at = now
