"""Turns whatever goes wrong in asking a server into a `ModelError`."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Protocol

from playground.core.inspection import (
    Alteration,
    Inspector,
    Piece,
    Prediction,
    Rendering,
    Tokenization,
    Weights,
)
from playground.core.request import Request
from playground.providers.remote.transport import Transport


class ServerInspector(Inspector, Protocol):
    async def load(self) -> None:
        """Fill in `facts`."""


class GuardedInspector:
    def __init__(self, inspector: Inspector, transport: Transport) -> None:
        self.facts = inspector.facts
        self._inspector, self._plain_errors = inspector, transport.plain_errors

    async def render(self, request: Request) -> Rendering:
        with self._plain_errors():
            return await self._inspector.render(request)

    async def tokenize(self, text: str) -> Tokenization:
        with self._plain_errors():
            return await self._inspector.tokenize(text)

    async def weights(self, alteration: Alteration) -> Weights | None:
        return await self._inspector.weights(alteration)

    async def predict(
        self, text: Sequence[Piece], places: Sequence[int], alteration: Alteration
    ) -> AsyncGenerator[Prediction, None]:
        with self._plain_errors():
            async with aclosing(self._inspector.predict(text, places, alteration)) as predictions:
                async for prediction in predictions:
                    yield prediction
