"""Ollama's native API. Its /v1 ignores top-k, min-p and more."""

import json
from collections.abc import AsyncGenerator, Iterator, Mapping
from typing import Any

from playground.core.events import Finish, FinishReason, Reasoning, ToolCall
from playground.core.request import Mode, Request
from playground.core.text import well_formed
from playground.providers.remote.adapter import Listing, RemoteAdapter, messages_of, usage_of
from playground.providers.remote.assemble import Chunk, Text
from playground.providers.remote.logprobs import read_logprobs
from playground.providers.remote.profile import ModelProfile, merge

_FINISH_REASONS = {"stop": FinishReason.STOP, "length": FinishReason.LENGTH}


class OllamaAdapter(RemoteAdapter):
    listing_has_profiles = False

    async def chunks(self, request: Request, profile: ModelProfile) -> AsyncGenerator[Chunk, None]:
        body = profile.wire(request.params) | {"model": request.model, "stream": True}
        if top_n := request.params.get("top_n"):
            body |= {"logprobs": True, "top_logprobs": top_n}
        if request.mode is Mode.CHAT:
            path, body["messages"] = "/api/chat", messages_of(request)
        else:
            path = "/api/generate"
            body |= {"prompt": request.messages[-1].text + request.prefill, "raw": True}
        calls: list[ToolCall] = []
        async with self.transport.post(path, merge(body, profile.body)) as response:
            async for line in self.transport.lines(response):
                for chunk in _read_line(line, calls):
                    yield chunk

    async def fetch_listing(self) -> Listing:
        return {
            str(model["name"]): {} for model in (await self.transport.get("/api/tags"))["models"]
        }


def _read_line(line: Mapping[str, Any], calls: list[ToolCall]) -> Iterator[Chunk]:
    message = line.get("message") or {"content": line.get("response"), **line}
    text, thinking = well_formed(message.get("content") or ""), message.get("thinking")
    if thinking:
        yield Reasoning(well_formed(thinking))
    if text or not thinking:
        yield Text(text, read_logprobs(line.get("logprobs"), text))
    for call in message.get("tool_calls") or ():
        arguments = json.dumps(call["function"].get("arguments"), ensure_ascii=False)
        calls.append(
            ToolCall(len(calls), well_formed(call["function"]["name"]), well_formed(arguments))
        )
        yield calls[-1]
    if line.get("done"):
        yield usage_of(line, "prompt_eval_count", "eval_count")
        reason = _FINISH_REASONS.get(line.get("done_reason", ""))
        yield Finish(FinishReason.TOOL_CALLS if calls else reason)
