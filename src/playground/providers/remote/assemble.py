"""Turning any protocol's chunks into events, with tokens that are aligned to their logprobs."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any

from playground.core.capabilities import Probabilities
from playground.core.errors import ErrorKind, ModelError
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
from playground.core.messages import PartKind
from playground.core.params import PARAMS, Params
from playground.core.request import Request
from playground.providers.remote.align import Aligner
from playground.providers.remote.part_aligner import PartAligner
from playground.providers.remote.profile import ModelProfile
from playground.providers.tokens import join_tokens
from playground.wire.chunks import Chunk, Text
from playground.wire.logprobs import within_top

# What could make a greedy sampler pass over the likeliest token, unless it is off.
_REORDERING = (
    "repetition_penalty", "presence_penalty", "frequency_penalty", "typical_p", "dry_multiplier",
    "xtc_probability",
)  # fmt: skip


async def assemble(
    chunks: AsyncGenerator[Chunk, None], params: Params
) -> AsyncGenerator[Event, None]:
    """Turn text into tokens, and keep `Finish` for last. A failure loses no text."""
    top_n = params.get("top_n", 0)
    aligner, parts = Aligner(top_n), PartAligner(top_n)
    finish: Finish | None = None
    failure: ModelError | None = None
    try:
        async with aclosing(_aligned(chunks, aligner, parts)) as events:
            async for event in events:
                if not isinstance(event, Finish):
                    yield event
                elif finish is None or _replaces(event, finish):
                    finish = event
    except ModelError as error:
        # A line that drops after the reply has ended has lost nothing.
        if finish is None or error.kind not in (ErrorKind.CONNECTION, ErrorKind.TIMEOUT):
            failure = error
    closing, entries = parts.finish()
    for delta in closing:
        yield delta
    for token in aligner.feed("", entries) + aligner.finish():
        yield token
    if failure:
        raise failure
    if finish:
        yield _with_token(finish, aligner.early_entries, params)


def _replaces(later: Finish, earlier: Finish) -> bool:
    """Return whether a later finish counts. It needs a reason, and cannot undo a cut-off."""
    if earlier.reason is FinishReason.LENGTH:
        return later.reason in (FinishReason.LENGTH, FinishReason.CONTENT_FILTER)
    return bool(later.reason) and earlier.reason is not FinishReason.CONTENT_FILTER


def _with_token(finish: Finish, unspelt: Sequence[Token], params: Params) -> Finish:
    """Add the stop sequence and its logprobs to the finish, if it is clear which one matched."""
    token, stops = finish.token, params.get("stop", ())
    if finish.cause is EndCause.STOP_SEQUENCE:
        token = token or (Token(stops[0]) if len(stops) == 1 else None)
        if token and unspelt and (held := join_tokens(unspelt)).text == token.text:
            token = held
    return replace(finish, token=token and within_top(token, params.get("top_n", 0)))


def _feed(chunk: Text, aligner: Aligner, parts: PartAligner) -> list[Event]:
    """Give a chunk's entries to the part whose text they spell."""
    if not chunk.parts and parts.idle and (chunk.text or aligner.max_wait_s is not None):
        return [*aligner.feed(chunk.text, chunk.entries)]
    parts.add(chunk.entries)
    events: list[Event] = []
    for delta in chunk.parts:
        aligner.forget_early_entries()
        events += _before(delta, aligner)
        events += parts.align(delta, chunk.whole_calls and delta.kind is PartKind.TOOL_CALL)
    if chunk.text:
        closing, entries = parts.before_answer(chunk.text)
        events += [*closing, *aligner.feed(chunk.text, entries)]
    return events


def _before(event: Event, aligner: Aligner) -> list[Token]:
    """Return any text that still waits for its logprobs, if a tool call would overtake it."""
    is_call = isinstance(event, PartDelta) and event.kind is PartKind.TOOL_CALL
    return aligner.release() if is_call else []


async def _aligned(
    chunks: AsyncGenerator[Chunk, None], aligner: Aligner, parts: PartAligner
) -> AsyncGenerator[Event, None]:
    coming: asyncio.Future[Chunk | None] | None = None
    try:
        while True:
            if (max_wait_s := aligner.max_wait_s) is None:
                chunk = await anext(chunks, None)
            else:
                yield Progress(Status.STREAMING)  # holding text back must not count as the server's
                coming = asyncio.ensure_future(anext(chunks, None))
                if not (await asyncio.wait([coming], timeout=max_wait_s))[0]:
                    for token in aligner.release():
                        yield token
                chunk, coming = await coming, None
            if chunk is None:
                return
            if isinstance(chunk, PartDelta) and chunk.token:
                aligner.forget_early_entries()
            for event in (
                _feed(chunk, aligner, parts)
                if isinstance(chunk, Text)
                else [*_before(chunk, aligner), chunk]
            ):
                yield event
    finally:
        if coming is not None:
            coming.cancel()
            with suppress(asyncio.CancelledError, Exception):
                await coming
        await chunks.aclose()


def shows_forcing(request: Request, profile: ModelProfile) -> bool:
    """Return whether only a schema or a tool can keep this reply from the likeliest token.

    A server does not say what it ruled out. But a greedy sampler has ruled out every token that was
    likelier than the one that it took.
    """
    settings: Mapping[str, Any] = {**profile.defaults, **request.params}
    return (
        bool(request.schema or request.tools)
        and profile.probabilities is Probabilities.RAW
        and (settings.get("temperature") == 0 or settings.get("top_k") == 1)
        and all(settings.get(n) == PARAMS[n].off for n in _REORDERING if n in profile.params)
        and not (settings.get("logit_bias") or settings.get("bias_text") or profile.body)
    )


async def marked_forced(events: AsyncGenerator[Event, None]) -> AsyncGenerator[Event, None]:
    async with aclosing(events):
        async for event in events:
            if isinstance(event, PartDelta | Finish) and event.token:
                yield replace(event, token=_marked(event.token))
            else:
                yield _marked(event) if isinstance(event, Token) else event


def _marked(token: Token) -> Token:
    if token.logprob is None or token.span != 1:
        return token
    likelier = tuple(at for at, other in enumerate(token.top) if other.logprob > token.logprob)
    return replace(token, forced=True, ruled_out=likelier) if likelier else token
