"""Ollama's native API. Its /v1 ignores top-k, min-p and more."""

import json
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing
from typing import Any

from playground.core.embedding import Embedded, EmbeddingRequest
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import EndCause, Finish, FinishReason, Notice, OnEvent
from playground.core.messages import (
    ImagePart,
    Message,
    PartKind,
    ToolCallPart,
    ToolResultPart,
)
from playground.core.request import HOW_TO_TRUNCATE, Api, Mode, Request
from playground.core.request_record import OnSend
from playground.core.text import well_formed
from playground.providers.remote.adapter import Listing, RemoteAdapter, usage_of
from playground.providers.remote.assemble import (
    Chunk,
    Text,
    finish_chunks,
    part_delta,
)
from playground.providers.remote.embeddings import post_for_embeddings, read_rows
from playground.providers.remote.errors import ServerError
from playground.providers.remote.logprobs import read_logprobs
from playground.providers.remote.profile import ModelProfile, merge
from playground.providers.remote.replay import body_of
from playground.wire.chat_messages import (
    chat_tool,
    inline_image,
    parsed_arguments,
    reasoning_of,
    with_prefill,
)

_THOUGHT = {"thinking": True}
"""The provider data of reasoning, which says that the server split it off."""
_CUTTING = ("truncate", "shift")
_RAISE_THE_CONTEXT = "To keep it all, raise options.num_ctx in this provider's body."
_TRUNCATED = (
    "The prompt does not fit Ollama's context, so Ollama left out its oldest part. "
    + _RAISE_THE_CONTEXT
)


class OllamaAdapter(RemoteAdapter):
    hidden_template = True
    embedding_batch = 256  # it states no limit

    def apis(self, profile: ModelProfile) -> frozenset[Api]:
        return frozenset({Api.OLLAMA})

    def too_long_cure(self, request: Request) -> str:
        return f"The prompt does not fit. {HOW_TO_TRUNCATE} {_RAISE_THE_CONTEXT}"

    async def chunks(
        self, request: Request, profile: ModelProfile, on_send: OnSend
    ) -> AsyncGenerator[Chunk, None]:
        if any(tool.strict for tool in request.tools):
            yield Notice("strict was left out of the tools: Ollama does not enforce their schemas.")
        body = body_of(request, Api.OLLAMA, profile, _build_body)
        path = "/api/chat" if request.mode is Mode.CHAT else "/api/generate"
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
                        yield Notice(_TRUNCATED)
                    async for line in lines:
                        for chunk in _read_line(line, calls, request.params.get("max_tokens")):
                            yield chunk
                return
            except ServerError as error:
                too_long = error.status and error.kind is ErrorKind.CONTEXT_LENGTH
                if not (too_long and truncation and request.may_be_cut) or "truncate" in own:
                    raise

    async def embed(self, model: str, request: EmbeddingRequest, on_event: OnEvent) -> Embedded:
        body = {
            "model": model,
            "input": request.only_texts(),
            "dimensions": request.dimensions,
            "truncate": request.truncate,
        }
        with self.transport.plain_errors():
            answer = await post_for_embeddings(self.transport, "/api/embed", body)
            tokens = answer.get("prompt_eval_count")
            return read_rows(answer["embeddings"], tokens, request.input_type)

    async def fetch_listing(self) -> Listing:
        models = (await self.transport.get("/api/tags"))["models"]
        # An older server lists no capabilities.
        writers = (m for m in models if "completion" in (m.get("capabilities") or ["completion"]))
        return {str(model["name"]): _listed_profile(model) for model in writers}

    def _listed(self, model: str, listing: Listing) -> dict[str, Any]:
        return listing.get(model) or listing.get(f"{model}:latest") or {}


def _build_body(request: Request, profile: ModelProfile) -> dict[str, Any]:
    body = profile.body_fields(request.params) | {"model": request.model, "stream": True}
    if top_n := request.params.get("top_n"):
        body |= {"logprobs": True, "top_logprobs": top_n}
    if request.mode is Mode.CHAT:
        body["messages"] = _write_messages(with_prefill(request))
    else:
        body |= {"prompt": request.messages[-1].text + request.prefill, "raw": True}
    if request.tools:
        body["tools"] = [chat_tool(tool, with_strict=False) for tool in request.tools]
    if request.schema:
        body["format"] = "json" if request.schema.schema is None else request.schema.schema
    return merge(body, profile.body)


def _listed_profile(model: Mapping[str, Any]) -> dict[str, Any]:
    if capabilities := model.get("capabilities"):
        return {"tools": "tools" in capabilities, "images": "vision" in capabilities}
    return {}


def _write_messages(messages: Sequence[Message]) -> list[dict[str, Any]]:
    written, names = [], {}
    for message in messages:
        fields: dict[str, Any] = {"role": message.role, "content": message.text}
        if thinking := reasoning_of(message):
            fields["thinking"] = thinking
        if images := message.parts_of(ImagePart):
            fields["images"] = [_base64_of(image) for image in images]
        for call in message.parts_of(ToolCallPart):
            names[call.id] = call.name
            function = {"name": call.name, "arguments": parsed_arguments(call)}
            fields.setdefault("tool_calls", []).append({"id": call.id, "function": function})
        for result in message.parts_of(ToolResultPart):
            fields |= {"tool_call_id": result.call_id, "tool_name": names.get(result.call_id, "")}
        written.append(fields)
    return written


def _base64_of(image: ImagePart) -> str:
    if inline := inline_image(image):
        return inline[1]
    problem = "Ollama cannot fetch an image from an address. Give it as a base64 data URL."
    raise ModelError(ErrorKind.INVALID_REQUEST, problem)


def _read_line(line: Mapping[str, Any], calls: list[object], most: int | None) -> Iterator[Chunk]:
    """Yield a line's chunks. `calls` gathers the stream's tool calls, which come whole."""
    message = line.get("message") or {"content": line.get("response"), **line}
    text, thinking = well_formed(message.get("content") or ""), message.get("thinking")
    parts = [part_delta(PartKind.REASONING, thinking, provider_data=_THOUGHT)] if thinking else []
    entries = read_logprobs(line.get("logprobs"), text, joins=True)
    if text or entries or parts:
        yield Text(text, entries, parts)
    for call in message.get("tool_calls") or ():
        delta = part_delta(
            PartKind.TOOL_CALL,
            json.dumps(call["function"].get("arguments") or {}, ensure_ascii=False),
            index=len(calls),
            call_id=call.get("id") or "",
            name=call["function"]["name"],
        )
        yield Text("", (), [delta], whole_calls=True)
        calls.append(call)
    if line.get("done"):
        yield (usage := usage_of(line, "prompt_eval_count", "eval_count"))
        reason = line.get("done_reason") or ""
        if calls and reason in ("", "stop"):
            yield Finish(FinishReason.TOOL_CALLS)
        elif reason == "length" and (most is None or (usage.completion_tokens or most) < most):
            yield Finish(FinishReason.LENGTH, EndCause.CONTEXT)  # it has no other limit of its own
        else:
            yield from finish_chunks(reason)
