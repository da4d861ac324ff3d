"""Splitting the one stream of tokens that a model writes into the parts of its reply."""

from collections.abc import Sequence

from playground.client.thinking import ThinkSplitter
from playground.core.capabilities import Capabilities
from playground.core.events import Event
from playground.core.reply import Reply
from playground.core.request import Continuation, Mode


class ReplySplitter:
    """Takes an adapter's events, and gives them back with each token in its part."""

    def __init__(self, reply: Reply, capabilities: Capabilities) -> None:
        continuation = reply.continuation or Continuation()
        goes_on = bool(continuation.kept or continuation.forced) and not continuation.verbatim
        begun = reply.is_score or goes_on or reply.has_reasoning
        self._thinking = ThinkSplitter(
            may_open=reply.request.mode is Mode.CHAT and not begun,
            has_reasoning=reply.has_reasoning,
            hidden_template=capabilities.hidden_template,
        )

    def push(self, event: Event) -> Sequence[Event]:
        return self._thinking.push(event)

    def flush(self) -> Sequence[Event]:
        """Return what was held back, now that the stream has ended."""
        return self._thinking.flush()
