"""Text Generation Inference, and Hugging Face's Inference Endpoints."""

from collections.abc import AsyncGenerator, Iterator, Mapping
from typing import Any

from playground.core.events import Event, FinishReason, Usage
from playground.core.request import Request
from playground.core.request_record import OnSend
from playground.core.text import well_formed
from playground.providers.chat_format import TEMPLATE_PARTS
from playground.providers.remote.adapter import (
    Listing,
    RemoteAdapter,
    count,
    max_tokens_override,
    plain_prompt,
)
from playground.providers.remote.assemble import Chunk, Text, finish_chunks
from playground.providers.remote.errors import ServerError
from playground.providers.remote.logprobs import encode, entry
from playground.providers.remote.profile import ModelProfile, merge
from playground.providers.remote.transport import DONE, is_event_stream
from playground.providers.tokens import cut_at_stops

# TGI refuses these values, which only mean "off".
_OFF = {"top_p": 1, "top_k": 0, "typical_p": 1}
_FINISH_REASONS = {
    "length": FinishReason.LENGTH,
    "eos_token": FinishReason.STOP,
    "stop_sequence": FinishReason.STOP,
}


class TGIAdapter(RemoteAdapter):
    parts = TEMPLATE_PARTS

    def stream(self, request: Request, on_send: OnSend) -> AsyncGenerator[Event, None]:
        # TGI stops only after it has sent the stop sequence.
        return cut_at_stops(
            super().stream(request, on_send), request.params.get("stop", ()), stops_itself=True
        )

    async def chunks(
        self, request: Request, profile: ModelProfile, on_send: OnSend
    ) -> AsyncGenerator[Chunk, None]:
        prompt, events = plain_prompt(request, profile)
        for each in events:
            yield each
        body = merge({"inputs": prompt, "parameters": _parameters(request, profile)}, profile.body)
        scored = bool(request.params.get("top_n"))
        # A plain endpoint has only its root.
        for path, extra in (("/generate_stream", {}), ("", {"stream": True})):
            try:
                async with self.transport.post(path, body | extra, on_send) as response:
                    if is_event_stream(response):
                        async for event in self.transport.events(response):
                            for chunk in _read_event(event, scored) if event is not DONE else ():
                                yield chunk
                    else:
                        for chunk in _read_whole(await self.transport.json(response), prompt):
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
        schema = {"type": "object"} if request.schema.schema is None else request.schema.schema
        fields["grammar"] = {"type": "json", "value": schema}
    return fields | {"details": True}


def _read_event(event: Mapping[str, Any], scored: bool) -> Iterator[Chunk]:
    token = event["token"]
    if not token.get("special"):
        text = well_formed(token["text"])
        top = [(encode(t["text"]), t.get("logprob")) for t in event.get("top_tokens") or ()]
        # After the sampler a 0 is common and true: every other token was cut off.
        logprob = token.get("logprob") if scored else None
        yield Text(text, [entry(text.encode(), logprob, top, token.get("id"), trust_zero=True)])
    if event.get("details") or event.get("generated_text") is not None:
        yield from _read_details(event.get("details") or {})


def _read_whole(answer: Any, prompt: str) -> Iterator[Chunk]:
    result = answer[0] if isinstance(answer, list) else answer
    yield Text(well_formed(result["generated_text"]).removeprefix(prompt))
    yield from _read_details(result.get("details") or {})


def _read_details(details: Mapping[str, Any]) -> Iterator[Chunk]:
    yield Usage(count(details.get("input_length")), count(details.get("generated_tokens")))
    yield from finish_chunks(details.get("finish_reason"), _FINISH_REASONS)
