"""The OpenAI chat and completions protocol: request bodies, and reading chunks."""

import math
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing
from typing import Any

from playground.core.events import Billing, EndCause, Finish, FinishReason, PartDelta, Token, Usage
from playground.core.messages import PartKind
from playground.core.params import Params
from playground.core.request import BaseRequest, Mode, Request
from playground.core.request_record import OnSend
from playground.core.text import SurrogateJoiner
from playground.core.tools import named_tool
from playground.providers.remote.adapter import usage_of
from playground.providers.remote.assemble import (
    Chunk,
    Text,
    finish_chunks,
    is_filtered,
    left_out,
    part_delta,
)
from playground.providers.remote.learned_limits import STREAM_OPTIONS, LearnedLimits
from playground.providers.remote.logprobs import Entry, encode, entry, read_logprobs, read_top
from playground.providers.remote.profile import ModelProfile, merge
from playground.providers.remote.protocols.openai_calls import CallReader
from playground.providers.remote.transport import DONE, Transport
from playground.wire.chat_messages import chat_messages, chat_tool, response_format
from playground.wire.provider_data import REASONING_DETAILS, REASONING_FIELD

PATHS = {Mode.CHAT: "/chat/completions", Mode.COMPLETION: "/completions"}

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")
_NOT_SHOWN = ("annotations", "audio", "images")


def build_body(request: Request, profile: ModelProfile, limits: LearnedLimits) -> dict[str, Any]:
    body = {"model": request.model, "stream": True, **profile.body_fields(request.params)}
    if STREAM_OPTIONS not in limits.refusals:
        body[STREAM_OPTIONS] = {"include_usage": True}
    chat = request.mode is Mode.CHAT
    if top_n := request.params.get("top_n"):
        as_count = profile.integer_logprobs or not chat
        body |= {"logprobs": top_n} if as_count else {"logprobs": True, "top_logprobs": top_n}
    if chat:
        body |= {
            "messages": chat_messages(request),
            **tool_fields(request),
            **(profile.prefill_body if request.prefill else {}),
        }
    else:
        body["prompt"] = request.messages[-1].text + request.prefill
    if request.schema:
        body["response_format"] = response_format(request.schema)
    return merge(body, profile.body)


def tool_fields(request: BaseRequest) -> dict[str, Any]:
    if not request.tools:
        return {}
    fields: dict[str, Any] = {"tools": [chat_tool(tool) for tool in request.tools]}
    if name := named_tool(request.tool_choice):
        fields["tool_choice"] = {"type": "function", "function": {"name": name}}
    elif request.tool_choice:
        fields["tool_choice"] = request.tool_choice
    return fields


async def post_and_read(
    transport: Transport,
    path: str,
    request: Request,
    body: Mapping[str, Any],
    on_send: OnSend,
    context_length: int | None = None,
) -> AsyncGenerator[Chunk, None]:
    async with (
        transport.post(path, body, on_send) as response,
        aclosing(read_stream(transport.events(response), request, context_length)) as chunks,
    ):
        async for chunk in chunks:
            yield chunk


async def read_stream(
    events: AsyncGenerator[Any, None], request: Request, context_length: int | None = None
) -> AsyncGenerator[Chunk, None]:
    reader = _Reader(request.params, context_length)
    async with aclosing(events):
        async for event in events:
            for chunk in [Finish(None)] if event is DONE else reader.read(event):
                yield chunk


