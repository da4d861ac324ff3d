"""Splitting the one stream of tokens that a model writes into the parts of its reply."""

from collections.abc import Sequence
from dataclasses import replace

from playground.client.tool_calls import CallSplitter
from playground.core.call_format import CallFormat
from playground.core.capabilities import Capabilities
from playground.core.events import Event, Finish, FinishReason, ReasoningFormat
from playground.core.reply import Reply
from playground.core.request import Continuation, Mode, ScoreRequest
from playground.providers.thinking import ThinkSplitter


class ReplySplitter:
    """Takes an adapter's events, and gives them back with each token in its part."""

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
        """Return the stream's end, with the reason that its parts give it. Flush first."""
        if finish.reason is FinishReason.STOP and self._calls and self._calls.ends_in_whole_calls:
            return replace(finish, reason=FinishReason.TOOL_CALLS)
        return finish

    def _split_calls(self, events: Sequence[Event]) -> Sequence[Event]:
        if self._calls is None:
            return events
        return [split for event in events for split in self._calls.push(event)]
