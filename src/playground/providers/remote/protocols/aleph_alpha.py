"""Aleph Alpha's /complete."""

from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing
from typing import Any

from playground.core.request import Request
from playground.core.request_record import OnSend
from playground.core.text import well_formed
from playground.providers.chat_format import TEMPLATE_PARTS
from playground.providers.remote.adapter import (
    Listing,
    RemoteAdapter,
    max_tokens_override,
    plain_prompt,
)
from playground.providers.remote.profile import ModelProfile
from playground.providers.remote.transport import DONE
from playground.wire.chunks import Chunk, Text, finish_chunks, usage_of
from playground.wire.json_text import merge
from playground.wire.logprobs import Entry, encode, entry

# Tokens may come as the vocabulary spells them.
_WHITESPACE = str.maketrans("Ġ▁Ċĉ", "  \n\t")


class AlephAlphaAdapter(RemoteAdapter):
    parts = TEMPLATE_PARTS

    async def chunks(
        self, request: Request, profile: ModelProfile, on_send: OnSend
    ) -> AsyncGenerator[Chunk, None]:
        prompt, reports = plain_prompt(request, profile)
        for each in reports:
            yield each
        body = profile.body_fields(request.params) | {
            "model": request.model,
            "prompt": prompt,
            "stream": True,
            "disable_optimizations": True,  # or the server would trim the prompt unasked
        }
        if top_n := request.params.get("top_n"):
            body |= {"log_probs": top_n, "tokens": True}
        async with (
            self.transport.post("/complete", merge(body, profile.body), on_send) as response,
            aclosing(self.transport.events(response)) as events,
        ):
            async for event in events:
                for chunk in _read_event(event) if event is not DONE else ():
                    yield chunk

    async def fetch_listing(self) -> Listing:
        models = await self.transport.get("/models_available")
        return {str(m["name"]): max_tokens_override(m.get("max_context_size")) for m in models}


def _read_event(event: Mapping[str, Any]) -> Iterator[Chunk]:
    match event.get("type"):
        case "stream_chunk":
            text = well_formed(event["completion"])
            pairs = zip(
                event.get("completion_tokens") or (), event.get("log_probs") or (), strict=False
            )
            yield Text(text, [_read_token(token, top) for token, top in pairs])
        case "stream_summary":
            yield from finish_chunks(event.get("finish_reason"))
        case "completion_summary":
            yield usage_of(event, "num_tokens_prompt_total", "num_tokens_generated")


def _read_token(token: str, logprobs: Mapping[str, Any]) -> Entry:
    top = [(encode(other.translate(_WHITESPACE)), value) for other, value in logprobs.items()]
    return entry(encode(token.translate(_WHITESPACE)), logprobs.get(token), top)
