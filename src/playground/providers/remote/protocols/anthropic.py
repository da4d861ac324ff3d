"""Anthropic's messages protocol, through its SDK. It has no probabilities."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any

import anthropic

from playground.config.providers import ServerConfig
from playground.core.capabilities import Capabilities
from playground.core.notices import Code, Notice
from playground.core.params import EFFORT
from playground.core.request import Api, Request
from playground.core.request_record import OnSend
from playground.providers.changes import check_may_change
from playground.providers.remote.adapter import (
    MOST_PAGES,
    Listing,
    RemoteAdapter,
    max_tokens_override,
)
from playground.providers.remote.endpoint import Endpoint
from playground.providers.remote.errors import ServerError
from playground.providers.remote.profile import ModelProfile
from playground.providers.remote.tool_fitting import body_of, relaying
from playground.providers.remote.transport import DONE
from playground.wire.anthropic import read_event, write_request
from playground.wire.chunks import Chunk, Text, count
from playground.wire.json_text import Json, merge, without
from playground.wire.messages import REDACTED, SIGNATURE
from playground.wire.replay import Replay

# The SDK's own version of the API refuses sampling parameters.
_VERSION_WITH_SAMPLING = {"anthropic-version": "2023-06-01"}
_SAMPLING = ("temperature", "top_p", "top_k")
_LEAST_BUDGET = 1024
_SYSTEM_AS_USER = Notice(
    Code.MESSAGE_CHANGED,
    "A later system message was sent as the user's: this model refused it there.",
)


class AnthropicAdapter(RemoteAdapter):
    reasoning_keys = (SIGNATURE, REDACTED)
    stops_in_reasoning = False
    unique_call_ids = True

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
        self._count: Any = sdk.messages.with_streaming_response.count_tokens
        self._list: Any = sdk.models.with_streaming_response.list

    def apis(self, profile: ModelProfile) -> frozenset[Api]:
        return frozenset({Api.ANTHROPIC})

    async def capabilities(self, model: str) -> Capabilities:
        capabilities = await super().capabilities(model)
        if not model.startswith("claude") or "top_p" not in capabilities.params:
            return capabilities
        top_p = replace(capabilities.params["top_p"], refused_with="temperature")
        return replace(capabilities, params={**capabilities.params, "top_p": top_p})

    def sendable_stops(self, request: Request, profile: ModelProfile) -> Sequence[str]:
        """The API refuses a stop sequence of only white space."""
        return [stop for stop in super().sendable_stops(request, profile) if not stop.isspace()]

    async def chunks(
        self, request: Request, profile: ModelProfile, on_send: OnSend
    ) -> AsyncGenerator[Chunk, None]:
        prefill = request.prefill.rstrip()
        if trimmed := request.prefill[len(prefill) :]:
            yield Notice(
                Code.MESSAGE_CHANGED,
                "The white space that ends the prefill was not sent: the API refuses it.",
            )
        body = body_of(replace(request, prefill=prefill), Api.ANTHROPIC, profile, _build_body)
        longest = min((profile.defaults["max_tokens"], *profile.ranges.get("max_tokens", ())[1:]))
        replay = Replay.of(request, [Api.ANTHROPIC])
        if not (replay and replay.keeps("max_tokens") and replay.keeps(EFFORT)):
            for notice in _fit_thinking(request, body, body.get("max_tokens", longest)):
                yield notice
        body.setdefault("max_tokens", longest)
        while True:
            try:
                async with aclosing(self._post_and_read(dict(body), replay, on_send)) as chunks:
                    async for chunk in chunks:
                        if trimmed and isinstance(chunk, Text):  # the model writes it again
                            chunk, trimmed = Text(chunk.text.removeprefix(trimmed)), ""
                        yield chunk
                return
            except ServerError as error:
                if not _refuses_system_role(error, body["messages"]):
                    raise
            yield _SYSTEM_AS_USER
            body["messages"] = [
                each | {"role": "user"} if each["role"] == "system" else each
                for each in body["messages"]
            ]

    async def _post_and_read(
        self, body: dict[str, Any], replay: Replay | None, on_send: OnSend
    ) -> AsyncGenerator[Chunk, None]:
        samples = body.keys() & _SAMPLING
        counts: dict[str, int] = {}
        logged_headers = replay.headers if replay else {}
        with (
            self.transport.plain_errors(),
            self.transport.watch(on_send, logged_headers) as headers,
        ):
            async with (
                self._create(
                    model=body.pop("model"),
                    messages=body.pop("messages"),
                    max_tokens=body.pop("max_tokens"),
                    stream=body.pop("stream"),
                    extra_body=body,
                    extra_headers=headers | (_VERSION_WITH_SAMPLING if samples else {}),
                ) as response,
                aclosing(self.transport.events(response.http_response)) as events,
            ):
                async for event in events:
                    if event is not DONE:
                        for chunk in relaying(replay, event, read_event(event, counts)):
                            yield chunk

    async def count_tokens(self, request: Request) -> int | None:
        body = body_of(request, Api.ANTHROPIC, self._profile(request.model), _build_body)
        counted = without(body, "stream", "max_tokens", *_SAMPLING, "stop_sequences", "metadata")
        replay = Replay.of(request, [Api.ANTHROPIC])
        with (
            self.transport.plain_errors(),
            self.transport.watch(None, replay.headers if replay else {}) as headers,
        ):
            required = {key: counted.pop(key) for key in ("model", "messages")}
            async with self._count(**required, extra_body=counted, extra_headers=headers) as raw:
                return count((await self.transport.json(raw.http_response))["input_tokens"])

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


def _build_body(request: Request, profile: ModelProfile) -> Json:
    body = merge(profile.body_fields(request.params), written := write_request(request))
    return merge(body, without(profile.body, *written.keys() & {"system"}))


def _refuses_system_role(error: ServerError, messages: Sequence[Mapping[str, Any]]) -> bool:
    """Only newer models take a system message after the first turn, and only in some places."""
    is_about_it = error.status == 400 and "role" in error.said and "system" in error.said
    return is_about_it and any(each["role"] == "system" for each in messages)


def _fit_thinking(request: Request, body: dict[str, Any], max_tokens: int) -> list[Notice]:
    """Bring a thinking budget under max tokens, as the API needs, and return what was done."""
    thinking = body.get("thinking")
    budget = count(thinking.get("budget_tokens")) if isinstance(thinking, Mapping) else None
    if budget is None or budget < max_tokens:
        return []
    if max_tokens <= _LEAST_BUDGET:
        reason = f"it needs max tokens above {_LEAST_BUDGET}"
        check_may_change(request, EFFORT, reason)
        del body["thinking"]
        return [Notice(Code.PARAMETER_LEFT_OUT, f"Thinking was left out: {reason}.")]
    lowered = max(_LEAST_BUDGET, max_tokens // 2)
    body["thinking"] = {**body["thinking"], "budget_tokens": lowered}
    return [
        Notice(
            Code.PARAMETER_CHANGED,
            f"The thinking budget was lowered from {budget} to {lowered}, to be under max tokens.",
        )
    ]


def _listed_profile(model: Mapping[str, Any]) -> dict[str, Any]:
    profile = max_tokens_override(model.get("max_tokens"))
    if isinstance(capabilities := model.get("capabilities"), Mapping):
        types = _supported((capabilities.get("thinking") or {}).get("types"))
        levels = _supported(capabilities.get("effort"))
        efforts: list[str]
        if "adaptive" in types:
            efforts = [e for e in ("low", "medium", "high", "xhigh", "max") if e in levels]
        else:
            efforts = ["on"] if "enabled" in types else []
        features = _supported(capabilities)
        if "image_input" in capabilities:
            profile["images"] = "image_input" in features
        if "structured_outputs" in capabilities.keys() - features:
            profile["schemas"] = "none"
        can_be_off = {"disabled", "enabled"} & types
        if not can_be_off and "between_tools" in types:  # which also turns thinking off
            can_be_off = {"between_tools"}
            profile["effort_bodies"] = {"none": {"thinking": {"type": "between_tools"}}}
        profile["efforts"] = ("none", *efforts) if can_be_off else tuple(efforts)
    return profile


def _supported(options: Mapping[str, Any] | None) -> set[str]:
    return {n for n, o in (options or {}).items() if isinstance(o, Mapping) and o.get("supported")}
