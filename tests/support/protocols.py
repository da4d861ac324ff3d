"""Each wire protocol, as its server would speak it. Every token has the same figures."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.support.server import Answer, sse

LOGPROB, OTHER = -0.5, -1.5
PROMPT_TOKENS, COMPLETION_TOKENS = 7, 2


@dataclass
class Protocol:
    kind: str
    path: str
    token: Callable[[str], bytes]
    end: Callable[[bool], bytes]
    """Given whether the reply hit its limit."""
    error: bytes
    wire: dict
    """The body for the system prompt S, the prompt P, and the contract suite's parameters."""
    start: bytes = b""
    top: int | None = 2
    """How many alternatives it gives. None where it has no logprobs at all."""
    mode: str = "chat"
    content_type: str = "text/event-stream"
    config: dict = field(default_factory=dict)

    def answer(self, *texts, then=()):
        body = [self.start, *map(self.token, texts), *then]
        return Answer(body, headers={"Content-Type": self.content_type})


def _entry(text):
    top = [{"token": text, "logprob": LOGPROB}, {"token": "other", "logprob": OTHER}]
    return {**top[0], "top_logprobs": top}


def _choice(**fields):
    return sse({"choices": [{"index": 0, **fields}]})


def _openai_end(cut):
    usage = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": COMPLETION_TOKENS}
    reason = _choice(finish_reason="length" if cut else "stop")
    return reason + sse({"choices": [], "usage": usage}) + sse("[DONE]")


def typed(kind, **fields):
    return sse({"type": kind, **fields}, kind)


def line(**fields):
    return json.dumps(fields, ensure_ascii=False).encode() + b"\n"


_MESSAGES = [{"role": "system", "content": "S"}, {"role": "user", "content": "P"}]
_COMMON = {"model": "m", "stream": True}
_OPENAI = {**_COMMON, "stream_options": {"include_usage": True}, "temperature": 0.5, "stop": ["X"]}
_OPENAI_ERROR = sse({"error": {"message": "it broke"}})
_IN_OUT = {"input_tokens": PROMPT_TOKENS, "output_tokens": COMPLETION_TOKENS}
_CHAT = {
    "path": "/v1/chat/completions",
    "token": lambda text: _choice(delta={"content": text}, logprobs={"content": [_entry(text)]}),
    "end": _openai_end,
    "error": _OPENAI_ERROR,
}
_CHAT_WIRE = {**_OPENAI, "messages": _MESSAGES, "logprobs": True, "top_logprobs": 2}

