"""From a protocol's chunks to events, the same way for every protocol."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from typing import NamedTuple, TypeAlias

from playground.core.errors import ModelError
from playground.core.events import Event, Finish
from playground.providers.remote.align import Aligner
from playground.providers.remote.logprobs import Entry


class Text(NamedTuple):
    """A chunk's text and logprob entries, which need not belong together."""

    text: str
    entries: Sequence[Entry] = ()


Chunk: TypeAlias = Text | Event


async def assemble(chunks: AsyncGenerator[Chunk, None], top_n: int) -> AsyncGenerator[Event, None]:
    """Text becomes tokens, and `Finish` is kept for last. A failure loses no text."""
    aligner = Aligner(top_n)
    finish: Finish | None = None
    coming: asyncio.Future[Chunk | None] | None = None
    failure: ModelError | None = None
    async with aclosing(chunks):
        try:
            while True:
                if (patience := aligner.patience) is None:
                    chunk = await anext(chunks, None)
                else:
                    coming = asyncio.ensure_future(anext(chunks, None))
                    if not (await asyncio.wait([coming], timeout=patience))[0]:
                        for token in aligner.release():
                            yield token
                    chunk, coming = await coming, None
                if chunk is None:
                    break
                if isinstance(chunk, Finish):
                    finish = chunk
                    continue
                for event in aligner.feed(*chunk) if isinstance(chunk, Text) else [chunk]:
                    yield event
        except ModelError as error:
            failure = error
        finally:
            await _abandon(coming)
    for token in aligner.finish():
        yield token
    if failure:
        raise failure
    if finish:
        yield finish


async def _abandon(coming: "asyncio.Future[Chunk | None] | None") -> None:
    if coming is not None:
        coming.cancel()
        with suppress(asyncio.CancelledError, Exception):
            await coming
