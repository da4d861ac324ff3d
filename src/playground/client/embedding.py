"""Embeds any number of texts, in batches as large as the provider accepts."""

import asyncio
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count

from playground.client.model_client import ModelClient
from playground.client.retries import wait_before
from playground.core.adapter import Embeds
from playground.core.embedding import Embedded, EmbeddingRequest, Input
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import OnEvent
from playground.core.notices import Code, Notice
from playground.core.request import ModelRef

# OpenAI accepts this many tokens in a request, and no token is shorter than a byte.
_MOST_BYTES = 300_000
_MOST_NAMED = 10
_SHORTEST_CONTEXT = 64
_WHO_EMBEDS = (
    "OpenAI and compatible servers do, and so do Cohere, Ollama "
    "and transformers with a sentence-transformers checkpoint."
)


class Embedder:
    """Embeds the texts of one request, which the caller has validated."""

    def __init__(self, client: ModelClient, model: ModelRef, request: EmbeddingRequest) -> None:
        self.on_event: OnEvent = lambda _: None
        self.on_rows: Callable[[int], object] = lambda _: None
        """Called with the number of rows so far."""
        self.waits_out_rate_limits = True
        self.averages = False
        """Whether a text that is too long is embedded in pieces, whose embeddings are averaged."""
        self._client, self._model, self._request = client, model, request
        self._embedded = Embedded()
        self._cut: list[int] = []

    async def run(self) -> Embedded:
        """Return a row for each text, or raise `ModelError`."""
        try:
            async with self._client.limiter.admit(self._model, self.on_event) as adapter:
                if not isinstance(adapter, Embeds):
                    raise ModelError(
                        ErrorKind.INVALID_REQUEST, "This provider gives no embeddings.", _WHO_EMBEDS
                    )
                for batch in _batches(self._request.texts, adapter.embedding_batch):
                    await self._add(adapter, batch)
        except Exception as error:  # whatever an adapter does, it fails this request alone
            raise ModelError.wrap(error) from None
        self._check_widths()
        if self._cut:
            named = ", ".join(f"{number:,}" for number in self._cut[:_MOST_NAMED])
            more = len(self._cut[_MOST_NAMED:])
            how = "as the mean of its pieces" if self.averages else "without the end"
            self._embedded.notices.append(
                Notice(
                    Code.PROMPT_TRUNCATED,
                    f"Too long for this model, and so embedded {how}: text {named}"
                    + (f" and {more:,} more." if more else "."),
                )
            )
        return self._embedded

    async def _add(self, adapter: Embeds, texts: Sequence[Input]) -> None:
        """Embed a batch. One that is too long is halved, which also finds the text at fault."""
        try:
            return self._keep(await self._send(adapter, texts, truncate=False))
        except ModelError as error:
            if error.kind is not ErrorKind.CONTEXT_LENGTH:
                raise
            number = len(self._embedded.rows) + 1
            if len(texts) == 1 and not (self._request.truncate or self.averages):
                cause = error.cause.removesuffix(".")
                raise ModelError(
                    error.kind,
                    f"Text {number:,} is too long ({cause}).",
                    "Split it, or ask to truncate.",
                ) from None
        if len(texts) == 1:
            self._cut.append(number)
            if self.averages:
                return self._keep(await self._by_halves(adapter, texts[0]))
            return self._keep(await self._send(adapter, texts, truncate=True))
        await self._add(adapter, texts[: len(texts) // 2])
        return await self._add(adapter, texts[len(texts) // 2 :])

    async def _by_halves(self, adapter: Embeds, text: Input) -> Embedded:
        """Embed each half of a text, and average their unit vectors, weighted by length."""
        middle = len(text) // 2
        if isinstance(text, str):  # between two words, if any are near
            middle = max(text.rfind(" ", middle // 2 + 1, middle + 1), 0) or middle
        halves, both = (text[:middle], text[middle:]), Embedded()
        for half in halves:
            try:
                both.extend(await self._send(adapter, [half], truncate=False))
            except ModelError as error:
                if error.kind is not ErrorKind.CONTEXT_LENGTH or len(half) < 2:
                    raise
                both.extend(await self._by_halves(adapter, half))
        first, second = (
            len(half) / len(text) / (math.hypot(*row) or 1)
            for half, row in zip(halves, both.rows, strict=True)
        )
        both.rows = [[first * a + second * b for a, b in zip(*both.rows, strict=True)]]
        return both

    def _keep(self, more: Embedded) -> None:
        self._embedded.extend(more)
        self.on_rows(len(self._embedded.rows))

    async def _send(self, adapter: Embeds, texts: Sequence[Input], truncate: bool) -> Embedded:
        request = replace(self._request, texts=texts, truncate=truncate)
        for tries in count(1):
            try:
                more = await adapter.embed(self._model.name, request, self.on_event)
                break
            except ModelError as error:
                may_wait = self.waits_out_rate_limits or error.kind is not ErrorKind.RATE_LIMIT
                if not (may_wait and error.retry and tries <= error.retry.most):
                    raise
                await asyncio.sleep(wait_before(error.retry, tries))
        if len(more.rows) != len(texts):
            raise ModelError(
                ErrorKind.PROTOCOL,
                f"{len(more.rows):,} embeddings came for {len(texts):,} texts.",
                "Check the server.",
            )
        if not truncate:
            _check_all_was_read(texts, more.tokens)
        return more

    def _check_widths(self) -> None:
        widths, asked = {len(row) for row in self._embedded.rows}, self._request.dimensions
        if len(widths) > 1 or 0 in widths:
            raise ModelError(
                ErrorKind.PROTOCOL,
                "The embeddings are empty, or differ in length.",
                "Check the server.",
            )
        if asked and widths != {asked}:
            raise ModelError(
                ErrorKind.INVALID_REQUEST,
                f"This model gave {min(widths):,} dimensions, not {asked:,}.",
                "Leave that out.",
            )


def _check_all_was_read(texts: Sequence[Input], tokens: int | None) -> None:
    """Raise if the server counted fewer tokens than there are words, and so truncated a text."""
    words = [len(text.split() if isinstance(text, str) else text) for text in texts]
    if tokens and max(words) > _SHORTEST_CONTEXT <= tokens < sum(words):
        problem = f"it has {sum(words):,} words, and the server read {tokens:,} tokens."
        raise ModelError(ErrorKind.CONTEXT_LENGTH, problem)


def _batches(texts: Sequence[Input], most: int) -> Iterator[list[Input]]:
    batch, size = list[Input](), 0
    for text in texts:
        own = len(text.encode() if isinstance(text, str) else text)
        if batch and (len(batch) == most or size + own > _MOST_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(text)
        size += own
    yield batch
