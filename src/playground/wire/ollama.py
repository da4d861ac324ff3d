"""Ollama's native protocol: reading and writing requests, and reading the lines of a reply."""

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from playground.core.embedding import EmbeddingRequest
from playground.core.events import EndCause, Finish, FinishReason
from playground.core.messages import ImagePart, Message, PartKind, ToolCallPart, ToolResultPart
from playground.core.request import Mode, Request
from playground.core.text import well_formed
from playground.wire.chat_messages import chat_tool, read_message
from playground.wire.chunks import Chunk, Text, finish_chunks, part_delta, usage_of
from playground.wire.images import inline_image, media_type_of
from playground.wire.json_text import Json, without
from playground.wire.logprobs import read_logprobs
from playground.wire.messages import (
    CallIds,
    cannot_read,
    parsed_arguments,
    reasoning_of,
    refusal,
    with_prefill,
)
from playground.wire.source import MessageSource, extras_of, reading_message, text_at

_FIELDS = ("role", "content", "thinking", "images", "tool_calls", "tool_name", "tool_call_id")

PATHS = {Mode.CHAT: "/api/chat", Mode.COMPLETION: "/api/generate"}

_THOUGHT = {"thinking": True}
"""The provider data of reasoning, which says that the server split it off."""


def as_chat(body: dict[str, Any]) -> dict[str, Any]:
    """Turn a `prompt` into `messages`, since Ollama templates it. A raw prompt stays as it is."""
    if "messages" not in body and (
        names := [k for k in ("suffix", "template", "context") if body.get(k)]
    ):
        raise cannot_read("a field of Ollama's", names)
    if "messages" not in body and body.get("raw"):
        return without(body, "system")  # which Ollama leaves out of a raw prompt
    asked = {"role": "user", "content": body.get("prompt")}
    if body.get("images"):
        asked["images"] = body["images"]
    system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    messages = body.get("messages", [asked])
    rest = without(body, "prompt", "system", "images", "raw")
    return rest | {"messages": [*system, *messages] if isinstance(messages, list) else messages}


def read_messages(items: Sequence[Any]) -> Iterator[MessageSource]:
    ids = CallIds()
    for index, item in enumerate(items):
        with reading_message("messages", index, item):
            role, text = text_at(item, "role").lower(), text_at(item, "content", "")
            if not isinstance(images := item.get("images") or [], list):
                raise ValueError("its `images` is not a list")
            content = [{"type": "text", "text": text}] * bool(text) + [*map(_image, images)]
            chat = item | {"role": role, "content": content, "reasoning": item.get("thinking")}
            extras = extras_of(item, _FIELDS, "a message")
            yield MessageSource(read_message(ids.given(chat)), (item,), index, tuple(extras))


def _image(data: object) -> dict[str, Any]:
    try:
        media_type = media_type_of(base64.b64decode(str(data)[:24], validate=True))
    except ValueError:
        media_type = ""
    if not media_type:
        raise ValueError("an image is not the base64 of a PNG, JPEG, GIF or WebP file")
    return {"type": "image_url", "image_url": f"data:{media_type};base64,{data}"}


def write_request(request: Request) -> Json:
    """Return a request's body without its sampling parameters."""
    body: Json = {"model": request.model, "stream": True}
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
    return body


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
    raise refusal("Ollama cannot fetch an image from an address.", "Give it as a base64 data URL.")


def read_line(line: Mapping[str, Any], calls: list[object], most: int | None) -> Iterator[Chunk]:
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


def write_embedding_request(model: str, request: EmbeddingRequest) -> Json:
    options = {"dimensions": request.dimensions, "truncate": request.truncate}
    return {"model": model, "input": request.only_texts(), **options}


def read_embedding_rows(response: Json) -> tuple[list[Any], object]:
    """Return a response's vectors and its count of tokens."""
    return response["embeddings"], response.get("prompt_eval_count")
