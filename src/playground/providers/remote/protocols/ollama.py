"""Ollama's native API. Its /v1 ignores top-k, min-p and more."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any

from playground.core.embedding import Embedded, EmbeddingRequest
from playground.core.errors import ErrorKind
from playground.core.events import OnEvent
from playground.core.inspection import Inspector
from playground.core.notices import Code, Notice
from playground.core.request import Api, Request
from playground.core.request_record import OnSend
from playground.providers.remote.adapter import (
    Listing,
    RemoteAdapter,
    post_for_embeddings,
    read_rows,
)
from playground.providers.remote.errors import ServerError
from playground.providers.remote.profile import ModelProfile
from playground.providers.remote.tool_fitting import body_of
from playground.wire.chunks import Chunk
from playground.wire.json_text import Json, merge
from playground.wire.ollama import (
    PATHS,
    read_embedding_rows,
    read_line,
    write_embedding_request,
    write_request,
)

_CUTTING = ("truncate", "shift")
_RAISE_THE_CONTEXT = "To keep it all, raise options.num_ctx in this provider's body."
_TRUNCATED = Notice(
    Code.PROMPT_TRUNCATED,
    "The prompt does not fit Ollama's context, so Ollama left out its oldest part. "
    + _RAISE_THE_CONTEXT,
)


class OllamaAdapter(RemoteAdapter):
    hidden_template = True
    embedding_batch = 256  # it states no limit

    def apis(self, profile: ModelProfile) -> frozenset[Api]:
        return frozenset({Api.OLLAMA})

    def explain_too_long(self, error: ServerError, request: Request) -> None:
        error.cause += " The prompt does not fit."
        error.advise(_RAISE_THE_CONTEXT)

    async def chunks(
        self, request: Request, profile: ModelProfile, on_send: OnSend
    ) -> AsyncGenerator[Chunk, None]:
        if any(tool.strict for tool in request.tools):
            yield Notice(
                Code.SCHEMA_NOT_ENFORCED,
                "strict was left out of the tools: Ollama does not enforce their schemas.",
            )
        body = body_of(request, Api.OLLAMA, profile, _build_body)
        path = PATHS[request.mode]
        # Left to itself, Ollama drops a long prompt's oldest turns, and then more of it to make
        # room for a long reply. It says nothing of either.
        for truncation in ({"truncate": False}, {}):
            own = {key: value for key, value in profile.body.items() if key in _CUTTING}
            whole = {key: value for key, value in body.items() if key not in _CUTTING}
            whole |= {"shift": False, **truncation, **own}
            try:
                calls: list[object] = []
                async with (
                    self.transport.post(path, whole, on_send) as response,
                    aclosing(self.transport.lines(response)) as lines,
                ):
                    if not truncation:
                        yield _TRUNCATED
                    async for line in lines:
                        for chunk in read_line(line, calls, request.params.get("max_tokens")):
                            yield chunk
                return
            except ServerError as error:
                too_long = error.status and error.kind is ErrorKind.CONTEXT_LENGTH
                if not (too_long and truncation and request.may_be_cut) or "truncate" in own:
                    raise

    async def inspect(self, model: str, on_event: OnEvent) -> Inspector:
        from playground.providers.remote.protocols.ollama_inspector import OllamaInspector

        capabilities = await self.capabilities(model)
        body_of = partial(_build_body, profile=self._profile(model))
        return await self.loaded(OllamaInspector(self, model, capabilities, body_of))

    async def embed(self, model: str, request: EmbeddingRequest, on_event: OnEvent) -> Embedded:
        body = write_embedding_request(model, request)
        with self.transport.plain_errors():
            answer = await post_for_embeddings(self.transport, "/api/embed", body)
            return read_rows(*read_embedding_rows(answer), request.input_type)

    async def fetch_listing(self) -> Listing:
        models = (await self.transport.get("/api/tags"))["models"]
        # An older server lists no capabilities.
        writers = (m for m in models if "completion" in (m.get("capabilities") or ["completion"]))
        return {str(model["name"]): _listed_profile(model) for model in writers}

    def _listed(self, model: str, listing: Listing) -> dict[str, Any]:
        return listing.get(model) or listing.get(f"{model}:latest") or {}


def _build_body(request: Request, profile: ModelProfile) -> Json:
    return merge(profile.body_fields(request.params) | write_request(request), profile.body)


def _listed_profile(model: Mapping[str, Any]) -> dict[str, Any]:
    if capabilities := model.get("capabilities"):
        return {"tools": "tools" in capabilities, "images": "vision" in capabilities}
    return {}
