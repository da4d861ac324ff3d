"""Text Generation Inference, and Hugging Face's Inference Endpoints."""

from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any, cast

from playground.core.events import Event, Token, Usage
from playground.core.notices import Code, Notice
from playground.core.params import PARAMS, Params
from playground.core.request import Mode, Request
from playground.core.request_record import OnSend
from playground.core.text import well_formed
from playground.core.tools import OutputSchema
from playground.providers.changes import left_out
from playground.providers.remote.adapter import (
    Listing,
    RemoteAdapter,
    max_tokens_override,
    plain_prompt,
)
from playground.providers.remote.errors import ServerError
from playground.providers.remote.profile import ModelProfile
from playground.providers.remote.protocols.openai_stream import build_body, post_and_read
from playground.providers.remote.transport import DONE, is_event_stream
from playground.providers.tokens import cut_at_stops
from playground.wire.chat.requests import PATHS
from playground.wire.chunks import Chunk, Text, count, finish_chunks
from playground.wire.json_text import merge
from playground.wire.logprobs import encode, entry
from playground.wire.messages import has_images, refusal

# TGI refuses these values, which only mean "off".
_OFF = {name: PARAMS[name].off for name in ("top_p", "top_k", "typical_p")}
_TAKEN_WITH_MESSAGES = (
    "temperature",
    "top_p",
    "frequency_penalty",
    "max_tokens",
    "top_n",
    "seed",
    "stop",
)
_NEEDS_MESSAGES = "tools and images need TGI's Messages API"


class TGIAdapter(RemoteAdapter):
    def events(self, request: Request, on_send: OnSend) -> AsyncGenerator[Event, None]:
        # TGI stops only after it has sent the stop sequence.
        events, stops = super().events(request, on_send), request.params.get("stop", ())
        return cut_at_stops(events, stops, stops_itself=True)

    def chunks(
        self, request: Request, profile: ModelProfile, on_send: OnSend
    ) -> AsyncGenerator[Chunk, None]:
        needs_messages = request.tools or has_images(request)
        ask = self._message_chunks if needs_messages else self._text_chunks
        return ask(request, profile, on_send)

    async def _message_chunks(
        self, request: Request, profile: ModelProfile, on_send: OnSend
    ) -> AsyncGenerator[Chunk, None]:
        """Ask TGI's Messages API, which alone takes tools and images."""
        for name in (name for name in request.params if name not in _TAKEN_WITH_MESSAGES):
            for notice in left_out(request, name, _NEEDS_MESSAGES):
                yield notice
        if profile.template:
            yield Notice(Code.TEMPLATE, f"The server's own template was used: {_NEEDS_MESSAGES}.")
        if request.tools and request.schema:
            raise refusal("TGI takes tools or a schema, but not both.", "Leave one out.")
        params = {n: v for n, v in request.params.items() if n in _TAKEN_WITH_MESSAGES}
        params = {name: value for name, value in params.items() if _OFF.get(name) != value}
        asked = replace(request, params=cast(Params, params), schema=None)
        body = build_body(asked, replace(profile, rename={}, body={}), self.limits[request.model])
        if request.schema:
            body["response_format"] = _grammar(request.schema)
        path = "/v1" + PATHS[Mode.CHAT]
        async with aclosing(post_and_read(self.transport, path, asked, body, on_send)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def _text_chunks(
        self, request: Request, profile: ModelProfile, on_send: OnSend
    ) -> AsyncGenerator[Chunk, None]:
        prompt, reports = plain_prompt(request, profile)
        for each in reports:
            yield each
        body = merge({"inputs": prompt, "parameters": _parameters(request, profile)}, profile.body)
        scored = bool(request.params.get("top_n"))
        # A plain endpoint has only its root.
        for path, extra in (("/generate_stream", {}), ("", {"stream": True})):
            try:
                async with self.transport.post(path, body | extra, on_send) as response:
                    if not is_event_stream(response):
                        for chunk in _read_whole(await self.transport.json(response), prompt):
                            yield chunk
                        return
                    async with aclosing(self.transport.events(response)) as events:
                        async for event in events:
                            for chunk in _read_event(event, scored) if event is not DONE else ():
                                yield chunk
                return
            except ServerError as error:
                if not path or error.status != 404:
                    raise

    async def fetch_listing(self) -> Listing:
        info = await self.transport.get("/info")
        profile = max_tokens_override(info.get("max_total_tokens"))
        if most := count(info.get("max_stop_sequences")):
            profile = merge(profile, {"ranges": {"stop": [0, most]}})
        return {str(info["model_id"]): profile}


def _parameters(request: Request, profile: ModelProfile) -> dict[str, Any]:
    fields = {k: v for k, v in profile.body_fields(request.params).items() if _OFF.get(k) != v}
    if fields.get("temperature") == 0:  # any of these would switch sampling back on
        fields = {k: v for k, v in fields.items() if k != "temperature" and k not in _OFF}
    if "temperature" in request.params:
        fields["do_sample"] = "temperature" in fields
    if top_n := request.params.get("top_n"):
        fields["top_n_tokens"] = top_n
    if request.schema:
        fields["grammar"] = _grammar(request.schema)
    return fields | {"details": True}


def _grammar(schema: OutputSchema) -> dict[str, Any]:
    return {"type": "json", "value": {"type": "object"} if schema.schema is None else schema.schema}


def _read_event(event: Mapping[str, Any], scored: bool) -> Iterator[Chunk]:
    token, details = event["token"], event.get("details") or {}
    text = well_formed(token["text"])
    top = [(encode(t["text"]), t.get("logprob")) for t in event.get("top_tokens") or ()]
    # After the sampler a 0 is common and true: every other token was cut off.
    logprob = token.get("logprob") if scored else None
    own = entry(text.encode(), logprob, top, token.get("id"), trust_zero=True)
    if not token.get("special"):
        yield Text(text, [own])
    if details or event.get("generated_text") is not None:
        is_end = token.get("special") and details.get("finish_reason") == "eos_token"
        yield from _read_details(details, own.token if is_end else None)


def _read_whole(answer: Any, prompt: str) -> Iterator[Chunk]:
    result = answer[0] if isinstance(answer, list) else answer
    yield Text(well_formed(result["generated_text"]).removeprefix(prompt))
    yield from _read_details(result.get("details") or {})


def _read_details(details: Mapping[str, Any], end: Token | None = None) -> Iterator[Chunk]:
    yield Usage(count(details.get("input_length")), count(details.get("generated_tokens")))
    yield from finish_chunks(details.get("finish_reason"), token=end)
