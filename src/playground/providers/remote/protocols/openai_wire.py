"""The OpenAI chat and completions protocol: request bodies, and reading chunks."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any

from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Finish, FinishReason, PartDelta
from playground.core.messages import PartKind
from playground.core.params import Params
from playground.core.request import Mode, Request
from playground.core.text import well_formed
from playground.providers.chat_messages import (
    EXTRA_CONTENT,
    REASONING_FIELD,
    chat_messages,
)
from playground.providers.remote.adapter import count, usage_of
from playground.providers.remote.assemble import Chunk, Text, part_deltas
from playground.providers.remote.learned_limits import STREAM_OPTIONS, LearnedLimits
from playground.providers.remote.logprobs import Entry, encode, entry, read_logprobs, read_top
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
            "messages": chat_messages(request),
            **(profile.prefill_body if request.prefill else {}),
        }
    else:
        body["prompt"] = request.messages[-1].text + request.prefill
    return merge(body, profile.body)


async def read_stream(events: AsyncIterator[Any], request: Request) -> AsyncIterator[Chunk]:
    async for event in events:
        for chunk in [Finish(None)] if event is DONE else _read_event(event, request.params):
            yield chunk


def _read_event(event: Mapping[str, Any], params: Params) -> Iterator[Chunk]:
    for choice in event.get("choices") or ():
        if choice.get("index"):  # a second reply, which n in the config's body would bring
            continue
        yield from _read_choice(choice, params)
        reason = choice.get("finish_reason")
        if reason == "error":
            raise ModelError(ErrorKind.SERVER, "The server gave up on this reply. Run again.")
        if reason:
            yield Finish(_FINISH_REASONS.get(reason))
    if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
        yield usage_of(usage, "prompt_tokens", "completion_tokens")


def _read_choice(choice: Mapping[str, Any], params: Params) -> Iterator[Chunk]:
    delta, logprobs = choice.get("delta") or {}, choice.get("logprobs")
    text = well_formed(delta.get("content") or choice.get("text") or "")
    entries = read_logprobs(logprobs, text, params.get("stop", ()))
    if type(logprobs) in (int, float) and text:  # Together: a bare number, beside a map
        top = read_top(choice.get("top_logprobs"))
        entries = [entry(encode(text), logprobs, top, delta.get("token_id"))]
    # The logprobs of a chunk that has no text of the answer's are those of its other parts.
    others = list(_read_other_parts(delta, () if text else entries, params.get("top_n", 0)))
    yield from others
    if text or not others:
        yield Text(text, entries)


def _read_other_parts(
    delta: Mapping[str, Any], entries: Sequence[Entry], top_n: int
) -> Iterator[PartDelta]:
    if field := next((name for name in ("reasoning_content", "reasoning") if delta.get(name)), ""):
        data = {REASONING_FIELD: field}
        yield from part_deltas(PartKind.REASONING, delta[field], entries, top_n, provider_data=data)
    if refusal := delta.get("refusal"):
        yield from part_deltas(PartKind.REFUSAL, refusal, entries, top_n)
    for place, call in enumerate(delta.get("tool_calls") or ()):
        index, function = count(call.get("index")), call.get("function") or {}
        yield from part_deltas(
            PartKind.TOOL_CALL,
            function.get("arguments") or "",
            entries,
            top_n,
            index=place if index is None else index,
            call_id=str(call.get("id") or ""),
            name=function.get("name") or "",
            provider_data={EXTRA_CONTENT: call[EXTRA_CONTENT]} if EXTRA_CONTENT in call else None,
        )
