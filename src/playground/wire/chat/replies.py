"""Reading and writing the replies and stream events of OpenAI's chat and completions."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import msgspec

from playground.core.events import (
    Billing,
    EndCause,
    Finish,
    FinishReason,
    PartDelta,
    Status,
    Token,
    Usage,
)
from playground.core.messages import PartKind, ToolCallPart
from playground.core.notices import Notice, notice_fields
from playground.core.params import Params
from playground.core.reply import Reply
from playground.core.reply_part import ReplyPart
from playground.core.request import Api, Mode
from playground.core.text import SurrogateJoiner
from playground.wire.anthropic import write_block
from playground.wire.chat.calls import CallReader
from playground.wire.chat.requests import read_chat, read_completion
from playground.wire.chat_messages import chat_call
from playground.wire.chunks import (
    Chunk,
    Text,
    finish_chunks,
    is_filtered,
    left_out,
    part_delta,
    usage_of,
)
from playground.wire.json_text import Json, object_at, without
from playground.wire.logprobs import (
    Entry,
    chat_logprobs,
    completion_logprobs,
    encode,
    entry,
    read_logprobs,
    read_top,
)
from playground.wire.messages import (
    CUSTOM_CALL,
    REASONING_DETAILS,
    REASONING_FIELD,
    REDACTED,
    SIGNATURE,
    THINKING_BLOCKS,
)
from playground.wire.served import ApiError, Choice, ServedModel, ServedProtocol, ServedRequest

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")
_NOT_SHOWN = ("annotations", "audio", "images")

_FIELDS = {
    PartKind.TEXT: "content",
    PartKind.REASONING: "reasoning_content",
    PartKind.REFUSAL: "refusal",
}

_DONE = msgspec.Raw(b"[DONE]")
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class StreamReader:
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
        """Split the end token from the last chunk, and read the stop cause of vLLM or SGLang."""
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


class ChoicesWriter:
    """Writes a response from its replies. A stream reads them on demand, so it needs no buffer."""

    def __init__(self, asked: ServedRequest) -> None:
        self._streams_usage = asked.streams_usage
        is_chat = asked.mode is Mode.CHAT
        self._choices: list[ChatChoice | CompletionChoice] = [
            ChatChoice(at, each, asked.top_logprobs, asked.unique)
            if is_chat
            else CompletionChoice(at, each, asked.top_logprobs)
            for at, each in enumerate(asked.choices)
        ]
        self._whole_head = {
            "id": f"{'chatcmpl' if is_chat else 'cmpl'}-{asked.unique}",
            "object": "chat.completion" if is_chat else "text_completion",
            **head({}),
            "model": asked.name,
        }
        self._head = _stream_head(self._whole_head)

    def whole(self, usage: Usage | None, notices: Sequence[Notice]) -> Json:
        choices = [choice.whole() for choice in self._choices]
        response = {**self._whole_head, "choices": choices, "usage": _write_usage(usage)}
        return response | notice_fields(notices) if notices else response

    def events(self) -> list[Json]:
        return [{**self._head, "choices": [d]} for each in self._choices for d in each.deltas()]

    def last_events(self, usage: Usage | None, notices: Sequence[Notice]) -> list[Any]:
        events = self.events()
        if self._streams_usage:
            events.append({**self._head, "choices": [], "usage": _write_usage(usage)})
        if events and notices:
            events[-1] |= notice_fields(notices)
        return [*events, _DONE]


class ChatChoice:
    def __init__(self, index: int, choice: Choice, top_logprobs: int | None, unique: str) -> None:
        assert choice.written
        self._unique = f"{unique}{index}"
        self._index, self._reply, self._top = index, choice.written, top_logprobs
        self._sent: dict[ReplyPart, int] = {}
        self._begun = self._ended = False

    def whole(self) -> Json:
        reply = self._reply
        has_only_calls = not reply.text and (reply.tool_calls or reply.refusal)
        message: Json = {"role": "assistant", "content": None if has_only_calls else reply.text}
        message["refusal"] = reply.refusal or None
        if reply.has_reasoning:
            message[_field_of(self._reasoning_parts()[0])] = reply.reasoning_text
        message |= self._reasoning_state()
        if calls := reply.tool_calls:
            message["tool_calls"] = [
                self._tool_call(call, call.text or self._no_arguments(call)) for call in calls
            ]
        return {
            "index": self._index,
            "message": message,
            "logprobs": chat_logprobs(reply.tokens, self._top),
            "finish_reason": self._finish_reason(),
        }

    def deltas(self) -> Iterator[Json]:
        reply = self._reply
        if not self._begun:
            self._begun = True
            yield self._delta({"role": "assistant", "content": ""})
        for part in reply.parts:
            if part.kind is PartKind.TOOL_CALL:
                yield from self._call_deltas(part)
            elif (start := self._sent.get(part, 0)) < part.token_count:
                self._sent[part] = part.token_count
                yield from self._text_deltas(part, start)
        if reply.status is Status.COMPLETED and not self._ended:
            self._ended = True
            if state := self._reasoning_state():
                yield self._delta(state)
            for index, call in enumerate(reply.tool_calls):
                if not call.text and (nothing := self._no_arguments(call)):
                    yield self._delta(_arguments(index, call, nothing))
            yield self._delta({}) | {"finish_reason": self._finish_reason()}

    def _text_deltas(self, part: ReplyPart, start: int) -> Iterator[Json]:
        columns = part.columns(start, part.token_count)
        if self._top is None or part.kind is not PartKind.TEXT:
            yield from (self._delta({_field_of(part): text}) for text in columns.texts if text)
            return
        for token in columns.tokens():
            yield self._delta({"content": token.text}, chat_logprobs([token], self._top))

    def _call_deltas(self, call: ReplyPart) -> Iterator[Json]:
        index = self._reply.tool_calls.index(call)
        if call not in self._sent:
            is_last = call is self._reply.parts[-1]
            if self._reply.running and (not call.name or (is_last and not call.token_count)):
                return  # more of its name may come
            yield self._delta({"tool_calls": [{"index": index, **self._tool_call(call, "")}]})
        start, self._sent[call] = self._sent.get(call, 0), call.token_count
        for text in filter(None, call.columns(start, call.token_count).texts):
            yield self._delta(_arguments(index, call, text))

    def _tool_call(self, call: ReplyPart, arguments: str) -> Json:
        if not call.id:  # its result has to name it
            call.id = f"call_{self._unique}_{self._reply.tool_calls.index(call)}"
        part = ToolCallPart(arguments, call.name, call.id, provider_data=call.provider_data)
        return chat_call(part, "")

    def _reasoning_parts(self) -> list[ReplyPart]:
        return [part for part in self._reply.parts if part.kind is PartKind.REASONING]

    def _reasoning_state(self) -> Json:
        """Return signed and encrypted reasoning, which must come back with a tool's result."""
        parts = [part.as_message_part() for part in self._reasoning_parts()]
        state = {
            REASONING_DETAILS: [
                s for p in parts for s in p.provider_data.get(REASONING_DETAILS, ())
            ],
            THINKING_BLOCKS: [
                write_block(p) for p in parts if p.provider_data.keys() & {SIGNATURE, REDACTED}
            ],
        }
        return {name: value for name, value in state.items() if value}

    def _no_arguments(self, call: ReplyPart) -> str:
        """Return what stands for a call's arguments if it has none. Clients parse them as JSON."""
        is_cut = self._reply.finish_reason is FinishReason.LENGTH
        return "" if is_cut or CUSTOM_CALL in call.provider_data else "{}"

    def _delta(self, delta: Json, logprobs: Json | None = None) -> Json:
        return {"index": self._index, "delta": delta, "logprobs": logprobs, "finish_reason": None}

    def _finish_reason(self) -> str:
        usual = FinishReason.TOOL_CALLS if self._reply.tool_calls else FinishReason.STOP
        return (self._reply.finish_reason or usual).value


