"""Making stop sequences end a server's answer, and never its reasoning.

Servers match them in all that a model writes. So they are sent only to a model that has not been
seen to reason, and are otherwise matched here, as are those that a server does not take.
"""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace

from playground.core.errors import ModelError
from playground.core.events import (
    EndCause,
    Event,
    Finish,
    FinishReason,
    PartDelta,
    Progress,
    Status,
    Token,
)
from playground.core.markers import KNOWN_MARKERS
from playground.core.messages import PartKind
from playground.core.request import Mode, Request
from playground.providers.remote.learned_limits import LearnedLimits
from playground.providers.thinking import ThinkSplitter
from playground.providers.tokens import cut_at_stops

Stream = AsyncGenerator[Event, None]

_STREAMING = Progress(Status.STREAMING)


class _StopsNotSendableError(Exception):
    """The start of a reply has shown that the server must not be left to match the stops."""


async def stopped_in_the_answer(
    send: Callable[[Request], Stream],
    request: Request,
    sendable: Sequence[str],
    limits: LearnedLimits | None,
) -> Stream:
    """Stream a reply that has stops. `limits` is None if the server never stops reasoning."""
    may_reason = limits is not None and request.mode is Mode.CHAT and request.may_be_split
    if limits and may_reason and _will_reason(request, limits):
        sendable = ()
    if sendable:
        events = _send_with(send, request, sendable)
        if limits and may_reason and not request.prefill:
            events = _unless_it_reasons(events, request, limits)
        has_begun = False
        try:
            async with aclosing(events):
                async for event in events:
                    has_begun = has_begun or isinstance(event, Token | PartDelta)
                    yield event
            return
        except _StopsNotSendableError:
            pass
        except ModelError as error:
            if error.refused != "stop" or has_begun:
                raise
    async with aclosing(_send_with(send, request, ())) as events:
        async for event in events:
            yield event


def _send_with(send: Callable[[Request], Stream], request: Request, sent: Sequence[str]) -> Stream:
    """Send some of a request's stops, and match the others here."""
    params = request.params.copy()
    own = [stop for stop in params.pop("stop") if stop not in sent]
    if sent:
        params["stop"] = tuple(sent)
    events = send(replace(request, params=params))
    return cut_at_stops(_without_gap(events), own, request=request) if own else events


def _will_reason(request: Request, limits: LearnedLimits) -> bool:
    if request.continuation:  # any but one inside reasoning has become a prefill
        return True
    if request.prefill:
        return request.prefill.lstrip().startswith(tuple(m.opening for m in KNOWN_MARKERS))
    effort = request.params.get("reasoning_effort")
    return effort not in (None, "none") or effort in limits.reasons_at


async def _unless_it_reasons(events: Stream, request: Request, limits: LearnedLimits) -> Stream:
    """Hold back the start of a reply until it is known to be the answer, and raise if it is not."""
    splitter = ThinkSplitter(may_open=True)
    held: list[Event] = []
    async with aclosing(events):
        try:
            async for event in events:
                split = splitter.push(event)
                if any(map(_shows_reasoning, split)):
                    limits.reasons_at.add(request.params.get("reasoning_effort"))
                    raise _StopsNotSendableError
                if isinstance(event, Token | PartDelta | Finish) or event == _STREAMING:
                    held.append(event)
                else:
                    yield event
                if any(isinstance(each, Token | PartDelta | Finish) for each in split):
                    break
        except ModelError:
            for event in held:
                yield event
            raise
        for event in held:
            yield event
        async for event in events:
            yield event


def _shows_reasoning(event: Event) -> bool:
    if isinstance(event, Finish):  # a stop that came before any text may have followed a marker
        return event.reason is FinishReason.STOP and event.cause is not EndCause.END_TOKEN
    return _is_reasoning(event)


def _is_reasoning(event: Event) -> bool:
    return isinstance(event, PartDelta) and event.kind is PartKind.REASONING


async def _without_gap(events: Stream) -> Stream:
    """Give the line breaks after split-off reasoning to it, so that they are no stop."""
    after_reasoning = False
    async with aclosing(events):
        async for event in events:
            if not (after_reasoning and isinstance(event, Token)):
                after_reasoning = after_reasoning or _is_reasoning(event)
                yield event
            elif text := event.text.lstrip("\n"):
                after_reasoning = False
                yield event.with_text(text)
            else:
                yield PartDelta(PartKind.REASONING, event.with_text(""))
