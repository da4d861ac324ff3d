"""Any server that speaks OpenAI's chat and completions protocol."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from playground.core.capabilities import Capabilities
from playground.core.errors import ModelError
from playground.core.events import Event
from playground.core.params import EFFORT, PARAMS
from playground.core.request import Api, Mode, Request, ScoreRequest
from playground.core.request_record import OnSend
from playground.providers.catalog import catalog
from playground.providers.chat_messages import (
    REASONING_FIELD,
)
from playground.providers.remote.adapter import (
    MOST_PAGES,
    Listing,
    RemoteAdapter,
    max_tokens_override,
)
from playground.providers.remote.assemble import Chunk
from playground.providers.remote.profile import ModelProfile, merge
from playground.providers.remote.protocols.llama_server_scoring import ForcingScorer
from playground.providers.remote.protocols.openai_scoring import Scorer
from playground.providers.remote.protocols.openai_wire import PATHS, build_body, read_stream
from playground.providers.remote.replay import body_of

_NOT_TEXT = ("embedding", "image", "audio", "rerank", "moderation", "transcribe", "video")
_OPENROUTER_NAMES = {"top_n": "logprobs", EFFORT: "reasoning"}


class OpenAICompatibleAdapter(RemoteAdapter):
    reasoning_keys = (REASONING_FIELD,)
    hidden_template = True
    _is_llama_server = False

    def apis(self, profile: ModelProfile) -> frozenset[Api]:
        return frozenset({Api.CHAT})

    async def capabilities(self, model: str) -> Capabilities:
        capabilities = await super().capabilities(model)
        may_echo = Mode.COMPLETION in capabilities.modes and "top_n" in capabilities.params
        return replace(capabilities, scores=may_echo)

    def score(self, request: ScoreRequest, on_send: OnSend) -> AsyncGenerator[Event, None]:
        if self._is_llama_server:
            return ForcingScorer(
                self.transport, request, self._profile(request.model), on_send
            ).events()
        return Scorer(self.transport, request, self._profile(request.model), on_send).events()

    async def chunks(
        self, request: Request, profile: ModelProfile, on_send: OnSend
    ) -> AsyncGenerator[Chunk, None]:
        build = partial(build_body, limits=self.limits[request.model])
        body = body_of(request, Api.CHAT, profile, build)
        async with self.transport.post(PATHS[request.mode], body, on_send) as response:
            async for chunk in read_stream(self.transport.events(response), request):
                yield chunk

    async def fetch_listing(self) -> Listing:
        models: list[Mapping[str, Any]] = []
        for _ in range(MOST_PAGES):
            query = {"after": models[-1]["id"]} if models else {}
            page = await self.transport.get("/models", **query)
            models += page if isinstance(page, list) else page["data"] or ()
            if isinstance(page, list) or not (page.get("has_more") and page["data"]):
                break
        shared = await self._recognise(models[0].get("owned_by")) if models else {}
        return {
            str(model["id"]): merge(_listed_profile(model), shared)
            for model in models
            if model.get("type") not in _NOT_TEXT
        }

    async def _recognise(self, owner: object) -> dict[str, Any]:
        """Recognise a server by its list's `owned_by`, so that a plain config gets its quirks."""
        generic = self.built_in == [catalog()["openai-compatible"]]
        for entry in catalog().values():
            if owner and entry.owned_by == owner and generic:
                self.built_in.append(entry)
        if owner == "llamacpp":
            self._is_llama_server = True
            with suppress(ModelError, LookupError, TypeError):
                return await self._llama_server_profile()
        return {}

    async def _llama_server_profile(self) -> dict[str, Any]:
        props = await self.transport.get(self.endpoint.base_url.removesuffix("/v1") + "/props")
        settings = props["default_generation_settings"]
        own = settings["params"] | {"repetition_penalty": settings["params"].get("repeat_penalty")}
        defaults = {
            name: round(own[name], 4)
            for name, param in PARAMS.items()
            if param.slider and type(own.get(name)) in (int, float)
            and param.low <= own[name] <= param.high
        }  # fmt: skip
        profile = {"defaults": defaults, **max_tokens_override(settings.get("n_ctx"))}
        if levels := (props.get("chat_template_caps") or {}).get("reasoning_effort_levels"):
            profile["efforts"] = _efforts_among(["none", "on", *levels])
        return profile


def _listed_profile(model: Mapping[str, Any]) -> dict[str, Any]:
    profile = max_tokens_override(
        (model.get("top_provider") or {}).get("max_completion_tokens")
        or model.get("context_length")
        or model.get("max_model_len")
    )
    if isinstance(supported := model.get("supported_parameters"), list):
        profile["without"] = [n for n in PARAMS if _OPENROUTER_NAMES.get(n, n) not in supported]
        profile["known_logprobs"] = True
        profile["tools"] = "tools" in supported
        if "tool_choice" not in supported:
            profile["tool_choices"] = ()
        if "structured_outputs" not in supported:
            profile["schemas"] = "json" if "response_format" in supported else "none"
    architecture = model.get("architecture")
    if isinstance(architecture, Mapping) and (inputs := architecture.get("input_modalities")):
        profile["images"] = "image" in inputs
    reasoning = model.get("reasoning")
    if isinstance(reasoning, Mapping) and (levels := reasoning.get("supported_efforts")):
        profile["efforts"] = _efforts_among(
            levels if reasoning.get("mandatory") else ["none", *levels]
        )
    return profile


def _efforts_among(levels: Sequence[object]) -> tuple[str, ...]:
    return tuple(effort for effort in PARAMS[EFFORT].choices if effort in levels)
