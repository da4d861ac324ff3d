"""Fitting a prompt into a model's context."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

from playground.core.errors import ErrorKind, ModelError
from playground.core.messages import Message
from playground.core.request import BaseRequest
from playground.providers.local.decoding.backend import Prompt

# Bounds the search, so that a huge paste is not tokenized twenty times over.
_MOST_CHARACTERS_PER_TOKEN = 16


def too_long(length: int, context_length: int) -> ModelError:
    problem = f"The prompt has {length} tokens, and this model's context holds {context_length}."
    return ModelError(ErrorKind.CONTEXT_LENGTH, f"{problem} Shorten it.")


def fit_prompt(
    request: BaseRequest,
    encode: Callable[[BaseRequest], Prompt],
    context_length: int,
    max_tokens: int,
) -> Prompt:
    """Return the prompt, without its oldest part if it is too long. The system prompt stays."""
    whole = encode(request)
    if whole.encoder_ids:
        limit = budget = context_length
    else:
        limit = context_length - 1
        budget = context_length - max(1, min(max_tokens, context_length // 4))
    if whole.length <= limit:
        return whole
    if not request.may_be_cut:
        raise too_long(whole.length, context_length)

    system = tuple(message for message in request.messages if message.role == "system")
    turns = [message for message in request.messages if message.role != "system"]

    def encoded(*kept: Message) -> Prompt:
        return encode(replace(request, messages=(*system, *kept)))

    def ending(count: int) -> Prompt:
        return encoded(Message.of("user", turns[-1].text[-count:]))

    # Whole turns go first. Templates want the conversation to open with the user.
    for start in range(1, len(turns)):
        if turns[start].role == "user" and (prompt := encoded(*turns[start:])).length <= budget:
            break
    else:
        if turns[-1].role != "user":  # the end of a tool's result means nothing without its call
            raise ModelError(
                ErrorKind.CONTEXT_LENGTH,
                f"The last turn does not fit this model's context of {context_length} tokens. "
                "Shorten it.",
            )
        counts = range(1, min(len(turns[-1].text), budget * _MOST_CHARACTERS_PER_TOKEN) + 1)
        count = bisect_left(counts, True, key=lambda count: ending(count).length > budget)
        if count == 0:
            raise ModelError(
                ErrorKind.CONTEXT_LENGTH,
                f"The system prompt and prefill leave no room in this model's context of "
                f"{context_length} tokens. Shorten them.",
            )
        prompt = ending(count)

    notice = (
        f"The prompt has {whole.length} tokens and the context holds {context_length}, so its "
        f"oldest {whole.length - prompt.length} were left out."
    )
    if system:
        notice += " The system prompt was kept."
    return replace(prompt, notices=(*prompt.notices, notice))
