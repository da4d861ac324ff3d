"""A server that reveals only its counts of tokens and its top logprobs."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import NamedTuple

from playground.core.adapter import Adapter
from playground.core.capabilities import Capabilities
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Event, Finish, Token, Usage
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
from playground.core.messages import Message
from playground.core.params import Params
from playground.core.request import Mode, Request

TOP_N = 20


class _FirstToken(NamedTuple):
    prompt_tokens: int | None
    token: Token | None


class PlainInspector:
    """It finds each thing out by asking for one token. A known server's inspector extends it."""

    def __init__(self, adapter: Adapter, model: str, capabilities: Capabilities) -> None:
        self._adapter, self._model, self._capabilities = adapter, model, capabilities
        self.facts = Facts(Runtime.OTHER)

    async def load(self) -> None:
        """Fill in `facts`, or raise if the model does not answer."""
        await self._first_token(Request(self._model, (Message.of("user", "Hello"),)))

    async def render(self, request: Request) -> Rendering:
        return Rendering(None, length=(await self._first_token(request)).prompt_tokens)

    async def tokenize(self, text: str) -> Tokenization:
        if (count := (await self._complete(text)).prompt_tokens) is None:
            raise ModelError(ErrorKind.PROTOCOL, "It does not say how many tokens it read.")
        return Tokenization(None, count)

    async def weights(self, alteration: Alteration) -> Weights | None:
        return None

    async def predict(
        self, text: Sequence[Piece], places: Sequence[int], alteration: Alteration
    ) -> AsyncGenerator[Prediction, None]:
        """Send the text up to each place. A count that differs shows that the ids did."""
        added = self.facts.opening or 0
        for place in places:
            start = b"".join(piece.data for piece in text[added:place]).decode(errors="replace")
            count, token = await self._complete(start)
            is_same_text = count == place or text[0].id < 0
            top = token.top if token and is_same_text else ()
            yield {each.text.encode(): each.logprob for each in reversed(top)} or None

    async def _complete(self, text: str) -> _FirstToken:
        if Mode.COMPLETION not in self._capabilities.modes:
            raise ModelError(ErrorKind.INVALID_REQUEST, "It takes no prompt without its template.")
        request = Request(self._model, (Message.of("user", text),), Mode.COMPLETION)
        return await self._first_token(request)

    async def _first_token(self, request: Request) -> _FirstToken:
        # Some servers report logprobs after the temperature, which at 1 changes none.
        params: Params = {**request.params, "max_tokens": 1, "temperature": 1}
        if top_n := self._capabilities.params.get("top_n"):
            params["top_n"] = int(min(TOP_N, top_n.high))
        events: list[Event] = []
        asked = replace(request, model=self._model, params=params)
        async with aclosing(self._adapter.stream(asked, lambda _: None)) as stream:
            events += [event async for event in stream]
        counts = [event.prompt_tokens for event in events if isinstance(event, Usage)]
        tokens = [event.token if isinstance(event, Finish) else event for event in events]
        first = next((each for each in tokens if isinstance(each, Token) and each.top), None)
        return _FirstToken(next(filter(None, reversed(counts)), None), first)
