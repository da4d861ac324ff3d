"""One model's answer to one request, built up from events."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from playground.core.call_format import prefill_without
from playground.core.capabilities import Capabilities, Probabilities
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import (
    AnswerWasReasoning,
    Billing,
    EndCause,
    Event,
    Finish,
    FinishReason,
    ForcedToken,
    PartDelta,
    Progress,
    Status,
    Token,
    Usage,
)
from playground.core.limits import LONGEST_REPLY, MOST_TOKENS
from playground.core.messages import Message, PartKind, ToolCallPart
from playground.core.notices import Code, Notice
from playground.core.reply_part import ReplyPart
from playground.core.request import AnyRequest, Continuation, ModelRef, ScoreRequest
from playground.core.request_record import HttpRequestRecord, LocalPromptRecord, RequestRecord
from playground.core.token_list import Columns, TokenList

_ENDED = frozenset({Status.COMPLETED, Status.CANCELLED, Status.FAILED})
_IN_SHARED_LISTS = (PartKind.TEXT, PartKind.REASONING)
_LARGEST_EXPONENT = 700


class Timing(NamedTuple):
    ttft_s: float | None
    tokens_per_s: float | None


class Reply:
    """A model's answer. Its statistics are running totals, so they are cheap at any length."""

    def __init__(self, model: ModelRef, request: AnyRequest) -> None:
        self.model = model
        self.request = request
        self.label = ""
        """The pane's or variant's name, or else how it differs from others on its model."""
        self.created = time.time()
        self.request_record: RequestRecord | None = None
        self.progress = Progress(Status.LOADING)
        self.parts: list[ReplyPart] = []
        """Every part, in the order in which they began."""
        self.tokens = TokenList()
        """The answer: the tokens of all the text parts."""
        self.reasoning = TokenList()
        """The tokens of all the reasoning parts. A marker such as <think> has no text."""
        self.has_reasoning = False
        self.revision = 0
        """Goes up when the answer turns out to be reasoning. Otherwise a reply only grows."""
        self.notices: list[Notice] = []
        self.usage = Usage()
        self.billing: Billing | None = None
        self.probabilities = Probabilities.UNSTATED
        self.finish_reason: FinishReason | None = None
        self.end_cause: EndCause | None = None
        self.end_token: Token | None = None
        """The end token or the stop sequence, where it is known. It is in none of the parts."""
        self.all_likeliest: bool | None = None
        """What `Finish` says of a score. It is not saved."""
        self.error: ModelError | None = None
        self.sent_at: float | None = None
        self.retry_at: float | None = None
        """When the request will be sent again, while it is waiting to be."""
        self.saved_timing: Timing | None = None
        """The timing of a reply that was read back from a file, whose clock is gone."""
        self.forced_token: Token | None = None
        """The forced token as an earlier attempt scored it, for a model that cannot score it."""
        self.kept_tokens: Sequence[Token] = ()
        """The tokens of a verbatim continuation's kept text, which the client splits again."""
        self.characters = 0
        self.size = 0
        """The characters that have arrived, with those of its reasoning and its calls."""
        self.given = 0
        """How many of the answer's tokens were kept or forced, and not written by this run."""
        self._latest_parts: dict[tuple[PartKind, int], ReplyPart] = {}
        self._first_at: float | None = None
        self._answer_at: float | None = None
        self._last_at = 0.0
        self._counted: int | None = 0
        self._deltas = self._scored = 0
        self._scored_bytes = self._scored_characters = 0
        self._logprob_sum = 0.0

    def apply(self, event: Event, now: float) -> None:
        match event:
            case Token():
                if self._count_output(len(event.text), event.span, now):
                    self._answer_at = now if self._answer_at is None else self._answer_at
                    self.add_token(self._growing_part(PartKind.TEXT), event)
            case PartDelta():
                self._add_delta(event, now)
            case ForcedToken(token):
                self.add_given_token(token)
            case AnswerWasReasoning(start, end):
                self._move_answer_to_reasoning(start, end)
            case _:
                self._apply_metadata(event, now)

    def _apply_metadata(self, event: Event, now: float) -> None:
        match event:
            case Progress(Status.STREAMING):
                self._note_arrival(now)
            case Progress(status):
                self.progress, self.retry_at = event, None
                self.sent_at = now if status is Status.WAITING else None
            case Notice() if event.redacted() not in self.notices:
                self.notices.append(event.redacted())
            case Usage():
                self.usage = event
            case Billing():
                self.billing = event
            case Capabilities():
                self.probabilities = event.probabilities
            case HttpRequestRecord() | LocalPromptRecord():
                self.request_record = event
            case Finish(reason, cause, token, all_likeliest):
                self.finish_reason, self.end_cause, self.end_token = reason, cause, token
                self.all_likeliest, self.progress = all_likeliest, Progress(Status.COMPLETED)

    def add_given_token(self, token: Token) -> None:
        """Add a token to the answer that this run did not have to write."""
        self.add_token(self._growing_part(PartKind.TEXT), token)
        self.given += token.span or 0

    def count_as_given(self, token: Token) -> None:
        """Note that a token which is about to be applied was not written by this run."""
        self.given += token.span or 0
        if self._counted is not None:
            self._counted -= token.span or 0

    def keep_reasoning(self, earlier: "Reply") -> None:
        """Copy in the reasoning of the attempt that this one continues."""
        for old in earlier.parts:
            if old.kind is PartKind.REASONING:
                part = self.add_part(old.kind)
                part.provider_data = dict(old.provider_data)
                for token in old.tokens():
                    self.add_token(part, token)

    def add_part(self, kind: PartKind, index: int = 0) -> ReplyPart:
        shared = {PartKind.TEXT: self.tokens, PartKind.REASONING: self.reasoning}
        part = self._latest_parts[kind, index] = ReplyPart(kind, shared.get(kind, TokenList()))
        self.parts.append(part)
        return part

    def add_token(self, part: ReplyPart, token: Token) -> None:
        """Add a token to a part without timing it. Only the answer's count towards perplexity."""
        part.append(token)
        self._count(part.kind, token.text, token.logprob, token.span)

    def add_columns(self, part: ReplyPart, columns: Columns) -> None:
        """Add saved tokens to a part, as `add_token` would."""
        part.extend(columns)
        for text, logprob, span in zip(columns.texts, columns.logprobs, columns.spans, strict=True):
            self._count(part.kind, text, None if math.isnan(logprob) else logprob, max(span, 0))

    def _count(self, kind: PartKind, text: str, logprob: float | None, span: int | None) -> None:
        if kind is PartKind.TEXT:
            self.characters += len(text)
            if logprob is not None:
                self._scored += span or 1
                self._scored_bytes += len(text.encode())
                self._scored_characters += len(text)
                self._logprob_sum += logprob
        elif kind is PartKind.REASONING and text:
            self.has_reasoning = True

    def cancel(self) -> None:
        if self.running:
            self.progress = Progress(Status.CANCELLED)

    def fail(self, error: ModelError) -> None:
        if self.running:
            self.error = error.copy()
            self.progress = Progress(Status.FAILED)

    @property
    def status(self) -> Status:
        return self.progress.status

    @property
    def running(self) -> bool:
        return self.status not in _ENDED

    @property
    def is_score(self) -> bool:
        return isinstance(self.request, ScoreRequest)

    @property
    def is_edited(self) -> bool:
        return any(notice.code is Code.EDITED for notice in self.notices)

    @property
    def continuation(self) -> Continuation | None:
        return None if isinstance(self.request, ScoreRequest) else self.request.continuation

    @property
    def share_scored(self) -> float:
        """How much of the text to score has been done, from 0 to 1."""
        length = len(self.request.text) if isinstance(self.request, ScoreRequest) else 0
        return min(1, self.characters / max(1, length))

    @property
    def has_output(self) -> bool:
        return self._first_at is not None

    @property
    def text(self) -> str:
        return "".join(self.tokens.texts)

    @property
    def reasoning_text(self) -> str:
        return "".join(self.reasoning.texts)

    @property
    def reasoning_ids(self) -> list[int]:
        """The ids that are known of the reasoning's tokens, with those of its markers."""
        return [token_id for token in self.reasoning for token_id in token.ids]

    @property
    def tool_calls(self) -> list[ReplyPart]:
        return [part for part in self.parts if part.kind is PartKind.TOOL_CALL]

    @property
    def refusal(self) -> str:
        return "".join(part.text for part in self.parts if part.kind is PartKind.REFUSAL)

    @property
    def message(self) -> Message:
        """The reply as the assistant's message in a later request, with its prefill."""
        written = Message("assistant", tuple(part.as_message_part() for part in self.parts))
        return written.after(prefill_without(written.parts_of(ToolCallPart), self.request.prefill))

    @property
    def token_count(self) -> int | None:
        """The reply's length. It is unknown while a server sends chunks that may not be tokens."""
        return None if self.written is None else self.written + self.given

    @property
    def written(self) -> int | None:
        """How many tokens this run wrote, by our count or else by the provider's."""
        return self.usage.completion_tokens if self._counted is None else max(0, self._counted)

    @property
    def request_as_read(self) -> AnyRequest:
        """The request, without any start of its prompt that a local model had to cut off."""
        record = self.request_record
        return self.request.without(record.cut if isinstance(record, LocalPromptRecord) else None)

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
        """The answer's perplexity per token of the model's own, over those with a logprob."""
        if not self._scored:
            return None
        surprisal = -self._logprob_sum / self._scored
        return math.exp(surprisal) if surprisal < _LARGEST_EXPONENT else None

    @property
    def bits_per_byte(self) -> float | None:
        """The answer's surprisal per byte. Unlike perplexity, it compares across tokenizers."""
        if not self._scored_bytes:
            return None
        return abs(self._logprob_sum) / math.log(2) / self._scored_bytes

    @property
    def coverage(self) -> float:
        """The share of the answer's text that has a probability."""
        return self._scored_characters / self.characters if self.characters else 0

    def restore(self, written: int | None, given: int, timing: Timing) -> None:
        """Set the statistics that cannot be computed from the tokens of a saved reply."""
        self._counted, self.given, self.saved_timing = written, given, timing

    def _growing_part(self, kind: PartKind, index: int = 0) -> ReplyPart:
        """Return the part for the next token. Interrupted text or reasoning starts anew."""
        part = self._latest_parts.get((kind, index))
        if part is None or (part is not self.parts[-1] and kind in _IN_SHARED_LISTS):
            return self.add_part(kind, index)
        return part

    def _add_delta(self, delta: PartDelta, now: float) -> None:
        token, data = delta.token, delta.provider_data
        size = len(token.text if token else "") + len(delta.name) + len(delta.id)
        if not self._count_output(size + len(str(data or "")), delta.span, now):
            return
        latest = self._latest_parts.get((delta.kind, delta.index))
        part = latest if latest and not token else self._growing_part(delta.kind, delta.index)
        part.id, part.name = part.id or delta.id, delta.name or part.name
        if data:
            part.provider_data = {**part.provider_data, **data}  # a new dict: history may hold it
        if token:
            self.add_token(part, token)

    def _move_answer_to_reasoning(self, start: int, end: int) -> None:
        """Move the answer so far into the reasoning. Its old list stays valid for any reader."""
        moved, self.tokens = self.tokens, TokenList()
        self.parts = [part for part in self.parts if part.kind is not PartKind.TEXT]
        self._latest_parts.pop((PartKind.TEXT, 0), None)
        self.characters = self._scored = self._scored_bytes = self._scored_characters = 0
        self._logprob_sum, self._answer_at = 0.0, None
        part = self.add_part(PartKind.REASONING)
        for token in moved:
            self.add_token(part, token.with_text(token.text[max(0, start) : max(0, end)]))
            start, end = start - len(token.text), end - len(token.text)
        self.revision += 1

    def _count_output(self, size: int, span: int | None, now: float) -> bool:
        """Count one more piece of output. Past the limits, fail the reply and return False."""
        self._deltas, self.size = self._deltas + 1, self.size + size
        if self._deltas > MOST_TOKENS or self.size > LONGEST_REPLY:
            self.fail(
                ModelError(
                    ErrorKind.CONTEXT_LENGTH,
                    f"The reply passed the limit of {MOST_TOKENS:,} tokens or {LONGEST_REPLY:,} "
                    f"characters, and was cut off there.",
                    "Set max tokens.",
                )
            )
            return False
        self._counted = None if span is None or self._counted is None else self._counted + span
        self._note_arrival(now)
        return True

    def _note_arrival(self, now: float) -> None:
        if self._first_at is None:
            self._first_at = now
            self.progress = Progress(Status.STREAMING)
        self._last_at = now
