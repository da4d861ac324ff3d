"""One choice of an answer: whole, or as the deltas that a stream has yet to be sent.

Deltas are read from the reply when the client is ready for them, so a slow one needs no buffer.
"""

import secrets
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeAlias

from playground.core.events import EndCause, FinishReason, Status, Token
from playground.core.messages import PartKind, ToolCallPart
from playground.core.reply import Reply
from playground.core.reply_part import ReplyPart
from playground.providers.remote.protocols.anthropic_wire import write_block
from playground.server.logprobs import chat_logprobs, completion_logprobs
from playground.server.requests import Choice
from playground.wire.chat_messages import chat_call
from playground.wire.provider_data import (
    CUSTOM_CALL,
    REASONING_DETAILS,
    REASONING_FIELD,
    REDACTED,
    SIGNATURE,
    THINKING_BLOCKS,
)

Json: TypeAlias = dict[str, Any]
_FIELDS = {
    PartKind.TEXT: "content",
    PartKind.REASONING: "reasoning_content",
    PartKind.REFUSAL: "refusal",
}


class ChatChoice:
    def __init__(self, index: int, choice: Choice, top_logprobs: int | None) -> None:
        assert choice.written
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
                _tool_call(call, call.text or self._no_arguments(call)) for call in calls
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
            yield self._delta({"tool_calls": [{"index": index, **_tool_call(call, "")}]})
        start, self._sent[call] = self._sent.get(call, 0), call.token_count
        for text in filter(None, call.columns(start, call.token_count).texts):
            yield self._delta(_arguments(index, call, text))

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
        """After an echo, clients take the last entry for the one new token, even the end token."""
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


def _tool_call(call: ReplyPart, arguments: str) -> Json:
    call.id = call.id or f"call_{secrets.token_hex(12)}"  # its result has to name it
    return chat_call(
        ToolCallPart(arguments, call.name, call.id, provider_data=call.provider_data), ""
    )


def _arguments(index: int, call: ReplyPart, text: str) -> Json:
    is_custom = CUSTOM_CALL in call.provider_data
    piece = {"custom": {"input": text}} if is_custom else {"function": {"arguments": text}}
    return {"tool_calls": [{"index": index, **piece}]}
