"""Splits a model's stream of tokens into reasoning, answer and tool calls."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, groupby

from playground.core.call_format import ANSWER_IN_PREFILL, CallFormat
from playground.core.capabilities import Capabilities
from playground.core.events import (
    Event,
    Finish,
    FinishReason,
    ForcedToken,
    PartDelta,
    ReasoningFormat,
    Token,
)
from playground.core.messages import Message, PartKind, ToolCallPart
from playground.core.notices import Code, Notice
from playground.core.reply import Reply
from playground.core.request import AnyRequest, Continuation, Mode, ScoreRequest
from playground.providers.thinking import ThinkSplitter
from playground.providers.tool_calls.patterns import TAG
from playground.providers.tool_calls.prompting import AS_WRITTEN, after_text, call_id, written_calls
from playground.providers.tool_calls.scanner import CallScanner, Span, divide

_UNREAD = "The reply has {}, but no valid tool call follows it, so it stays as text."


class ReplySplitter:
    """Takes an adapter's events, and returns them with each token assigned to its part."""

    def __init__(self, reply: Reply, capabilities: Capabilities) -> None:
        continuation = reply.continuation or Continuation()
        goes_on = bool(continuation.kept or continuation.forced) and not continuation.verbatim
        is_given = isinstance(reply.request, ScoreRequest) and not reply.request.written
        begun = is_given or goes_on or reply.has_reasoning
        self._thinking = ThinkSplitter(
            may_open=reply.request.mode is Mode.CHAT and reply.request.may_be_split and not begun,
            has_reasoning=reply.has_reasoning,
            hidden_template=capabilities.hidden_template,
        )
        self._calls: CallSplitter | None = None
        self._request = reply.request
        self._prefill = reply.request.prefill
        self._kept = "" if continuation.verbatim else continuation.kept

    def push(self, event: Event) -> Sequence[Event]:
        if isinstance(event, CallFormat):
            self._calls = CallSplitter(event, self._request, self._prefill, self._kept)
            self._thinking.also_close_at(event.after_reasoning)
            return []
        if isinstance(event, ReasoningFormat) and event.opened:
            self._prefill = ""  # it is reasoning, in which no call begins
        return self._split_calls(self._thinking.push(event))

    def flush(self) -> Sequence[Event]:
        """Return what was held back, now that the stream has ended."""
        events = self._split_calls(self._thinking.flush())
        return [*events, *self._calls.flush()] if self._calls else events

    def finish(self, finish: Finish) -> Finish:
        """Set the finish reason to tool calls if the reply ends in one. Call `flush` first."""
        if finish.reason is FinishReason.STOP and self._calls and self._calls.ends_in_whole_calls:
            return replace(finish, reason=FinishReason.TOOL_CALLS)
        return finish

    def _split_calls(self, events: Sequence[Event]) -> Sequence[Event]:
        if self._calls is None:
            return events
        return [split for event in events for split in self._calls.push(event)]


