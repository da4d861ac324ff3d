"""Any server that speaks OpenAI's chat and completions protocol."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from playground.config.providers import ProfileConfig
from playground.core.capabilities import Capabilities
from playground.core.embedding import Embedded, EmbeddingRequest
from playground.core.errors import ModelError
from playground.core.events import Event, OnEvent, Progress, Status
from playground.core.inspection import Inspector
from playground.core.notices import Code, Notice
from playground.core.params import EFFORT, PARAMS
from playground.core.prompt_tokens import PromptTokens
from playground.core.request import Api, BaseRequest, Mode, Request, ScoreRequest
from playground.core.request_record import OnSend
from playground.providers.catalog import catalog
from playground.providers.changes import NO_TOOLS
from playground.providers.remote.adapter import (
    MOST_PAGES,
    Listing,
    RemoteAdapter,
    max_tokens_override,
    post_for_embeddings,
    read_rows,
)
from playground.providers.remote.errors import ServerError
from playground.providers.remote.profile import ModelProfile, profile_for
from playground.providers.remote.protocols.known_server import KnownServer
from playground.providers.remote.protocols.llama_server import LlamaServer
from playground.providers.remote.protocols.llama_server_scoring import score_text
from playground.providers.remote.protocols.openai_scoring import Scorer, is_in_chat
from playground.providers.remote.protocols.openai_stream import build_body, post_and_read
from playground.providers.remote.protocols.vllm import Vllm
from playground.providers.remote.tool_fitting import body_of, fit_tools
from playground.wire.chat.embeddings import read_embedding_rows, write_embedding_request
from playground.wire.chat.requests import PATHS
from playground.wire.chunks import Chunk
from playground.wire.json_text import merge
from playground.wire.messages import REASONING_DETAILS, REASONING_FIELD, has_images, refusal

_NOT_TEXT = ("embedding", "image", "audio", "rerank", "moderation", "transcribe", "video")
_OPENROUTER_NAMES = {"top_n": "logprobs", EFFORT: "reasoning"}
_KNOWN_SERVERS: Mapping[str, type[KnownServer]] = {"llamacpp": LlamaServer, "vllm": Vllm}
# vLLM and SGLang answer another prompt without these, also from behind a proxy that hides them.
_ASK_TO_CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
_MAY_NOT_CONTINUE = (
    "It may not continue a started reply. If it does so unasked, set prefill = true for this "
    "provider. Otherwise leave the prefill out, or use completion mode."
)
_CALLS_NOT_SCORED = Notice(
    Code.NO_PROBABILITIES, "The reply's tool calls were not scored: a server scores only its text."
)


class OpenAICompatibleAdapter(RemoteAdapter):
    reasoning_keys: ClassVar[tuple[str, ...]] = (REASONING_FIELD, REASONING_DETAILS)
    hidden_template = True
    embedding_batch = 2048
    _server_kind: type[KnownServer] | None = None
    _is_router = False
    """Whether it is a llama-server with several models, which describes each only once loaded."""

    def apis(self, profile: ModelProfile) -> frozenset[Api]:
        return frozenset({Api.CHAT})

    async def capabilities(self, model: str) -> Capabilities:
        capabilities = await super().capabilities(model)
        if await self._describe_routed(model, load=False):
            capabilities = await super().capabilities(model)
        may_echo = Mode.COMPLETION in capabilities.modes and "top_n" in capabilities.params
        params = dict(capabilities.params)
        if self._server_kind is None:  # only a server's own tokenizer can turn a text into ids
            params.pop("bias_text", None)
        return replace(
            capabilities,
            params=params,
            scores=may_echo,
            continues_reasoning=self._server_kind is LlamaServer and capabilities.prefill,
        )

    async def score(self, request: ScoreRequest, on_send: OnSend) -> AsyncGenerator[Event, None]:
        await self._describe_routed(request.model, load=True)
        profile, server = self._profile(request.model), self._server(request.model)
        request, notices = fit_tools(request, profile)
        for notice in (*notices, _CALLS_NOT_SCORED) if request.calls else notices:
            yield notice
        if isinstance(server, LlamaServer):
            events = score_text(server, request, on_send)
        elif isinstance(server, Vllm) and is_in_chat(request, profile) and not has_images(request):
            events = server.score_reply(request, on_send)
        else:
            limits = self.limits[request.model]
            events = Scorer(self.transport, request, profile, on_send, limits).events()
        async with aclosing(events):
            async for event in events:
                yield event

    async def prompt_tokens(self, request: BaseRequest, measured: bool) -> PromptTokens | None:
        if self.listing_has_profiles:
            await self.capabilities(request.model)  # which recognises the server
        await self._describe_routed(request.model, load=True)
        if (server := self._server(request.model)) is None:
            return None
        asked, _ = fit_tools(request.continuing(None), server.profile)
        body = self._body(asked, server.profile)
        with self.transport.plain_errors():
            return await server.prompt_tokens(asked, body, measured)

    async def inspect(self, model: str, on_event: OnEvent) -> Inspector:
        from playground.providers.remote.protocols.llama_server_inspector import (
            LlamaServerInspector,
        )
        from playground.providers.remote.protocols.vllm_inspector import VllmInspector

        await self.capabilities(model)  # which recognises the server
        await self._describe_routed(model, load=True)
        body_of = partial(self._body, profile=self._profile(model))
        match self._server(model):
            case LlamaServer() as llama_server:
                return await self.loaded(LlamaServerInspector(llama_server, body_of))
            case Vllm() as vllm:
                return await self.loaded(VllmInspector(vllm, body_of))
        return await super().inspect(model, on_event)

    async def chunks(
        self, request: Request, profile: ModelProfile, on_send: OnSend
    ) -> AsyncGenerator[Chunk, None]:
        if await self._describe_routed(request.model, load=True):
            yield await self.capabilities(request.model)
            profile = self._profile(request.model)
            if request.tools and not (profile.tools or request.logged):
                raise refusal(*NO_TOOLS)
            yield Progress(Status.WAITING)  # so that loading is not timed
        if server := self._server(request.model):
            request, notices = await server.with_bias_by_id(request)
            for notice in notices:
                yield notice
        body = self._body(request, profile)
        if server:
            chunks = server.chunks(request, body, on_send)
        else:
            chunks = post_and_read(self.transport, PATHS[request.mode], request, body, on_send)
        try:
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield chunk
        except ServerError as error:
            if request.prefill and any(field in error.said for field in _ASK_TO_CONTINUE):
                error.advise(_MAY_NOT_CONTINUE)
            raise

    async def embed(self, model: str, request: EmbeddingRequest, on_event: OnEvent) -> Embedded:
        body = write_embedding_request(model, request)
        with self.transport.plain_errors():
            answer = await post_for_embeddings(self.transport, "/embeddings", body)
            return read_rows(*read_embedding_rows(answer), request.input_type)

    async def fetch_listing(self) -> Listing:
        models: list[Mapping[str, Any]] = []
        for _ in range(MOST_PAGES):
            query = {"after": models[-1]["id"]} if models else {}
            page = await self.transport.get("/models", query)
            models += page if isinstance(page, list) else page["data"] or ()
            if isinstance(page, list) or not (page.get("has_more") and page["data"]):
                break
        shared = await self._recognise(models[0].get("owned_by")) if models else {}
        return {
            str(model["id"]): merge(_listed_profile(model), shared)
            for model in models
            if model.get("type") not in _NOT_TEXT
        }

    @property
    def _is_generic(self) -> bool:
        """Whether neither the config nor the server has said which server it is."""
        return self.built_in == [catalog()["openai-compatible"]]

    def _assumed(self, model: str) -> dict[str, Any]:
        own = profile_for(model, [ProfileConfig(prefill=False), self._config])
        if self._is_generic and not (own.prefill or own.prefill_body):  # the config says neither
            return {"prefill_body": _ASK_TO_CONTINUE}
        return {}

    def _body(self, request: Request, profile: ModelProfile) -> dict[str, Any]:
        build = partial(build_body, limits=self.limits[request.model])
        return body_of(request, Api.CHAT, profile, build)

    def _server(self, model: str) -> KnownServer | None:
        kind = self._server_kind
        return kind(self.transport, model, self._profile(model)) if kind else None

    async def _recognise(self, owner: object) -> dict[str, Any]:
        """Recognise a server by its list's `owned_by`, so that a plain config gets its quirks."""
        for entry in catalog().values():
            if owner and entry.owned_by == owner and self._is_generic:
                self.built_in.append(entry)
        self._server_kind = _KNOWN_SERVERS.get(str(owner))
        if self._server_kind is LlamaServer:
            with suppress(ModelError, LookupError, TypeError):
                props = await self.transport.get(self._props_url)
                self._is_router = props.get("role") == "router"
                return {} if self._is_router else _llama_server_profile(props)
        return {}

    @property
    def _props_url(self) -> str:
        return self.endpoint.root_url + "/props"

    async def _describe_routed(self, model: str, load: bool) -> bool:
        """Ask a router which parameters a model supports, and return whether it answered."""
        listing = self._listing or {}
        if not self._is_router or "defaults" in listing.get(model, ()):
            return False
        query = {"model": model} if load else {"model": model, "autoload": "false"}
        # If the model is unknown or cannot load, its request says so.
        with suppress(ModelError), self.transport.plain_errors():
            props = await self.transport.get(self._props_url, query, is_slow=load)
            listing[model] = merge(listing.get(model, {}), _llama_server_profile(props))
            return True
        return False


def _llama_server_profile(props: Mapping[str, Any]) -> dict[str, Any]:
    settings = props["default_generation_settings"]
    own = settings["params"] | {"repetition_penalty": settings["params"].get("repeat_penalty")}
    defaults = {
        name: round(own[name], 4)
        for name, param in PARAMS.items()
        if param.slider and type(own.get(name)) in (int, float)
        and param.low <= own[name] <= param.high
    }  # fmt: skip
    profile = {"defaults": defaults, **max_tokens_override(settings.get("n_ctx"))}
    template = props.get("chat_template_caps") or {}
    if "supports_tools" in template:  # or it would drop them, and not say so
        profile["tools"] = bool(template["supports_tools"])
    if "vision" in (modalities := props.get("modalities") or {}):
        profile["images"] = bool(modalities["vision"])
    if levels := template.get("reasoning_effort_levels"):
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