class CompletionChoice:
    def __init__(self, index: int, choice: Choice, top_logprobs: int | None) -> None:
        self._index, self._choice, self._top = index, choice, top_logprobs
        self._sent = self._offset = 0
        self._echoed, self._ended = not choice.echo, False

    def whole(self) -> Json:
        written, echo = self._choice.written, self._echo_tokens()
        tokens = [*echo, *(written.tokens if written else ()), *self._end_tokens()]
        rated = echo or any(token.logprob is not None for token in tokens)
        fields = self._delta(tokens, self._choice.echo + (written.text if written else ""))
        return (
            fields
            | {"finish_reason": self._finish_reason()}
            | ({} if rated else {"logprobs": None})
        )

    def deltas(self) -> Iterator[Json]:
        written, echo, scored = self._choice
        if self._ended or (scored and scored.status is not Status.COMPLETED):
            return
        if not self._echoed:
            self._echoed = True
            yield self._delta(self._echo_tokens(), echo)
        if written:
            start, self._sent = self._sent, len(written.tokens)
            for token in written.tokens.between(start, self._sent):
                delta = self._delta([token], token.text)
                yield delta | {"logprobs": None} if token.logprob is None else delta
        if not written or written.status is Status.COMPLETED:
            self._ended = True
            yield self._delta(self._end_tokens(), "") | {"finish_reason": self._finish_reason()}

    def _echo_tokens(self) -> list[Token]:
        return list(self._choice.scored.tokens) if self._choice.scored else []

    def _end_tokens(self) -> list[Token]:
        """Return an entry for an empty reply: after an echo, clients expect one new token."""
        written = self._choice.written
        if not (self._choice.scored and written) or written.tokens:
            return []
        end = written.end_token if written.end_cause is EndCause.END_TOKEN else None
        return [replace(end, text="", raw=end.text) if end else Token("")]

    def _delta(self, tokens: list[Token], text: str) -> Json:
        logprobs = completion_logprobs(tokens, self._top, self._offset) if tokens else None
        self._offset += len(text)
        return {"index": self._index, "text": text, "logprobs": logprobs, "finish_reason": None}

    def _finish_reason(self) -> str:
        written: Reply | None = self._choice.written
        return (
            (written.finish_reason or FinishReason.STOP) if written else FinishReason.LENGTH
        ).value


