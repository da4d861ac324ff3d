"""The OpenAI chat and completions protocol: request bodies, and reading chunks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from playground.core.events import Finish, FinishReason, Reasoning, Usage
from playground.core.request import Mode, Request
from playground.core.text import well_formed
from playground.providers.remote.assemble import Chunk, Text
from playground.providers.remote.logprobs import read_logprobs

PATHS = {Mode.CHAT: "/chat/completions", Mode.COMPLETION: "/completions"}

_FINISH_REASONS = {reason.value: reason for reason in FinishReason} | {
    "eos": FinishReason.STOP,
    "eos_token": FinishReason.STOP,
    "stop_sequence": FinishReason.STOP,
    "function_call": FinishReason.TOOL_CALLS,
}


def build_body(request: Request, renamed: Mapping[str, str]) -> dict[str, Any]:
    body: dict[str, Any] = {
        "model": request.model,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    body |= {renamed.get(name, name): value for name, value in request.params.items()}
    top_n = body.pop("top_n", 0)
    if request.mode is Mode.COMPLETION:
        body["prompt"] = request.messages[-1].text + request.prefill
        return body | ({"logprobs": top_n} if top_n else {})
    body["messages"] = [{"role": m.role, "content": m.text} for m in request.messages]
    if request.prefill:
        body["messages"].append({"role": "assistant", "content": request.prefill})
    return body | ({"logprobs": True, "top_logprobs": top_n} if top_n else {})


def read_chunk(chunk: Mapping[str, Any], stops: Sequence[str]) -> Iterator[Chunk]:
    for choice in (chunk.get("choices") or ())[:1]:
        delta = choice.get("delta") or {}
        reasoning = delta.get("reasoning_content") or delta.get("reasoning")
        text = well_formed(delta.get("content") or choice.get("text") or "")
        if reasoning:
            yield Reasoning(well_formed(reasoning))
        if text or not reasoning:  # otherwise the logprobs are the reasoning's
            yield Text(text, read_logprobs(choice.get("logprobs"), text, stops))
        if reason := choice.get("finish_reason"):
            yield Finish(_FINISH_REASONS.get(reason))
    if usage := chunk.get("usage"):
        yield Usage(_count(usage.get("prompt_tokens")), _count(usage.get("completion_tokens")))


def _count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 2**40 else None
