"""Cohere's v2 chat, through its SDK. It gives logprobs, but no alternatives."""

from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing
from typing import Any, cast

import cohere

from playground.config.providers import ServerConfig
from playground.core.embedding import Embedded, EmbeddingRequest
from playground.core.events import Billing, OnEvent
from playground.core.messages import Message, PartKind, ReasoningPart
from playground.core.notices import Code, Notice
from playground.core.request import Request
from playground.core.request_record import OnSend
from playground.core.text import well_formed
from playground.providers.remote.adapter import (
    MOST_PAGES,
    Listing,
    RemoteAdapter,
    max_tokens_override,
    post_for_embeddings,
    read_rows,
)
from playground.providers.remote.endpoint import Endpoint
from playground.providers.remote.errors import server_error
from playground.providers.remote.profile import ModelProfile
from playground.providers.remote.transport import DONE
from playground.wire.chat_messages import chat_message, chat_tool
from playground.wire.chunks import Chunk, Text, finish_chunks, part_delta, usage_of
from playground.wire.json_text import merge
from playground.wire.logprobs import Entry, encode, entry, joint_logprob
from playground.wire.messages import with_prefill

_TOOL_PLAN = "tool_plan"
_FAILURES = {"ERROR": 500, "TIMEOUT": 504}


class CohereAdapter(RemoteAdapter):
    embedding_batch = 96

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

    async def chunks(
        self, request: Request, profile: ModelProfile, on_send: OnSend
    ) -> AsyncGenerator[Chunk, None]:
        body = profile.body_fields(request.params) | (
            {"logprobs": True} if request.params.get("top_n") else {}
        )
        if len({bool(tool.strict) for tool in request.tools}) > 1:
            yield Notice(
                Code.SCHEMA_NOT_ENFORCED,
                "strict was left out of the tools: Cohere takes it for all or for none.",
            )
        body = merge(body | _tool_and_schema_fields(request), profile.body)
        sent = (each for each in with_prefill(request) if each.text or each.role != "system")
        messages = [*map(_write_message, sent)]
        with self.transport.watch(on_send) as headers:
            options = {"additional_body_parameters": body, "additional_headers": headers}
            async with (
                self._chat(model=request.model, messages=messages, request_options=options) as raw,
                # The SDK's own reader skips an event that it cannot parse, which would lose text.
                aclosing(self.transport.events(raw._response)) as events,
            ):
                async for event in events:
                    for chunk in self._read_event(event) if event is not DONE else ():
                        yield chunk

    async def embed(self, model: str, request: EmbeddingRequest, on_event: OnEvent) -> Embedded:
        body = {
            "model": model,
            "texts": request.only_texts(),
            "input_type": request.input_type or "search_document",  # the protocol requires one
            "embedding_types": ["float"],
            "output_dimension": request.dimensions,
            "truncate": "END" if request.truncate else "NONE",
        }
        with self.transport.plain_errors():
            answer = await post_for_embeddings(self.transport, "/v2/embed", body)
            billed = (answer.get("meta") or {}).get("billed_units") or {}
            return read_rows(answer["embeddings"]["float"], billed.get("input_tokens"))

    async def fetch_listing(self) -> Listing:
        listing: Listing = {}
        query = {"endpoint": "chat", "page_size": "1000"}
        for _ in range(MOST_PAGES):
            page = await self.transport.get("/v1/models", query)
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
                if thinking := well_formed(content.get("thinking") or ""):
                    entries = _read_logprobs(event.get("logprobs"), thinking)
                    yield Text("", entries, [part_delta(PartKind.REASONING, thinking)])
                else:
                    text = well_formed(content.get("text") or "")
                    yield Text(text, _read_logprobs(event.get("logprobs"), text))
            case "tool-plan-delta" if message.get("tool_plan"):
                plan, data = message["tool_plan"], {_TOOL_PLAN: True}
                # Its own index keeps the plan apart from the thinking before it.
                yield part_delta(PartKind.REASONING, plan, index=1, provider_data=data)
            case "tool-call-start" | "tool-call-delta":
                call, function = message["tool_calls"], message["tool_calls"]["function"]
                yield part_delta(
                    PartKind.TOOL_CALL,
                    function.get("arguments") or "",
                    index=int(event.get("index") or 0),
                    call_id=call.get("id") or "",
                    name=function.get("name") or "",
                )
            case "message-end":
                usage, reason = delta.get("usage") or {}, delta.get("finish_reason")
                yield from _read_usage(usage)
                if delta.get("error") or reason in _FAILURES:
                    said = delta.get("error") or reason
                    raise server_error(
                        self.endpoint, {"message": said, "code": _FAILURES.get(str(reason))}
                    )
                yield from finish_chunks(reason)


def _tool_and_schema_fields(request: Request) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if request.tools:
        fields["tools"] = [chat_tool(tool, with_strict=False) for tool in request.tools]
        if request.tool_choice in ("none", "required"):
            fields["tool_choice"] = request.tool_choice.upper()
        if all(tool.strict for tool in request.tools):
            fields["strict_tools"] = True
    if request.schema:
        fields["response_format"] = {"type": "json_object"}
        if request.schema.schema is not None:
            fields["response_format"]["json_schema"] = request.schema.schema
    return fields


def _read_usage(usage: Mapping[str, Any]) -> Iterator[Chunk]:
    """Yield the tokens that the model saw, and those that are billed, which leave out its own."""
    billed = usage.get("billed_units")
    yield usage_of(usage.get("tokens") or billed, "input_tokens", "output_tokens")
    if billed:
        yield Billing(usage=usage_of(billed, "input_tokens", "output_tokens"))


def _write_message(message: Message) -> dict[str, Any]:
    known = ("role", "content", "tool_calls", "tool_call_id")
    fields = {k: v for k, v in chat_message(message).items() if k in known and v is not None}
    reasoning = message.parts_of(ReasoningPart)
    if plan := "".join(part.text for part in reasoning if _TOOL_PLAN in part.provider_data):
        fields["tool_plan"] = plan
    if thinking := "".join(part.text for part in reasoning if _TOOL_PLAN not in part.provider_data):
        fields["content"] = [{"type": "thinking", "thinking": thinking}]
        if message.text:
            fields["content"].append({"type": "text", "text": message.text})
    return fields


def _read_logprobs(item: Mapping[str, Any] | None, text: str) -> list[Entry]:
    """Return the entry of one text, which can span several tokens."""
    if not item or not (values := item.get("logprobs")):
        return []
    first = next(iter(item.get("token_ids") or ()), None)
    piece = encode(text if item.get("text") is None else item["text"])
    return [entry(piece, joint_logprob(values), (), first, len(values), trust_zero=True)]


def _listed_profile(model: Mapping[str, Any]) -> dict[str, Any]:
    profile = max_tokens_override(model.get("context_length"))
    if features := model.get("features"):
        profile["without"] = [] if "logprobs" in features else ["top_n"]
        profile["efforts"] = ("none", "on") if "reasoning" in features else ()
        profile |= {"tools": "tools" in features, "images": "vision" in features}
        if "tool_choice" not in features:
            profile["tool_choices"] = ("auto",)
        if "json_schema" not in features:
            profile["schemas"] = "json" if "json_mode" in features else "none"
    return profile
