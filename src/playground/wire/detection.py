"""Telling which protocol a body is written in."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from playground.core.request import Api

CHAT_FIELDS = frozenset({
    "audio", "frequency_penalty", "function_call", "functions", "logit_bias", "logprobs",
    "max_completion_tokens", "modalities", "n", "parallel_tool_calls", "prediction",
    "presence_penalty", "reasoning_effort", "response_format", "seed", "stop", "store",
    "stream_options", "top_logprobs", "user", "verbosity", "web_search_options",
})  # fmt: skip
ANTHROPIC_FIELDS = frozenset({
    "anthropic_version", "anthropic_beta", "container", "context_management", "mcp_servers",
    "output_config", "output_format", "stop_sequences", "system",
})  # fmt: skip
OLLAMA_FIELDS = frozenset({"options", "format", "think", "keep_alive", "raw"})
_OLLAMA_ENDPOINT = re.compile(r"/api/(chat|generate)/?(?:[?#]|$)")
_SHARED_FIELDS = frozenset({"model", "messages", "max_tokens", "temperature", "top_p", "stream"})
_CHAT_BLOCKS = ("image_url", "input_audio", "file", "refusal")
_ANTHROPIC_BLOCK = re.compile(r".*tool_(use|result)|redacted_thinking|document|search_result|image")
_RESPONSES_TYPE = re.compile(r"(in|out)put_(text|image|file)|reasoning|\w+_call(_output)?")
_ENDPOINT = re.compile(r"/(completions|responses|messages)/?(?:[?#]|$)")
_APIS = {"completions": Api.CHAT, "responses": Api.RESPONSES, "messages": Api.ANTHROPIC}


def api_of(body: Mapping[str, Any], url: str = "") -> Api:
    """Return a body's protocol. The URL that it was sent to settles it."""
    if _is_ollama_body(body, url):
        return Api.OLLAMA
    if "messages" not in body:
        return Api.CHAT if isinstance(body.get("prompt"), str | list) else Api.RESPONSES
    if (endpoint := _ENDPOINT.search(url)) and endpoint[1] != "responses":
        return _APIS[endpoint[1]]
    if marks := list(_structural_marks(body)):
        return max((Api.CHAT, Api.ANTHROPIC), key=marks.count)
    chat, anthropic = len(body.keys() & CHAT_FIELDS), len(body.keys() & ANTHROPIC_FIELDS)
    chat += any(message.get("role") == "system" for message in _objects(body["messages"]))
    if chat or anthropic:
        return Api.ANTHROPIC if anthropic > chat else Api.CHAT
    # Gateways take these in chat too, so they count only when nothing else does.
    thinking, metadata = body.get("thinking"), body.get("metadata")
    hinted = (
        str(body.get("model")).startswith("claude")
        or (
            isinstance(thinking, dict)
            and thinking not in ({"type": "enabled"}, {"type": "disabled"})
        )
        or (isinstance(metadata, dict) and metadata.keys() == {"user_id"})
        or any("cache_control" in block for block in _blocks(body["messages"]))
    )
    return Api.ANTHROPIC if hinted and "/" not in str(body.get("model")) else Api.CHAT


def apis_of(body: Mapping[str, Any], api: Api) -> frozenset[Api]:
    """Return the protocols in which a body is valid as it stands, and means the same."""
    temperature = body.get("temperature", 0)
    shared = (
        api is Api.CHAT  # which is also what a body with no mark of either is taken for
        and "messages" in body
        and body.keys() <= _SHARED_FIELDS
        and ("max_tokens" in body or body.keys() <= {"model", "messages", "stream"})
        and isinstance(temperature, int | float)
        and temperature <= 1
        and all(
            message.keys() == {"role", "content"} and message["role"] in ("user", "assistant")
            for message in body["messages"]
        )
        and all(block.keys() == {"type", "text"} for block in _blocks(body["messages"]))
    )
    return frozenset({Api.CHAT, Api.ANTHROPIC} if shared else {api})


def are_responses_items(items: list[Any]) -> bool:
    kinds = (each.get("type") for each in (*_objects(items), *_blocks(items)))
    return any(isinstance(kind, str) and _RESPONSES_TYPE.fullmatch(kind) for kind in kinds)


def are_chat_messages(items: object) -> bool:
    """Return whether a list has tool calls or results in the shape of OpenAI's chat."""
    return any(m.get("role") == "tool" or "tool_calls" in m for m in _objects(items))


def _is_ollama_body(body: Mapping[str, Any], url: str) -> bool:
    messages = list(_objects(body.get("messages")))
    if _ENDPOINT.search(url) or not (messages or isinstance(body.get("prompt"), str)):
        return False
    if any(isinstance(message.get("content"), list) for message in messages):
        return False
    if any(message.get("images") or message.get("tool_name") for message in messages):
        return True
    marks = (
        bool(_OLLAMA_ENDPOINT.search(url)),
        bool(body.keys() & OLLAMA_FIELDS or (not messages and body.keys() & {"system", "images"})),
        # Ollama ignores a parameter that is not among its options.
        not body.keys() & {"temperature", "top_p", "max_tokens", "max_completion_tokens"},
    )
    return sum(marks) >= 2


def _structural_marks(body: Mapping[str, Any]) -> Iterator[Api]:
    """Yield chat or Anthropic for each feature of a body that only that protocol has."""
    for message in _objects(body["messages"]):
        if message.get("role") in ("developer", "tool", "function") or (
            message.keys() & {"tool_calls", "function_call", "name", "reasoning_content"}
        ):
            yield Api.CHAT
    for block in _blocks(body["messages"]):
        if block.get("type") in _CHAT_BLOCKS:
            yield Api.CHAT
        elif _ANTHROPIC_BLOCK.fullmatch(str(block.get("type"))) or (
            block.get("type") == "thinking" and isinstance(block.get("thinking"), str)
        ):
            yield Api.ANTHROPIC
    for tool in _objects(body.get("tools")):
        if "function" in tool:
            yield Api.CHAT
        elif "input_schema" in tool or re.search(r"_\d{8}$", str(tool.get("type"))):
            yield Api.ANTHROPIC


def _objects(items: object) -> Iterator[dict[str, Any]]:
    return (each for each in (items if isinstance(items, list) else ()) if isinstance(each, dict))


def _blocks(messages: object) -> Iterator[dict[str, Any]]:
    return (block for message in _objects(messages) for block in _objects(message.get("content")))
