"""Requests in flight: a single call, or a batch of texts for a local model to score together."""

import asyncio
import itertools
from collections.abc import Callable, Collection, Sequence
from contextlib import aclosing

from playground.client.fitting import fit_scoring
from playground.client.limiter import ConcurrencyLimiter
from playground.client.retries import RetryLoop
from playground.client.splitting import ReplySplitter
from playground.core.adapter import Scored, ScoresBatches
from playground.core.capabilities import Capabilities
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Event, OnEvent, Token
from playground.core.log import get_logger
from playground.core.notices import Notice
from playground.core.reply import Reply
from playground.core.request import ScoreRequest
from playground.core.request_record import HttpRequestRecord, LocalPromptRecord

_log = get_logger(__name__)
_numbers = itertools.count(1)


class Call:
    """Fills in a reply, in a task of its own. A failure ends up in the reply, and is not raised."""

    def __init__(
        self,
        reply: Reply,
        limiter: ConcurrencyLimiter,
        on_event: OnEvent,
        clock: Callable[[], float],
        not_retried: Collection[ErrorKind],
    ) -> None:
        self.reply = reply
        self.error: ModelError | None = None
        """The error that ended the call, if any. It says whether a retry could succeed."""
        self._not_retried = not_retried
        self._number = next(_numbers)
        self._on_event = on_event
        self._clock = clock
        self.task = asyncio.create_task(self._run(limiter))
        """Done once the connection is closed, which can be later than the reply's end."""
        self.task.add_done_callback(self._finish)

    def cancel(self) -> None:
        """Cancel the reply now, and keep what has arrived. The task then closes the stream."""
        if self.reply.running:
            self.reply.cancel()
            self.task.cancel()
            self._on_event(self.reply.progress)

    async def wait(self) -> Reply:
        """Return the reply once it has ended. Cancelling the wait cancels the call."""
        try:
            await asyncio.wait([self.task])
        finally:
            self.cancel()
        return self.reply

    async def _run(self, limiter: ConcurrencyLimiter) -> None:
        reply, request = self.reply, self.reply.request
        characters = sum(len(part.text) for message in request.messages for part in message.parts)
        _log.info(
            "request %d: %s %s, %s mode, %d messages of %d characters, %s",
            *(self._number, "score" if reply.is_score else "generate", reply.model, request.mode),
            *(len(request.messages), characters, request.params),
        )
        try:
            async with limiter.admit(reply.model, self._apply) as adapter:
                tries = RetryLoop(adapter, reply, self._apply, self._clock, self._number)
                await tries.run(self._not_retried)
        except Exception as error:  # whatever an adapter does, it fails this request alone
            # Not as an error: the caller is told, and a plain logging set-up would print it.
            _log.info("request %d failed", self._number, exc_info=error)
            self.error = ModelError.wrap(error)
            reply.fail(self.error)
            self._on_event(reply.progress)

    def _apply(self, event: Event) -> None:
        if self.reply.running:
            self.reply.apply(event, self._clock())
        match event:
            case Token():  # first, since nearly every event is one
                pass
            case Notice():
                _log.info("request %d: %s", self._number, event)
            case HttpRequestRecord(url, _, body):
                _log.debug("request %d: POST %s, %d characters", self._number, url, len(body))
            case LocalPromptRecord(_, placement, length):
                _log.debug("request %d: on %s, context of %d", self._number, placement, length)
        self._on_event(event)

    def _finish(self, _: object) -> None:
        self.cancel()  # the event loop may have cancelled the task, as it shut down
        reply = self.reply
        _log.info(
            "request %d: %s, %s, %s",
            *(self._number, reply.status, reply.error or reply.finish_reason, reply.usage),
        )


async def score_batch(
    limiter: ConcurrencyLimiter,
    replies: Sequence[Reply],
    on_end: Callable[[Reply], None],
    on_event: OnEvent,
) -> None:
    """Score each reply, or record its error, and then pass it to `on_end`. Nothing is timed."""
    model = replies[0].model
    _log.info("a batch of %d scores under %s", len(replies), model)

    def fail(reply: Reply, error: ModelError) -> None:
        reply.fail(error)
        on_end(reply)

    try:
        async with limiter.admit(model, on_event) as adapter:
            capabilities = await adapter.capabilities(model.name)
            assert isinstance(adapter, ScoresBatches)
            sent: dict[Reply, ScoreRequest] = {}
            for reply in replies:
                try:
                    sent[reply] = _fit(reply, capabilities)
                except ModelError as error:
                    fail(reply, error)
            if not (order := list(sent)):
                return
            async with aclosing(adapter.score_batch(list(sent.values()))) as answers:
                async for answer in answers:
                    if not isinstance(answer, Scored):
                        on_event(answer)
                    elif isinstance(answer.outcome, ModelError):
                        fail(order[answer.number], answer.outcome)
                    else:
                        _fill(order[answer.number], answer.outcome, capabilities)
                        on_end(order[answer.number])
    except Exception as error:  # whatever an adapter does, it fails only these requests
        _log.info("the batch failed", exc_info=error)
        for reply in filter(lambda reply: reply.running, replies):
            fail(reply, ModelError.wrap(error))


def _fit(reply: Reply, capabilities: Capabilities) -> ScoreRequest:
    assert isinstance(reply.request, ScoreRequest)
    reply.request, notices = fit_scoring(reply.request, capabilities)
    reply.apply(capabilities, 0)
    for notice in notices:
        reply.apply(notice, 0)
    return reply.request


def _fill(reply: Reply, events: Sequence[Event], capabilities: Capabilities) -> None:
    splitter, (*before, finish) = ReplySplitter(reply, capabilities), events
    split = [part for event in before for part in splitter.push(event)]
    for event in (*split, *splitter.flush(), finish):
        reply.apply(event, 0)
