"""From a protocol's chunks to events, the same way for every protocol."""

import asyncio
import re
from bisect import bisect_left, bisect_right
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing, suppress
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import (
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
from playground.core.text import well_formed
from playground.providers.remote.align import Aligner
from playground.providers.remote.logprobs import Entry


class Text(NamedTuple):
    """A chunk's text and logprob entries, which need not belong together."""

    text: str
    entries: Sequence[Entry] = ()


Chunk: TypeAlias = Text | Event


_ABANDONED = re.compile(r"abort|cancel|error|fail|time_?out|insufficient|interrupt|unload")


def finish_chunks(reason: object, known: Mapping[str, FinishReason]) -> Iterator[Chunk]:
    """Yield the end of a reply, or raise if the server's reason is that it gave up."""
    name = well_formed(str(reason.get("type") if isinstance(reason, Mapping) else reason or ""))
    if name in known or name.lower() in known or not name:
        yield Finish(known.get(name) or known.get(name.lower()))
    elif _ABANDONED.search(name.lower()):
        problem = f'The server gave up on this reply ("{name[:80]}"). Run again.'
        raise ModelError(ErrorKind.SERVER, problem)
    else:
        yield Notice(f'The server ended the reply for a reason of its own: "{name[:80]}".')
        yield Finish(None)


def take_entries(text: str, entries: Sequence[Entry]) -> tuple[Sequence[Entry], Sequence[Entry]]:
    """Return the run of entries that spells `text`, and the entries that come after it."""
    spelt, sought = b"".join(entry.piece for entry in entries), well_formed(text).encode()
    if not sought or (start := spelt.find(sought)) < 0:
        return (), ()
    ends = list(accumulate(len(entry.piece) for entry in entries))
    first, last = bisect_right(ends, start), bisect_left(ends, start + len(sought))
    return entries[first : last + 1], entries[last + 1 :]


def part_deltas(
    kind: PartKind,
    text: str,
    entries: Sequence[Entry] = (),
    top_n: int = 0,
    *,
    index: int = 0,
    call_id: str = "",
    name: str = "",
    provider_data: Mapping[str, Any] | None = None,
) -> Iterator[PartDelta]:
    """Yield a chunk of a part that is not the answer, with the figures of its own `entries`."""
    tokens: Sequence[Token | None] = [Token(well_formed(text)) if text else None]
    if text and entries:
        aligner = Aligner(top_n)
        tokens = aligner.feed(well_formed(text), entries) + aligner.finish()
    for token in tokens:
        yield PartDelta(kind, token, index, well_formed(call_id), well_formed(name), provider_data)


async def assemble(chunks: AsyncGenerator[Chunk, None], top_n: int) -> AsyncGenerator[Event, None]:
    """Turn text into tokens, and keep `Finish` for last. A failure loses no text."""
    aligner = Aligner(top_n)
    finish: Finish | None = None
    failure: ModelError | None = None
    try:
        async with aclosing(_aligned(chunks, aligner)) as events:
            async for event in events:
                if not isinstance(event, Finish):
                    yield event
                elif finish is None or event.reason:  # an end marker has no reason of its own
                    finish = event
    except ModelError as error:
        # A line that drops after the reply has ended has lost nothing.
        if finish is None or error.kind not in (ErrorKind.CONNECTION, ErrorKind.TIMEOUT):
            failure = error
    for token in aligner.finish():
        yield token
    if failure:
        raise failure
    if finish:
        yield finish


async def _aligned(
    chunks: AsyncGenerator[Chunk, None], aligner: Aligner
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
            for event in aligner.feed(*chunk) if isinstance(chunk, Text) else [chunk]:
                yield event
    finally:
        if coming is not None:
            coming.cancel()
            with suppress(asyncio.CancelledError, Exception):
                await coming
        await chunks.aclose()
