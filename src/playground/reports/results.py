"""Replies as JSON. Scripts depend on these fields: add to them, but change none."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

from playground.core.events import Token, Usage
from playground.core.messages import PartKind
from playground.core.notices import notice_fields
from playground.core.params import plain_params
from playground.core.reply import Reply
from playground.core.reply_part import ReplyPart
from playground.core.samples import Samples
from playground.core.token_place import ANSWER
from playground.reports.fields import reply_fields

VERSION = 1


def token_json(token: Token) -> dict[str, Any]:
    top: list[dict[str, Any]] = [{"text": text, "logprob": logprob} for text, logprob in token.top]
    for row in token.ruled_out:
        top[row]["ruled_out"] = True
    return {
        "text": token.text,
        "logprob": token.logprob,
        "top": top,
        "rank": token.rank,
        "entropy": token.entropy,
        "id": token.id,
        "span": token.span,
        **({} if token.raw is None else {"raw": token.raw}),
        **({"forced": True} if token.forced else {}),
    }


def result_json(reply: Reply, samples: Samples | None = None) -> dict[str, Any]:
    """Return one result of `run --format json`, made only of JSON's own types."""
    fields = outcome_json(reply)
    if samples:
        from playground.reports.answer_counts import samples_json

        fields |= samples_json(samples)
    return fields | {
        "text": reply.text,
        "reasoning": reply.reasoning_text,
        "tokens": [token_json(token) for token in reply.tokens],
        "parts": [part_json(part) for part in reply.parts],
    }


def part_json(part: ReplyPart, encode: Callable[[Token], Any] = token_json) -> dict[str, Any]:
    tokens = list(part.tokens())  # once, since the part may still be growing
    fields: dict[str, Any] = {"kind": part.kind.value}
    if part.kind is PartKind.TOOL_CALL:
        fields |= {"id": part.id or None, "name": part.name}
        fields["problems"] = None if part.problems is None else list(part.problems)
    fields |= {"text": "".join(token.text for token in tokens), "tokens": [*map(encode, tokens)]}
    if part.provider_data:
        fields["provider_data"] = deepcopy(part.provider_data)
    return fields


def end_json(reply: Reply) -> dict[str, Any]:
    token = token_json(reply.end_token or Token("")) | ({} if reply.end_token else {"text": None})
    return {"cause": reply.end_cause and reply.end_cause.value, **token}


def fields_json(reply: Reply) -> list[dict[str, Any]]:
    return [
        {
            "path": field.path,
            "value": field.value,
            "logprob": field.logprob,
            **({} if section == ANSWER else {"call": section - 1}),
        }
        for section, field in reply_fields(reply)
    ]


def final_usage(reply: Reply) -> Usage:
    """Return the provider's counts, with our own if the reply was cut short before its last."""
    usage = reply.usage
    if usage.completion_tokens is None and usage.prompt_tokens is not None:
        return replace(usage, completion_tokens=reply.written)
    return usage


def outcome_json(reply: Reply) -> dict[str, Any]:
    """Return a result's fields other than its text and its tokens."""
    error, usage = reply.error, final_usage(reply)
    return {
        "model": str(reply.model),
        "label": reply.label or None,
        "system": reply.request.system or None,
        "prefill": reply.request.prefill or None,
        "params": plain_params(reply.request.params),
        "status": reply.status.value,
        "finish_reason": reply.finish_reason and reply.finish_reason.value,
        "end": end_json(reply),
        "error": error and {"kind": error.kind.value, "message": error.message},
        "refusal": reply.refusal or None,
        "tool_calls": [{"name": call.name, "arguments": call.text} for call in reply.tool_calls],
        "fields": fields_json(reply),
        "probabilities": reply.probabilities.value,
        "perplexity": reply.perplexity,
        "bits_per_byte": reply.bits_per_byte,
        "usage": {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            **({"guessed_tokens": usage.guessed_tokens} if usage.guessed_tokens else {}),
        },
        "timing": {"ttft_s": reply.ttft_s, "tokens_per_s": reply.tokens_per_s},
        **notice_fields(reply.notices),
    }
