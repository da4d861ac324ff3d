"""Asks a model's worker what `verify` wants to know."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

import numpy as np

from playground.core.diff import LogitBlock, Window
from playground.core.inspection import (
    UNALTERED,
    Alteration,
    Facts,
    Piece,
    Prediction,
    Rendering,
    Tokenization,
    Weights,
)
from playground.core.request import Request
from playground.providers.local.ipc import (
    Job,
    ReadAltered,
    ReadLogits,
    Render,
    SampleWeights,
    Split,
)

_ROWS = 32


@dataclass
class LocalInspector:
    facts: Facts
    _ask: Callable[[Callable[[int], Job], type], Awaitable[Any]]
    _run: Callable[[Callable[[int], Job]], AsyncGenerator[Any, None]]

    async def render(self, request: Request) -> Rendering:
        rendering: Rendering = await self._ask(lambda job: Render(job, request), Rendering)
        return rendering

    async def tokenize(self, text: str) -> Tokenization:
        tokens: Tokenization = await self._ask(lambda job: Split(job, text), Tokenization)
        return tokens

    async def weights(self, alteration: Alteration) -> Weights | None:
        weights: Weights = await self._ask(lambda job: SampleWeights(job, alteration), Weights)
        return weights if weights.tensors else None

    async def predict(
        self, text: Sequence[Piece], places: Sequence[int], alteration: Alteration
    ) -> AsyncGenerator[Prediction, None]:
        ids = [piece.id for piece in text[: places[-1] + 1]]

        def make_job(job: int) -> Job:
            if alteration == UNALTERED:
                return ReadLogits(job, [Window(ids, places[0], places)], _ROWS)
            return ReadAltered(job, ids, places, alteration)

        async with aclosing(self._run(make_job)) as answers:
            async for block in answers:
                if isinstance(block, LogitBlock):
                    for row in np.frombuffer(block.data, np.float32).reshape(-1, block.width):
                        yield row
