"""From a protocol's chunks to events, the same way for every protocol."""

import asyncio
import re
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import (
    EndCause,
    Event,
    Finish,
    FinishReason,
    Notice,
    PartDelta,
    Progress,
    Status,
    Token,
)
from playground.core.messages import PartKind
from playground.core.params import Params
from playground.core.text import well_formed
from playground.providers.remote.align import Aligner
from playground.providers.remote.logprobs import Entry, within_top
from playground.providers.remote.part_aligner import PartAligner
from playground.providers.tokens import join_tokens


class Text(NamedTuple):
    """A chunk's text and logprob entries, which need not belong together."""

    text: str
    entries: Sequence[Entry] = ()
    parts: Sequence[PartDelta] = ()
    """What the chunk has of other parts, before its text. The entries cover these too."""
    whole_calls: bool = False
    """Whether each call among the parts is whole, and in the server's spelling of its JSON."""


Chunk: TypeAlias = Text | Event


_FILTERED = re.compile(
    r"filter|safety|refus|recitation|prohibited|block|spii|sensitive|moderat|guardrail|toxic"
    r"|policy|censor",
    re.IGNORECASE,
)
_ABANDONED = re.compile(r"abort|cancel|error|fail|time_?out|insufficient|interrupt|unload")
_REASONS = {
    **dict.fromkeys(
        (
            "stop", "stopped", "end", "done", "normal", "finished", "complete", "completed",
            "end_turn", "eos", "eos_token", "end_of_text", "endoftext", "stop_sequence",
            "stop_sequence_reached", "stop_word", "stop_criteria_met",
        ),
        FinishReason.STOP,
    ),
    **dict.fromkeys(
        (
            "length", "limit", "max_length", "max_tokens", "maximum_tokens", "max_output_tokens",
            "token_limit", "model_length", "context_length", "model_context_window_exceeded",
        ),
        FinishReason.LENGTH,
    ),
    **dict.fromkeys(
        ("tool_calls", "tool_call", "tool_use", "function_call"), FinishReason.TOOL_CALLS
    ),
}  # fmt: skip
"""Every protocol's spellings, since a gateway may pass on those of the one behind it."""
_CAUSES = {
    **dict.fromkeys(
        ("end_turn", "complete", "eos", "eos_token", "end_of_text"), EndCause.END_TOKEN
    ),
    **dict.fromkeys(("stop_sequence", "stop_sequence_reached"), EndCause.STOP_SEQUENCE),
    **dict.fromkeys(
        ("model_context_window_exceeded", "model_length", "context_length"), EndCause.CONTEXT
    ),
}


def is_filtered(reason: object) -> bool:
    return isinstance(reason, str) and bool(_FILTERED.search(reason))


def finish_chunks(
    reason: object, cause: EndCause | None = None, token: Token | None = None
) -> Iterator[Chunk]:
    """Yield the end of a reply, or raise if the server's reason does not show it to be whole."""
    name = well_formed(str(reason.get("type") if isinstance(reason, Mapping) else reason or ""))
    if name.lower() in _REASONS or not name:
        yield Finish(_REASONS.get(name.lower()), cause or _CAUSES.get(name.lower()), token)
    elif is_filtered(name):
        yield Finish(FinishReason.CONTENT_FILTER)
    elif _ABANDONED.search(name.lower()):
        problem = f'The server gave up on this reply ("{name[:80]}"). Run again.'
        raise ModelError(ErrorKind.SERVER, problem)
    else:
        raise ModelError(
            ErrorKind.SERVER,
            f'The server ended the reply for a reason of its own ("{name[:80]}"), so it may not '
            "be whole. Run again, or look at the server's log.",
        )


def part_delta(
    kind: PartKind,
    text: str,
    *,
    index: int = 0,
    call_id: str = "",
    name: str = "",
    provider_data: Mapping[str, Any] | None = None,
) -> PartDelta:
    """Make a chunk of a part that is not the answer."""
    token = Token(well_formed(text)) if text else None
    return PartDelta(kind, token, index, well_formed(call_id), well_formed(name), provider_data)


def left_out(what: str) -> Notice:
    return Notice(f"The reply also has {what}, which playground leaves out.")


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
    """An end marker has no reason of its own, and no later reason makes a fragment whole."""
    if earlier.reason is FinishReason.LENGTH:
        return later.reason in (FinishReason.LENGTH, FinishReason.CONTENT_FILTER)
    return bool(later.reason) and earlier.reason is not FinishReason.CONTENT_FILTER


def _with_token(finish: Finish, unspelt: Sequence[Token], params: Params) -> Finish:
    """Return the end with its stop sequence, if there can be only one, and with that's figures."""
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
        events += parts.align(delta, chunk.whole_calls and delta.kind is PartKind.TOOL_CALL)
    if chunk.text:
        closing, entries = parts.before_answer(chunk.text)
        events += [*closing, *aligner.feed(chunk.text, entries)]
    return events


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
            for event in _feed(chunk, aligner, parts) if isinstance(chunk, Text) else [chunk]:
                yield event
    finally:
        if coming is not None:
            coming.cancel()
            with suppress(asyncio.CancelledError, Exception):
                await coming
        await chunks.aclose()
