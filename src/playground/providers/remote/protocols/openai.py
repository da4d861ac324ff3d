"""OpenAI, through its SDK: chat, or Responses where a model needs it or for summaries.

The SDK makes the call. The stream is read raw, which is three times faster than through its types.
"""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any, cast

import openai

from playground.config.providers import ServerConfig
from playground.core.capabilities import Capabilities
from playground.core.messages import ReasoningPart
from playground.core.notices import Code, Notice
from playground.core.params import EFFORT, Params
from playground.core.request import Api, Mode, Request
from playground.core.request_record import OnSend
from playground.providers.changes import left_out
from playground.providers.remote.endpoint import Endpoint
from playground.providers.remote.errors import server_error
from playground.providers.remote.learned_limits import SUMMARY, LearnedLimits
from playground.providers.remote.profile import ModelProfile
from playground.providers.remote.protocols.openai_compatible import OpenAICompatibleAdapter
from playground.providers.remote.protocols.openai_stream import read_stream
from playground.providers.remote.tool_fitting import body_of, relaying
from playground.providers.remote.transport import DONE
from playground.wire import responses
from playground.wire.chunks import Chunk, count
from playground.wire.json_text import Json, merge, without
from playground.wire.messages import REASONING_ITEM
from playground.wire.replay import Replay


class OpenAIAdapter(OpenAICompatibleAdapter):
    listing_has_profiles = False
    reasoning_keys = (REASONING_ITEM,)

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

    def apis(self, profile: ModelProfile) -> frozenset[Api]:
        return frozenset(
            {Api.RESPONSES} if profile.api == "responses" else {Api.CHAT, Api.RESPONSES}
        )

    async def capabilities(self, model: str) -> Capabilities:
        capabilities = await super().capabilities(model)
        if self.endpoint.needs_key:  # OpenAI itself, and not another server with its protocol
            capabilities = replace(capabilities, hidden_template=False)
        if self._profile(model).api != "responses":
            return capabilities
        taken = {*responses.PARAMS_TAKEN, "stop"}
        params = {name: each for name, each in capabilities.params.items() if name in taken}
        return replace(capabilities, params=params)

    def sendable_stops(self, request: Request, profile: ModelProfile) -> Sequence[str]:
        stops = super().sendable_stops(request, profile)
        return () if self._uses_responses(request, profile) else stops

    def chunks(
        self, request: Request, profile: ModelProfile, on_send: OnSend
    ) -> AsyncGenerator[Chunk, None]:
        if request.mode is Mode.COMPLETION:  # gone from OpenAI, and deprecated in its SDK
            return super().chunks(request, profile, on_send)
        replay = Replay.of(request, self.apis(profile))
        if self._uses_responses(request, profile):
            return self._responses_chunks(request, profile, replay, on_send)
        return self._chat_chunks(request, profile, replay, on_send)

    def _uses_responses(self, request: Request, profile: ModelProfile) -> bool:
        if replay := Replay.of(request, self.apis(profile)):
            return replay.api is Api.RESPONSES
        thinks = request.params.get("reasoning_effort", "none") != "none" or _has_reasoning(request)
        needed = profile.api == "responses" or _tools_need_responses(request, profile)
        return needed or (thinks and set(request.params) <= responses.PARAMS_TAKEN)

    async def _chat_chunks(
        self, request: Request, profile: ModelProfile, replay: Replay | None, on_send: OnSend
    ) -> AsyncGenerator[Chunk, None]:
        body = self._body(request, profile)
        if _has_reasoning(replay.changes if replay else request):
            yield Notice(
                Code.REASONING_LEFT_OUT,
                "Earlier reasoning was left out: these parameters need the chat API.",
            )
        required = {key: body.pop(key) for key in ("model", "stream", "messages")}
        with self.transport.watch(on_send) as headers:
            async with (
                self._chat(**required, extra_body=body, extra_headers=headers) as raw,
                aclosing(read_stream(self.transport.events(raw.http_response), request)) as chunks,
            ):
                async for chunk in chunks:
                    yield chunk

    async def _responses_chunks(
        self, request: Request, profile: ModelProfile, replay: Replay | None, on_send: OnSend
    ) -> AsyncGenerator[Chunk, None]:
        names = {*responses.PARAMS_TAKEN, *(filter(replay.keeps, request.params) if replay else ())}
        taken = {name: value for name, value in request.params.items() if name in names}
        needer = "the logged request needs" if replay else "tools need"
        for name in (name for name in request.params if name not in taken):
            for notice in left_out(request, name, f"{needer} the Responses API here"):
                yield notice
        request = replace(request, params=cast(Params, taken))
        build = partial(_responses_body, limits=self.limits[request.model])
        body = body_of(request, Api.RESPONSES, profile, build)
        required = {key: body.pop(key) for key in ("model", "stream", "input")}
        fail = partial(server_error, self.endpoint)
        with self.transport.watch(on_send, replay.headers if replay else {}) as headers:
            async with (
                self._respond(**required, extra_body=body, extra_headers=headers) as raw,
                aclosing(self.transport.events(raw.http_response)) as events,
            ):
                async for event in events:
                    if event is not DONE:
                        for chunk in relaying(replay, event, responses.read_event(event, fail)):
                            yield chunk

    async def count_tokens(self, request: Request) -> int | None:
        body = without(
            responses.write_request(request), "stream", "store", "include", "top_logprobs"
        )
        with self.transport.plain_errors():
            async with self.transport.post("/responses/input_tokens", body, None) as response:
                return count((await self.transport.json(response))["input_tokens"])


def _responses_body(request: Request, profile: ModelProfile, limits: LearnedLimits) -> Json:
    params = replace(profile, rename=responses.PARAM_NAMES).body_fields(request.params)
    thinks = bool(profile.efforts) and request.params.get(EFFORT) != "none"
    body = responses.write_request(request, thinks and SUMMARY not in limits.refusals)
    return merge(merge(params, body), profile.body)


def _tools_need_responses(request: Request, profile: ModelProfile) -> bool:
    effort = request.params.get(EFFORT, profile.defaults.get(EFFORT))
    return bool(request.tools) and profile.chat_tools_need_effort not in ("", effort)


def _has_reasoning(request: Request) -> bool:
    return any(message.parts_of(ReasoningPart) for message in request.messages)
