"""The OpenAI chat and completions protocol: request bodies, and reading chunks."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Finish, FinishReason, Reasoning, Refusal, ToolCall
from playground.core.request import Mode, Request
from playground.core.text import well_formed
from playground.providers.remote.adapter import count, messages_of, usage_of
from playground.providers.remote.assemble import Chunk, Text
from playground.providers.remote.learned_limits import STREAM_OPTIONS, LearnedLimits
from playground.providers.remote.logprobs import encode, entry, read_logprobs, read_top
from playground.providers.remote.profile import ModelProfile, merge
from playground.providers.remote.transport import DONE

PATHS = {Mode.CHAT: "/chat/completions", Mode.COMPLETION: "/completions"}

_FINISH_REASONS = {reason.value: reason for reason in FinishReason} | {
    "eos": FinishReason.STOP,
    "eos_token": FinishReason.STOP,
    "stop_sequence": FinishReason.STOP,
    "function_call": FinishReason.TOOL_CALLS,
}


def build_body(request: Request, profile: ModelProfile, limits: LearnedLimits) -> dict[str, Any]:
    body = {"model": request.model, "stream": True, **profile.wire(request.params)}
    if STREAM_OPTIONS not in limits.refusals:
        body[STREAM_OPTIONS] = {"include_usage": True}
    chat = request.mode is Mode.CHAT
    if top_n := request.params.get("top_n"):
        as_count = profile.integer_logprobs or not chat
        body |= {"logprobs": top_n} if as_count else {"logprobs": True, "top_logprobs": top_n}
    if chat:
        body |= {
            "messages": messages_of(request),
            **(profile.prefill_body if request.prefill else {}),
        }
    else:
        body["prompt"] = request.messages[-1].text + request.prefill
    return merge(body, profile.body)


async def read_stream(events: AsyncIterator[Any], request: Request) -> AsyncIterator[Chunk]:
    stops = request.params.get("stop", ())
    async for event in events:
        for chunk in [Finish(None)] if event is DONE else _read_event(event, stops):
            yield chunk


def _read_event(event: Mapping[str, Any], stops: Sequence[str]) -> Iterator[Chunk]:
    for choice in event.get("choices") or ():
        if choice.get("index"):  # a second reply, which n in the config's body would bring
            continue
        yield from _read_choice(choice, stops)
        reason = choice.get("finish_reason")
        if reason == "error":
            raise ModelError(ErrorKind.SERVER, "The server gave up on this reply. Run again.")
        if reason:
            yield Finish(_FINISH_REASONS.get(reason))
    if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
        yield usage_of(usage, "prompt_tokens", "completion_tokens")


def _read_choice(choice: Mapping[str, Any], stops: Sequence[str]) -> Iterator[Chunk]:
    delta, logprobs = choice.get("delta") or {}, choice.get("logprobs")
    aside = list(_read_asides(delta))
    yield from aside
    text = well_formed(delta.get("content") or choice.get("text") or "")
    if type(logprobs) in (int, float) and text:  # Together: a bare number, beside a map
        top = read_top(choice.get("top_logprobs"))
        yield Text(text, [entry(encode(text), logprobs, top, delta.get("token_id"))])
    elif text or not aside:  # otherwise the logprobs are not the answer's
        yield Text(text, read_logprobs(logprobs, text, stops))


def _read_asides(delta: Mapping[str, Any]) -> Iterator[Chunk]:
    if reasoning := delta.get("reasoning_content") or delta.get("reasoning"):
        yield Reasoning(well_formed(reasoning))
    if refusal := delta.get("refusal"):
        yield Refusal(well_formed(refusal))
    for place, call in enumerate(delta.get("tool_calls") or ()):
        index, function = count(call.get("index")), call.get("function") or {}
        name, arguments = (well_formed(function.get(key) or "") for key in ("name", "arguments"))
        yield ToolCall(place if index is None else index, name, arguments)
