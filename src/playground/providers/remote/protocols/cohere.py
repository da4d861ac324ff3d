"""Cohere's v2 chat, through its SDK. It gives logprobs, but no alternatives."""

from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from typing import Any, cast

import cohere

from playground.config.providers import ServerConfig
from playground.core.events import Finish, FinishReason, Reasoning, ToolCall
from playground.core.request import Request
from playground.core.text import well_formed
from playground.providers.remote.adapter import (
    MOST_PAGES,
    Listing,
    RemoteAdapter,
    longest_reply,
    messages_of,
    usage_of,
)
from playground.providers.remote.assemble import Chunk, Text
from playground.providers.remote.endpoint import Endpoint
from playground.providers.remote.errors import refusal
from playground.providers.remote.logprobs import Entry, encode, entry, joint_logprob
from playground.providers.remote.profile import ModelProfile, merge
from playground.providers.remote.transport import DONE

_FINISH_REASONS = {
    "COMPLETE": FinishReason.STOP,
    "STOP_SEQUENCE": FinishReason.STOP,
    "MAX_TOKENS": FinishReason.LENGTH,
    "TOOL_CALL": FinishReason.TOOL_CALLS,
}
_FAILURES = {"ERROR": 500, "TIMEOUT": 504}


class CohereAdapter(RemoteAdapter):
    def __init__(
        self, endpoint: Endpoint, built_in: Sequence[ServerConfig], config: ServerConfig
    ) -> None:
        super().__init__(endpoint, built_in, config)
        # The transport signs each request. Its httpx2 client does all that the SDK asks of httpx.
        sdk = cohere.AsyncClientV2(
            api_key="-",
            base_url=endpoint.base_url,
            httpx_client=cast(Any, self.transport.client),
            timeout=endpoint.idle_timeout_s,
            max_retries=0,
        )
        self._chat: Any = sdk.v2.with_raw_response.chat_stream

    async def chunks(self, request: Request, profile: ModelProfile) -> AsyncGenerator[Chunk, None]:
        body = profile.wire(request.params) | (
            {"logprobs": True} if request.params.get("top_n") else {}
        )
        options = {"additional_body_parameters": merge(body, profile.body)}
        messages = messages_of(request)
        async with self._chat(
            model=request.model, messages=messages, request_options=options
        ) as raw:
            # The SDK's own reader skips an event that it cannot parse, which would lose text.
            async for event in self.transport.events(raw._response):
                for chunk in self._read_event(event) if event is not DONE else ():
                    yield chunk

    async def fetch_listing(self) -> Listing:
        listing: Listing = {}
        query = {"endpoint": "chat", "page_size": "1000"}
        for _ in range(MOST_PAGES):
            page = await self.transport.get("/v1/models", **query)
            listing |= {str(model["name"]): _listed_profile(model) for model in page["models"]}
            if not page.get("next_page_token"):
                break
            query["page_token"] = page["next_page_token"]
        return listing

    def _read_event(self, event: Mapping[str, Any]) -> Iterator[Chunk]:
        delta = event.get("delta") or {}
        message = delta.get("message") or {}
        match event.get("type"):
            case "content-start" | "content-delta":
                content = message.get("content") or {}
                if thinking := content.get("thinking"):
                    yield Reasoning(well_formed(thinking))
                else:
                    text = well_formed(content.get("text") or "")
                    yield Text(text, _read_logprobs(event.get("logprobs"), text))
            case "tool-plan-delta" if message.get("tool_plan"):
                yield Reasoning(well_formed(message["tool_plan"]))
            case "tool-call-start" | "tool-call-delta":
                call = message["tool_calls"]["function"]
                name, arguments = (
                    well_formed(call.get(key) or "") for key in ("name", "arguments")
                )
                yield ToolCall(int(event.get("index") or 0), name, arguments)
            case "message-end":
                usage, reason = delta.get("usage") or {}, delta.get("finish_reason")
                counts = usage.get("tokens") or usage.get("billed_units")
                yield usage_of(counts, "input_tokens", "output_tokens")
                if delta.get("error") or reason in _FAILURES:
                    said = delta.get("error") or reason
                    raise refusal(
                        self.endpoint, {"message": said, "code": _FAILURES.get(str(reason))}
                    )
                yield Finish(_FINISH_REASONS.get(str(reason)))


def _read_logprobs(item: Mapping[str, Any] | None, text: str) -> list[Entry]:
    """One text can span several tokens."""
    if not item or not (values := item.get("logprobs")):
        return []
    first = next(iter(item.get("token_ids") or ()), None)
    piece = encode(text if item.get("text") is None else item["text"])
    return [entry(piece, joint_logprob(values), (), first, len(values), trust_zero=True)]


def _listed_profile(model: Mapping[str, Any]) -> dict[str, Any]:
    profile = longest_reply(model.get("context_length"))
    if features := model.get("features"):
        profile["without"] = [] if "logprobs" in features else ["top_n"]
        profile["efforts"] = ("none", "on") if "reasoning" in features else ()
    return profile
