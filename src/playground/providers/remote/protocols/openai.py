"""OpenAI, through its SDK: chat, or Responses where a model needs it or for summaries.

The SDK makes the call. The stream is read raw, which is three times faster than through its types.
"""

from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import openai

from playground.config.providers import ServerConfig
from playground.core.capabilities import Capabilities
from playground.core.events import Finish, FinishReason, Reasoning, Refusal, ToolCall
from playground.core.params import EFFORT
from playground.core.request import Mode, Request
from playground.core.text import well_formed
from playground.providers.remote.adapter import messages_of, usage_of
from playground.providers.remote.assemble import Chunk, Text
from playground.providers.remote.endpoint import Endpoint
from playground.providers.remote.errors import refusal
from playground.providers.remote.learned_limits import SUMMARY
from playground.providers.remote.logprobs import read_logprobs
from playground.providers.remote.profile import ModelProfile, merge
from playground.providers.remote.protocols.openai_compatible import OpenAICompatibleAdapter
from playground.providers.remote.protocols.openai_wire import build_body, read_stream
from playground.providers.remote.transport import DONE

_RESPONSES_NAMES = {"max_tokens": "max_output_tokens", EFFORT: "reasoning.effort"}
_RESPONSES_PARAMS = ("temperature", "top_p", "top_n", *_RESPONSES_NAMES)
_INCOMPLETE = {
    "max_output_tokens": FinishReason.LENGTH,
    "content_filter": FinishReason.CONTENT_FILTER,
}


class OpenAIAdapter(OpenAICompatibleAdapter):
    listing_has_profiles = False

    def __init__(
        self, endpoint: Endpoint, built_in: Sequence[ServerConfig], config: ServerConfig
    ) -> None:
        super().__init__(endpoint, built_in, config)
        # The transport signs each request. A key here keeps the SDK from looking for its own.
        sdk = openai.AsyncOpenAI(
            api_key="-",
            base_url=endpoint.base_url,
            http_client=self.transport.client,
            max_retries=0,
        )
        # Touching these imports them, and this runs off the event loop.
        self._chat: Any = sdk.chat.completions.with_streaming_response.create
        self._respond: Any = sdk.responses.with_streaming_response.create

    async def capabilities(self, model: str) -> Capabilities:
        capabilities = await super().capabilities(model)
        if self._profile(model).api != "responses":
            return capabilities
        params = {n: s for n, s in capabilities.params.items() if n in _RESPONSES_PARAMS}
        return replace(capabilities, params=params)

    def chunks(self, request: Request, profile: ModelProfile) -> AsyncGenerator[Chunk, None]:
        if request.mode is Mode.COMPLETION:  # gone from OpenAI, and deprecated in its SDK
            return super().chunks(request, profile)
        thinks = request.params.get("reasoning_effort", "none") != "none"
        if profile.api == "responses" or (thinks and set(request.params) <= set(_RESPONSES_PARAMS)):
            return self._responses_chunks(self._responses_body(request, profile))
        return self._chat_chunks(request, build_body(request, profile, self.limits[request.model]))

    async def _chat_chunks(
        self, request: Request, body: dict[str, Any]
    ) -> AsyncGenerator[Chunk, None]:
        required = {key: body.pop(key) for key in ("model", "stream", "messages")}
        async with self._chat(**required, extra_body=body) as response:
            async for chunk in read_stream(self.transport.events(response.http_response), request):
                yield chunk

    async def _responses_chunks(self, body: dict[str, Any]) -> AsyncGenerator[Chunk, None]:
        required = {key: body.pop(key) for key in ("model", "stream", "input")}
        async with self._respond(**required, extra_body=body) as response:
            async for event in self.transport.events(response.http_response):
                for chunk in self._read_response_event(event) if event is not DONE else ():
                    yield chunk

    def _responses_body(self, request: Request, profile: ModelProfile) -> dict[str, Any]:
        body = replace(profile, rename=_RESPONSES_NAMES).wire(request.params)
        body |= {
            "model": request.model,
            "input": messages_of(request),
            "stream": True,
            "store": False,
        }
        if top_n := request.params.get("top_n"):
            body |= {"include": ["message.output_text.logprobs"], "top_logprobs": top_n}
        thinks = profile.efforts and request.params.get("reasoning_effort") != "none"
        if thinks and SUMMARY not in self.limits[request.model].refusals:
            body = merge(body, {"reasoning": {"summary": "auto"}})
        return merge(body, profile.body)

    def _read_response_event(self, event: Mapping[str, Any]) -> Iterator[Chunk]:
        match event.get("type", "").removeprefix("response."):
            case "output_text.delta":
                text = well_formed(event["delta"])
                yield Text(text, read_logprobs(event.get("logprobs"), text))
            case "reasoning_summary_text.delta" | "reasoning_text.delta" if event["delta"]:
                yield Reasoning(well_formed(event["delta"]))
            case "reasoning_summary_part.added" if event.get("summary_index"):
                yield Reasoning("\n\n")
            case "refusal.delta":
                yield Refusal(well_formed(event["delta"]))
            case "output_item.done" if event["item"].get("type", "").endswith("_call"):
                item = event["item"]
                name, arguments = item.get("name") or item["type"], item.get("arguments") or ""
                yield ToolCall(
                    int(event["output_index"]), well_formed(name), well_formed(arguments)
                )
            case "failed":
                raise refusal(self.endpoint, {"error": event["response"].get("error")})
            case "completed" | "incomplete":
                yield usage_of(event["response"].get("usage"), "input_tokens", "output_tokens")
                yield Finish(_finish_reason(event["response"]))


def _finish_reason(response: Mapping[str, Any]) -> FinishReason | None:
    if details := response.get("incomplete_details"):
        return _INCOMPLETE.get(details.get("reason"))
    called = any(item.get("type") == "function_call" for item in response.get("output") or ())
    return FinishReason.TOOL_CALLS if called else FinishReason.STOP
