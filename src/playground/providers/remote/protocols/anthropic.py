"""Anthropic's messages protocol, through its SDK. It has no probabilities."""

from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from typing import Any

import anthropic

from playground.config.providers import ServerConfig
from playground.core.events import Finish, FinishReason, Reasoning, Refusal, ToolCall, Usage
from playground.core.request import Request
from playground.core.text import well_formed
from playground.providers.remote.adapter import (
    MOST_PAGES,
    Listing,
    RemoteAdapter,
    count,
    longest_reply,
    messages_of,
    usage_of,
)
from playground.providers.remote.assemble import Chunk, Text
from playground.providers.remote.endpoint import Endpoint
from playground.providers.remote.profile import ModelProfile, merge
from playground.providers.remote.transport import DONE

# The SDK's own version of the API refuses sampling parameters.
_VERSION_WITH_SAMPLING = {"anthropic-version": "2023-06-01"}
_PROMPT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_FINISH_REASONS = {
    "end_turn": FinishReason.STOP,
    "stop_sequence": FinishReason.STOP,
    "max_tokens": FinishReason.LENGTH,
    "model_context_window_exceeded": FinishReason.LENGTH,
    "tool_use": FinishReason.TOOL_CALLS,
    "refusal": FinishReason.CONTENT_FILTER,
}


class AnthropicAdapter(RemoteAdapter):
    def __init__(
        self, endpoint: Endpoint, built_in: Sequence[ServerConfig], config: ServerConfig
    ) -> None:
        super().__init__(endpoint, built_in, config)
        # The transport signs each request. A key here keeps the SDK from looking for its own.
        sdk = anthropic.AsyncAnthropic(
            api_key="-",
            base_url=endpoint.base_url,
            http_client=self.transport.client,
            max_retries=0,
            timeout=endpoint.idle_timeout_s,  # or it sets one of its own on the stream
        )
        self._create: Any = sdk.messages.with_streaming_response.create
        self._list: Any = sdk.models.with_streaming_response.list

    async def chunks(self, request: Request, profile: ModelProfile) -> AsyncGenerator[Chunk, None]:
        body, messages = merge(profile.wire(request.params), profile.body), messages_of(request)
        if messages[0]["role"] == "system":
            body["system"] = messages.pop(0)["content"]
        longest = min((profile.defaults["max_tokens"], *profile.ranges.get("max_tokens", ())[1:]))
        samples = body.keys() & {"temperature", "top_p", "top_k"}
        counts: dict[str, int] = {}
        async with self._create(
            model=request.model,
            messages=messages,
            max_tokens=body.pop("max_tokens", longest),
            stream=True,
            extra_body=body,
            extra_headers=_VERSION_WITH_SAMPLING if samples else None,
        ) as response:
            async for event in self.transport.events(response.http_response):
                for chunk in _read_event(event, counts) if event is not DONE else ():
                    yield chunk

    async def fetch_listing(self) -> Listing:
        listing: Listing = {}
        for _ in range(MOST_PAGES):
            query = {"after_id": next(reversed(listing))} if listing else {}
            async with self._list(limit=1000, **query) as response:
                page = await self.transport.json(response.http_response)
            listing |= {str(model["id"]): _listed_profile(model) for model in page["data"]}
            if not (page.get("has_more") and page["data"]):
                break
        return listing


def _listed_profile(model: Mapping[str, Any]) -> dict[str, Any]:
    profile = longest_reply(model.get("max_tokens"))
    if isinstance(capabilities := model.get("capabilities"), Mapping):
        types = _supported((capabilities.get("thinking") or {}).get("types"))
        levels = _supported(capabilities.get("effort"))
        efforts: list[str]
        if "adaptive" in types:
            efforts = [e for e in ("low", "medium", "high", "xhigh", "max") if e in levels]
        else:
            efforts = ["on"] if "enabled" in types else []
        can_be_off = {"disabled", "enabled"} & types
        profile["efforts"] = ("none", *efforts) if can_be_off else tuple(efforts)
    return profile


def _supported(options: Mapping[str, Any] | None) -> set[str]:
    return {n for n, o in (options or {}).items() if isinstance(o, Mapping) and o.get("supported")}


def _read_event(event: Mapping[str, Any], counts: dict[str, int]) -> Iterator[Chunk]:
    kind = event.get("type")
    if kind == "message_start":
        yield Usage(_tally(event["message"].get("usage"), counts).prompt_tokens)
    elif kind in ("content_block_start", "content_block_delta"):
        yield from _read_content(
            event.get("content_block") or event["delta"], event.get("index", 0)
        )
    elif kind == "message_delta":
        yield _tally(event.get("usage"), counts)
        if explanation := (event["delta"].get("stop_details") or {}).get("explanation"):
            yield Refusal(well_formed(explanation))
        if reason := event["delta"].get("stop_reason"):
            yield Finish(_FINISH_REASONS.get(reason))
    elif kind == "message_stop":
        yield Finish(None)


def _read_content(part: Mapping[str, Any], index: int) -> Iterator[Chunk]:
    if text := part.get("text"):
        yield Text(well_formed(text))
    elif thinking := part.get("thinking"):
        yield Reasoning(well_formed(thinking))
    elif part.get("type", "").endswith("tool_use"):
        yield ToolCall(index, well_formed(part["name"]))
    elif arguments := part.get("partial_json"):
        yield ToolCall(index, arguments=well_formed(arguments))


def _tally(usage: Mapping[str, Any] | None, counts: dict[str, int]) -> Usage:
    """Later events repeat some counts and omit others. Cached tokens are counted apart."""
    counts |= {k: n for k, value in (usage or {}).items() if (n := count(value)) is not None}
    prompt = [counts[key] for key in _PROMPT_COUNTS if key in counts]
    thought = usage_of(usage, "input_tokens", "output_tokens").reasoning_tokens
    cached = counts.get("cache_read_input_tokens")
    return Usage(sum(prompt) if prompt else None, counts.get("output_tokens"), thought, cached)
