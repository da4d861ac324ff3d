"""What vLLM reveals: its prompt's tokens, its window, and the logprobs of a whole text."""

from collections.abc import AsyncGenerator, Callable, Sequence

from playground.core.inspection import (
    Alteration,
    Facts,
    Piece,
    Prediction,
    Rendering,
    Runtime,
    Tokenization,
    Weights,
)
from playground.core.request import Request
from playground.providers.remote.plain_inspector import TOP_N
from playground.providers.remote.protocols.vllm import Vllm
from playground.wire.json_text import Json


class VllmInspector:
    def __init__(self, server: Vllm, body_of: Callable[[Request], Json]) -> None:
        self._server, self._body_of = server, body_of
        self.facts = Facts(Runtime.VLLM)

    async def load(self) -> None:
        bare, whole = [await self._server.tokenize("a", special) for special in (False, True)]
        added = whole.index(bare[0])
        self.facts = Facts(
            Runtime.VLLM,
            self._server.context_length,
            bos=whole[0] if added else None,
            opening=added,
        )

    async def render(self, request: Request) -> Rendering:
        pieces = await self._server.prompt_pieces(self._body_of(request))
        text = b"".join(piece.data for piece in pieces).decode(errors="replace")
        return Rendering(text, length=len(pieces))

    async def tokenize(self, text: str) -> Tokenization:
        pieces = await self._server.tokenize(text)
        return Tokenization(pieces, len(pieces))

    async def weights(self, alteration: Alteration) -> Weights | None:
        return None

    async def predict(
        self, text: Sequence[Piece], places: Sequence[int], alteration: Alteration
    ) -> AsyncGenerator[Prediction, None]:
        tokens = await self._server.figures(text[: places[-1] + 1], TOP_N)
        for place in places:
            yield {each.text.encode(): each.logprob for each in reversed(tokens[place].top)} or None