class _Reader:
    """Reads the events of one stream."""

    def __init__(self, params: Params, context_length: int | None) -> None:
        self._stops = params.get("stop", ())
        self._max_tokens = params.get("max_tokens", math.inf)
        self._context_length = context_length
        self._cut_off = False
        self._steps: list[dict[str, Any]] = []
        """OpenRouter's reasoning details so far, which go back with a call's result."""
        self._joiner = SurrogateJoiner()
        self._calls = CallReader(self._joiner)
        self._entries: Sequence[Entry] = ()
        self._has_deltas = False

    def read(self, event: Mapping[str, Any]) -> Iterator[Chunk]:
        usage = event.get("usage") or (event.get("x_groq") or {}).get("usage")
        reason, cause, end = None, None, None
        for choice in event.get("choices") or ():
            if not choice.get("index"):  # any other is a second reply, from n in the config's body
                usage, reason = usage or choice.get("usage"), choice.get("finish_reason")
                if is_filtered(native := choice.get("native_finish_reason")):  # OpenRouter's
                    reason = native
                chunk = self._read_choice(choice)
                if reason in ("stop", "tool_calls"):
                    chunk, cause, end = self._read_stop(choice, chunk)
                if chunk.text or chunk.entries or chunk.parts:
                    yield chunk
                yield from map(left_out, filter((choice.get("delta") or {}).get, _NOT_SHOWN))
        counts = usage_of(usage, "prompt_tokens", "completion_tokens") if usage else None
        if usage and counts:
            yield counts
            if type(cost := usage.get("cost")) in (int, float) and 0 <= cost < math.inf:
                yield Billing(float(cost))
        if reason and reason != "null":  # as some gateways spell "not yet"
            yield from self._calls.finish()
            if self._steps:
                data = {REASONING_DETAILS: self._steps}
                yield part_delta(PartKind.REASONING, "", provider_data=data)
            if self._joiner.held:
                yield left_out("half of a character at its end")
            self._cut_off = reason == "length"
            yield from finish_chunks(reason, cause, end)
        if self._cut_off and counts and self._filled_the_context(counts):
            yield Finish(FinishReason.LENGTH, EndCause.CONTEXT)

    def _filled_the_context(self, usage: Usage) -> bool:
        read, written = usage.prompt_tokens or 0, usage.completion_tokens or 0
        return written < self._max_tokens and read + written >= (self._context_length or math.inf)

    def _read_stop(
        self, choice: Mapping[str, Any], chunk: Text
    ) -> tuple[Text, EndCause | None, Token | None]:
        """Return the last chunk without its end token, and what vLLM or SGLang say stopped it."""
        stop = choice.get("stop_reason", choice.get("matched_stop") or "")
        if isinstance(stop, str) and stop in self._stops:
            return chunk, EndCause.STOP_SEQUENCE, Token(stop)
        if stop is not None and type(stop) is not int:
            return chunk, None, None
        if not chunk.entries:
            return chunk, EndCause.END_TOKEN, None
        *before, (piece, end) = chunk.entries
        texts = (*(part.token.text for part in chunk.parts if part.token), chunk.text)
        if piece and "".join(texts).encode().endswith(piece):  # the end token has no entry
            return chunk, EndCause.END_TOKEN, None
        return chunk._replace(entries=before), EndCause.END_TOKEN, end if piece else None

    def _read_choice(self, choice: Mapping[str, Any]) -> Text:
        delta, logprobs = choice.get("delta") or {}, choice.get("logprobs")
        # Some servers send the whole message in place of deltas, and some repeat it after them.
        self._has_deltas = self._has_deltas or bool(delta.keys() - {"role"})
        if not self._has_deltas:
            delta = choice.get("message") or delta
        content = delta.get("content") or choice.get("text") or ""
        text = self._joiner.join(PartKind.TEXT, _text_in(content, "text"))
        entries = self._without_repeats(read_logprobs(logprobs, text, self._stops), text)
        if type(logprobs) in (int, float) and text:  # Together: a bare number, beside a map
            top = read_top(choice.get("top_logprobs"))
            entries = [entry(encode(text), logprobs, top, delta.get("token_id"))]
        return Text(text, entries, [*self._other_parts(delta, content)])

    def _other_parts(self, delta: Mapping[str, Any], content: Any) -> Iterator[PartDelta]:
        if len(delta) <= 1 and "content" in delta and isinstance(content, str):
            return
        steps = delta.get(REASONING_DETAILS) or ()
        for step in steps:
            self._keep_step(step)
        if field := next((name for name in _REASONING_FIELDS if delta.get(name)), ""):
            data = {REASONING_FIELD: field}
            thinking = self._joiner.join(PartKind.REASONING, delta[field])
            yield part_delta(PartKind.REASONING, thinking, provider_data=data)
        elif thinking := _unnamed_reasoning(content, steps):
            yield part_delta(PartKind.REASONING, thinking)
        if refusal := delta.get("refusal"):
            yield part_delta(PartKind.REFUSAL, refusal)
        legacy = [{"function": delta["function_call"]}] if delta.get("function_call") else ()
        yield from map(self._calls.read, delta.get("tool_calls") or legacy)

    def _keep_step(self, step: Mapping[str, Any]) -> None:
        """Keep a piece of reasoning details. A signature is of the joined pieces before it."""
        last = self._steps[-1] if self._steps else {}
        same = all(last.get(key) == step.get(key) for key in ("type", "index"))
        if not (last and same) or "data" in step or last.get("signature"):
            self._steps.append(dict(step))
            return
        joined = {k: (last.get(k) or "") + step[k] for k in ("text", "summary") if step.get(k)}
        last |= {key: value for key, value in step.items() if value} | joined

    def _without_repeats(self, entries: Sequence[Entry], text: str) -> Sequence[Entry]:
        """Return only the new entries, if a server sends all so far with each chunk."""
        earlier, self._entries = self._entries, entries or self._entries
        if len(entries) > len(earlier) > 0 and entries[: len(earlier)] == earlier:
            new = entries[len(earlier) :]
            if b"".join(each.piece for each in new) == text.encode():
                return new
        return entries


def _unnamed_reasoning(content: Any, steps: Sequence[Mapping[str, Any]]) -> str:
    """Return the reasoning that a chunk has among its content's parts, or else in its details."""
    typed = "" if isinstance(content, str) else _text_in(content, "thinking")
    return typed or "".join(each.get("text") or each.get("summary") or "" for each in steps)


def _text_in(content: Any, kind: str) -> str:
    """Return the text of one kind in `content`, which may be a list of typed parts."""
    if isinstance(content, str):
        return content
    parts = [content] if isinstance(content, Mapping) else content
    own = (part.get(kind) or "" for part in parts if part.get("type", "text") == kind)
    return "".join(_text_in(each, "text") for each in own)