class CallSplitter:
    """Turns the tokens of each tool call into a part of the reply, and keeps their logprobs.

    A token of the call's markup or name has no text in that part, and keeps what was written in
    `raw`. A token that straddles two parts belongs to the last one that it adds text to. The other
    part gets its share of the text in an entry without a logprob.
    """

    def __init__(self, form: CallFormat, request: AnyRequest, prefill: str, kept: str) -> None:
        """`prefill` and `kept` are text that the reply continues. No token events come for them."""
        scored = request if isinstance(request, ScoreRequest) else None
        self._form = form
        self._scanner = CallScanner(form, len(prefill + scored.text) if scored else 0)
        self._ids = _call_ids(request.messages, scored.calls if scored else ())
        self._held: deque[Token | ForcedToken] = deque()
        self._spans: deque[Span] = deque()
        """The spans that the scanner has classified, and whose tokens are not yet released."""
        self._decided = 0
        """The length of what `_spans` cover."""
        self._all_spans: list[Span] = []
        self._prefill, self._kept = prefill, kept
        self._announced = 0
        """How many calls have been given their parts."""
        self._last: int | None = None
        self._note(self._scanner.feed(prefill + kept))

    @property
    def ends_in_whole_calls(self) -> bool:
        return bool(self._announced) and not self._scanner.in_arguments

    def push(self, event: Event) -> Sequence[Event]:
        if not isinstance(event, Token | ForcedToken):
            return [event]
        self._held.append(event)
        self._note(self._scanner.feed(_token_of(event).text))
        return self._release()

    def flush(self) -> Sequence[Event]:
        """Return what was held back, now that the stream has ended."""
        self._note(self._scanner.finish())
        events = self._release()
        answer, calls = divide(self._all_spans, self._scanner.names)
        if (tag := TAG.search(self._form.opening)) and tag[0] in answer:
            events.append(Notice(Code.CALL_NOT_READ, _UNREAD.format(tag[0])))
        if calls and self._form.in_content:
            written = "".join(span.written for span in self._all_spans if span.call is not None)
            usual = written_calls([ToolCallPart(text, name) for name, text in calls], self._form)
            if written != after_text(answer, usual):
                data = {AS_WRITTEN: written}
                events.append(PartDelta(PartKind.TOOL_CALL, provider_data=data, span=0))
        return events

    def _note(self, spans: list[Span]) -> None:
        self._spans += spans
        self._all_spans += spans
        self._decided += sum(len(span.written) for span in spans)

    def _release(self) -> list[Event]:
        if len(self._prefill) + len(self._kept) > self._decided:
            return []
        events = [*self._begun_calls()] if self._prefill or self._kept else []
        while self._held and len(_token_of(self._held[0]).text) <= self._decided:
            events += self._place(self._held.popleft())
        return events

    def _begun_calls(self) -> Iterator[Event]:
        """Yield any calls that began in the prefill or the kept text."""
        in_prefill = self._shares(len(self._prefill))
        for call, text in in_prefill + self._shares(len(self._kept)):
            if call is not None:
                yield from self._in_call(call, _unscored(text))
        if any(call is not None for call, _ in in_prefill):
            data = {ANSWER_IN_PREFILL: "".join(text for call, text in in_prefill if call is None)}
            yield PartDelta(PartKind.TOOL_CALL, provider_data=data, span=0)
        self._prefill = self._kept = ""

    def _place(self, event: Token | ForcedToken) -> Iterator[Event]:
        token = _token_of(event)
        shares = self._shares(len(token.text)) or [(self._last, "")]
        owner = max(range(len(shares)), key=lambda at: (bool(shares[at][1]), at))
        for at, (call, text) in enumerate(shares):
            self._last = call
            piece = token.with_text(text) if at == owner else _unscored(text)
            if call is not None:
                yield from self._in_call(call, piece)
            elif piece:
                yield ForcedToken(piece) if isinstance(event, ForcedToken) else piece

    def _in_call(self, call: int, token: Token | None) -> Iterator[PartDelta]:
        if call == self._announced:
            self._announced += 1
            name = self._scanner.names[call]
            yield PartDelta(PartKind.TOOL_CALL, None, call, next(self._ids), name, span=0)
        if token:
            yield PartDelta(PartKind.TOOL_CALL, token, call, span=token.span)

    def _shares(self, length: int) -> list[tuple[int | None, str]]:
        """Remove the spans of the next `length` characters, and return their text by part."""
        self._decided -= length
        taken = []
        while self._spans and (length or not self._spans[0].written):
            span = self._spans.popleft()
            if len(span.written) > length:
                # Text that is not what was written goes with the first of its characters.
                cut = length if span.text == span.written else len(span.text)
                self._spans.appendleft(Span(span.written[length:], span.text[cut:], span.call))
                span = Span(span.written[:length], span.text[:cut], span.call)
            taken.append(span)
            length -= len(span.written)
        runs = groupby(taken, lambda span: span.call)
        return [(call, "".join(span.text for span in run)) for call, run in runs]


def _token_of(event: Token | ForcedToken) -> Token:
    return event.token if isinstance(event, ForcedToken) else event


def _unscored(text: str) -> Token | None:
    return Token(text, span=0, raw="") if text else None


def _call_ids(messages: Sequence[Message], scored: Sequence[ToolCallPart]) -> Iterator[str]:
    """Return the ids of the calls that are being scored, and then ids that no message has."""
    used = {call.id for message in messages for call in message.parts_of(ToolCallPart)}
    new = (call_id(f"{len(messages)}.{number}") for number in count())
    return chain((call.id for call in scored), (each for each in new if each not in used))
