"""Many scores under one local model, sent together so that it reads what they share only once."""

from collections.abc import Callable, Sequence
from contextlib import aclosing

from playground.client.fitting import fit_scoring
from playground.client.limiter import ConcurrencyLimiter
from playground.client.splitting import ReplySplitter
from playground.core.adapter import Scored, ScoresBatches
from playground.core.capabilities import Capabilities
from playground.core.errors import ModelError
from playground.core.events import Event, Notice, OnEvent
from playground.core.log import get_logger
from playground.core.reply import Reply
from playground.core.request import ScoreRequest

_log = get_logger(__name__)


async def score_batch(
    limiter: ConcurrencyLimiter,
    replies: Sequence[Reply],
    on_end: Callable[[Reply], None],
    on_event: OnEvent,
) -> None:
    """Fill in each reply, or fail it, and then pass it to `on_end`. No reply is timed."""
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
        reply.apply(Notice(notice), 0)
    return reply.request


def _fill(reply: Reply, events: Sequence[Event], capabilities: Capabilities) -> None:
    splitter, (*before, finish) = ReplySplitter(reply, capabilities), events
    split = [part for event in before for part in splitter.push(event)]
    for event in (*split, *splitter.flush(), finish):
        reply.apply(event, 0)
