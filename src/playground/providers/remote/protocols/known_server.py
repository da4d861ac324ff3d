"""The extra endpoints of a recognised server, which expose its tokenizer and rendered prompt."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping
from dataclasses import replace
from typing import Any

from playground.core.events import Token
from playground.core.inspection import Piece
from playground.core.notices import Notice
from playground.core.prompt_tokens import PromptTokens
from playground.core.request import Request
from playground.core.request_record import OnSend
from playground.providers.remote.profile import ModelProfile
from playground.providers.remote.protocols.openai_stream import post_and_read
from playground.providers.remote.transport import Transport
from playground.providers.tokens import Detokenizer, bias_notices
from playground.sampling.bias import biases_by_id
from playground.wire.chat.requests import PATHS
from playground.wire.chunks import Chunk


class KnownServer(ABC):
    """One model on such a server."""

    def __init__(self, transport: Transport, model: str, profile: ModelProfile) -> None:
        self.transport = transport
        self.model = model
        self.profile = profile

    @abstractmethod
    async def tokenize(self, text: str, add_special: bool = False) -> list[Piece]: ...

    @abstractmethod
    async def prompt_tokens(
        self, request: Request, body: dict[str, Any], measured: bool
    ) -> PromptTokens:
        """Return the tokens that the server makes of a request, which is sent as `body`."""

    @property
    def context_length(self) -> int | None:
        limits = self.profile.ranges.get("max_tokens")
        return int(limits[1]) if limits else None

    def chunks(
        self, request: Request, body: dict[str, Any], on_send: OnSend
    ) -> AsyncGenerator[Chunk, None]:
        path = PATHS[request.mode]
        return post_and_read(self.transport, path, request, body, on_send, self.context_length)

    async def with_bias_by_id(self, request: Request) -> tuple[Request, list[Notice]]:
        """Return the request with its bias by text turned into one by token id, and any notices."""
        params = request.params.copy()
        if not (by_text := params.pop("bias_text", None)):
            return replace(request, params=params), []
        spellings: dict[str, list[int]] = {}
        pieces: dict[int, bytes] = {}
        for text in dict.fromkeys(form for word in by_text for form in (word, f" {word}")):
            spelling = await self.split(text)
            begins_it = spelling and spelling[0].data and text.encode().startswith(spelling[0].data)
            spellings[text] = [piece.id for piece in spelling] if begins_it else []
            pieces |= spelling
        if by_id := biases_by_id(request.params, spellings.__getitem__):
            params["logit_bias"] = by_id
        notices = bias_notices(by_text, spellings.__getitem__, pieces.__getitem__)
        return replace(request, params=params), [*notices]

    async def split(self, text: str, opening: bool = False) -> list[Piece]:
        """Tokenize `text` without the space that SentencePiece puts before any text."""
        for lead in () if opening else ("", "\n", "="):
            skipped = len(await self.tokenize(lead)) if lead else 0
            pieces = (await self.tokenize(lead + text))[skipped:]
            if b"".join(data for _, data in pieces) == text.encode():
                return pieces
        return await self.tokenize(text)

    async def post(
        self, path: str, fields: Mapping[str, Any], on_send: OnSend | None = None
    ) -> Mapping[str, Any]:
        """Ask an endpoint at the server's root, and return its answer."""
        url = self.transport.endpoint.root_url + path
        async with self.transport.post(url, {"model": self.model, **fields}, on_send) as response:
            answer: Mapping[str, Any] = await self.transport.json(response)
        return answer


def spelt_tokens(pieces: list[Piece], figures: list[Token] | None = None) -> list[Token]:
    """Return pieces as tokens of whole characters, each with its `figures` if there are any."""
    detokenizer, tokens = Detokenizer(), []
    for at, piece in enumerate(pieces):
        token = figures[at] if figures else Token("", id=piece.id, span=1)
        tokens += detokenizer.push(piece.data, token)
    return tokens + detokenizer.flush()