PROTOCOLS = {
    "compatible-chat": Protocol(
        "openai-compatible", **_CHAT, wire={**_CHAT_WIRE, "top_k": 3, "max_tokens": 20}
    ),
    "compatible-completions": Protocol(
        "openai-compatible",
        "/v1/completions",
        lambda text: _choice(
            text=text,
            logprobs={
                "tokens": [text],
                "token_logprobs": [LOGPROB],
                "top_logprobs": [{"other": OTHER, text: LOGPROB}],
            },
        ),
        _openai_end,
        _OPENAI_ERROR,
        {**_OPENAI, "prompt": "P", "logprobs": 2, "top_k": 3, "max_tokens": 20},
        mode="completion",
    ),
    "together": Protocol(
        "openai-compatible",
        "/v1/chat/completions",
        lambda text: _choice(
            delta={"content": text}, logprobs=LOGPROB, top_logprobs={text: LOGPROB, "other": OTHER}
        ),
        lambda cut: _openai_end(cut).replace(b'"stop"', b'"eos"'),
        _OPENAI_ERROR,
        {**_OPENAI, "messages": _MESSAGES, "logprobs": 2, "top_k": 3, "max_tokens": 20},
        config={"like": "together"},
    ),
    "openai-chat": Protocol("openai", **_CHAT, wire={**_CHAT_WIRE, "max_completion_tokens": 20}),
    "openai-responses": Protocol(
        "openai",
        "/v1/responses",
        lambda text: typed("response.output_text.delta", delta=text, logprobs=[_entry(text)]),
        lambda cut: typed(
            "response.incomplete" if cut else "response.completed",
            response={
                "usage": _IN_OUT,
                "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            },
        ),
        typed(
            "response.failed", response={"error": {"code": "server_error", "message": "it broke"}}
        ),
        {
            **_COMMON,
            "input": _MESSAGES,
            "store": False,
            "temperature": 0.5,
            "max_output_tokens": 20,
            "include": ["message.output_text.logprobs"],
            "top_logprobs": 2,
        },
        config={"api": "responses"},
    ),
    "anthropic": Protocol(
        "anthropic",
        "/v1/messages",
        lambda text: typed(
            "content_block_delta", index=0, delta={"type": "text_delta", "text": text}
        ),
        lambda cut: (
            typed(
                "message_delta",
                delta={"stop_reason": "max_tokens" if cut else "end_turn"},
                usage={"output_tokens": COMPLETION_TOKENS},
            )
            + typed("message_stop")
        ),
        typed("error", error={"type": "overloaded_error", "message": "it broke"}),
        {
            **_COMMON,
            "system": "S",
            "messages": _MESSAGES[1:],
            "max_tokens": 20,
            "stop_sequences": ["X"],
        },
        start=typed(
            "message_start", message={"usage": {"input_tokens": 3, "cache_read_input_tokens": 4}}
        )
        + typed("ping"),
        top=None,
    ),
    "cohere": Protocol(
        "cohere",
        "/v2/chat",
        lambda text: typed(
            "content-delta",
            delta={"message": {"content": {"text": text}}},
            logprobs={"text": text, "token_ids": [5], "logprobs": [LOGPROB]},
        ),
        lambda cut: typed(
            "message-end",
            delta={
                "finish_reason": "MAX_TOKENS" if cut else "COMPLETE",
                "usage": {"tokens": _IN_OUT},
            },
        ),
        typed("message-end", delta={"finish_reason": "ERROR", "error": "it broke"}),
        {
            **_COMMON,
            "messages": _MESSAGES,
            "temperature": 0.5,
            "k": 3,
            "max_tokens": 20,
            "stop_sequences": ["X"],
            "logprobs": True,
        },
        start=typed("message-start", delta={"message": {"role": "assistant"}}),
        top=0,
    ),
    "tgi": Protocol(
        "tgi",
        "/generate_stream",
        lambda text: sse(
            {
                "token": {"id": 5, "text": text, "logprob": LOGPROB, "special": False},
                "top_tokens": [
                    {"text": text, "logprob": LOGPROB},
                    {"text": "other", "logprob": OTHER},
                ],
            }
        ),
        lambda cut: sse(
            {
                "token": {"id": 2, "text": "</s>", "logprob": -0.1, "special": True},
                "details": {
                    "finish_reason": "length" if cut else "eos_token",
                    "input_length": PROMPT_TOKENS,
                    "generated_tokens": COMPLETION_TOKENS,
                },
            }
        ),
        sse({"error": "it broke", "error_type": "generation"}),
        {
            "inputs": "<s>S|P>",
            "parameters": {
                "temperature": 0.5,
                "do_sample": True,
                "top_k": 3,
                "max_new_tokens": 20,
                "stop": ["X"],
                "top_n_tokens": 2,
                "details": True,
            },
        },
        start=sse("2026-01-01 00:00:00", "ping"),
        config={"template": "<s>{system}|{prompt}>"},
    ),
    "aleph-alpha": Protocol(
        "aleph-alpha",
        "/complete",
        lambda text: typed(
            "stream_chunk",
            completion=text,
            completion_tokens=[text.replace(" ", "Ġ")],
            log_probs=[{"other": OTHER, text.replace(" ", "Ġ"): LOGPROB, "never": None}],
        ),
        lambda cut: (
            typed("stream_summary", finish_reason="maximum_tokens" if cut else "end_of_text")
            + typed(
                "completion_summary",
                num_tokens_prompt_total=PROMPT_TOKENS,
                num_tokens_generated=COMPLETION_TOKENS,
            )
        ),
        sse({"error": "it broke", "code": "INTERNAL"}),
        {
            **_COMMON,
            "prompt": "S\n\nP",
            "temperature": 0.5,
            "top_k": 3,
            "maximum_tokens": 20,
            "stop_sequences": ["X"],
            "log_probs": 2,
            "tokens": True,
            "disable_optimizations": True,
        },
    ),
    "ollama": Protocol(
        "ollama",
        "/api/chat",
        lambda text: line(message={"content": text}, logprobs=[_entry(text)], done=False),
        lambda cut: line(
            message={"content": ""},
            done=True,
            done_reason="length" if cut else "stop",
            prompt_eval_count=PROMPT_TOKENS,
            eval_count=COMPLETION_TOKENS,
        ),
        line(error="it broke"),
        {
            **_COMMON,
            "messages": _MESSAGES,
            "truncate": False,
            "shift": False,
            "options": {"temperature": 0.5, "top_k": 3, "num_predict": 20, "stop": ["X"]},
            "logprobs": True,
            "top_logprobs": 2,
        },
        content_type="application/x-ndjson",
    ),
}