def _field_of(part: ReplyPart) -> str:
    """Return a part's field in a message. Reasoning keeps the one in which a server sent it."""
    return str(part.provider_data.get(REASONING_FIELD) or _FIELDS[part.kind])


def _arguments(index: int, call: ReplyPart, text: str) -> Json:
    is_custom = CUSTOM_CALL in call.provider_data
    piece = {"custom": {"input": text}} if is_custom else {"function": {"arguments": text}}
    return {"tool_calls": [{"index": index, **piece}]}


def _write_usage(usage: Usage | None) -> Json | None:
    if usage is None:
        return None
    read, wrote = usage.prompt_tokens or 0, usage.completion_tokens or 0
    fields: Json = {"prompt_tokens": read, "completion_tokens": wrote, "total_tokens": read + wrote}
    if usage.reasoning_tokens:
        fields["completion_tokens_details"] = {"reasoning_tokens": usage.reasoning_tokens}
    if usage.cached_tokens:
        fields["prompt_tokens_details"] = {"cached_tokens": usage.cached_tokens}
    return fields


def write_error(error: ApiError) -> Json:
    usual = "server_error" if error.status >= 500 else "invalid_request_error"
    fields = {"message": error.message, "type": _TYPES.get(error.status, usual)}
    return {"error": fields | {"param": error.param or None, "code": error.code or None}}


def write_model(served: ServedModel, created: int) -> Json:
    return {
        "id": served.name,
        "object": "model",
        "created": created,
        "owned_by": served.model.provider,
        # Anthropic's client asks at the same route, and needs these.
        "type": "model",
        "lifecycle": "active",
        "display_name": served.name,
        "created_at": datetime.fromtimestamp(created, UTC).isoformat(),
    }


def write_models(models: Iterable[ServedModel], created: int) -> Json:
    return {
        "object": "list",
        "data": [write_model(each, created) for each in models],
        "has_more": False,
    }


def encode_events(events: Iterable[Any]) -> bytes:
    return b"".join(b"data: %b\n\n" % msgspec.json.encode(event) for event in events)


def head(fields: Json) -> Json:
    return {"created": int(time.time())}


def _stream_head(response: Json) -> Json:
    kept = without(response, "choices", "usage", "notices", "notice_codes")
    return kept | {"object": "chat.completion.chunk"} if "chat" in kept["object"] else kept


def events_of(response: Json, fields: Json) -> list[Any]:
    """Return the stream that adds up to a whole response."""
    start = _stream_head(response)
    events = [
        start | {"choices": [delta]} for each in response["choices"] for delta in _deltas_of(each)
    ]
    if object_at(fields, "stream_options").get("include_usage"):
        events.append(start | {"choices": [], "usage": response.get("usage")})
    return [*events, _DONE]


def _deltas_of(choice: Json) -> list[Json]:
    if "message" not in choice:
        return [choice]
    message = {key: value for key, value in choice["message"].items() if value}
    if calls := message.get("tool_calls"):
        message["tool_calls"] = [{"index": at, **call} for at, call in enumerate(calls)]
    rest = without(choice, "message")
    return [
        rest | {"delta": {"content": "", **message}, "finish_reason": None},
        rest | {"delta": {}, "logprobs": None},
    ]


def read_response(response: Json) -> Iterator[Chunk]:
    reader, (*events, _) = StreamReader({}, None), events_of(response, {})
    for event in (*events, {"usage": response.get("usage")}):
        yield from reader.read(event)


CHAT = ServedProtocol(
    Api.CHAT,
    read_chat,
    ChoicesWriter,
    write_error,
    lambda error, _: [write_error(error)],
    encode_events,
    events_of,
    read_response,
    head,
)
COMPLETIONS = CHAT._replace(read_request=read_completion)
