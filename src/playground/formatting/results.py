"""Replies as JSON. Scripts depend on these fields: add to them, but change none."""

from typing import Any

from playground.core.events import Token
from playground.core.params import plain_params
from playground.core.reply import Reply

VERSION = 1


def token_json(token: Token) -> dict[str, Any]:
    return {
        "text": token.text,
        "logprob": token.logprob,
        "top": [{"text": text, "logprob": logprob} for text, logprob in token.top],
        "rank": token.rank,
        "entropy": token.entropy,
        "id": token.id,
        "span": token.span,
    }


def result_json(reply: Reply) -> dict[str, Any]:
    return outcome_json(reply) | {
        "text": reply.text,
        "reasoning": "".join(reply.reasoning),
        "tokens": [token_json(token) for token in reply.tokens],
    }


def outcome_json(reply: Reply) -> dict[str, Any]:
    """All of a result that does not grow as it streams."""
    error, completion_tokens = reply.error, reply.usage.completion_tokens
    if completion_tokens is None and reply.usage.prompt_tokens is not None:
        completion_tokens = reply.written  # cut short before the final count
    return {
        "model": str(reply.model),
        "params": plain_params(reply.request.params),
        "status": reply.status,
        "finish_reason": reply.finish_reason,
        "error": error and {"kind": error.kind, "message": error.message},
        "refusal": reply.refusal or None,
        "tool_calls": [
            {"name": c.name, "arguments": c.arguments} for c in list(reply.tool_calls.values())
        ],
        "probabilities": reply.probabilities,
        "perplexity": reply.perplexity,
        "bits_per_byte": reply.bits_per_byte,
        "usage": {
            "prompt_tokens": reply.usage.prompt_tokens,
            "completion_tokens": completion_tokens,
        },
        "timing": {"ttft_s": reply.ttft_s, "tokens_per_s": reply.tokens_per_s},
        "notices": list(reply.notices),
    }
