"""Refusing a prompt that does not fit a model's context, or cutting it if the user asked."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from playground.core.errors import ErrorKind, ModelError
from playground.core.request import HOW_TO_TRUNCATE, BaseRequest, ScoreRequest
from playground.core.request_record import PromptCut
from playground.providers.local.decoding.backend import Prompt

Choice = TypeVar("Choice")


def too_long(length: int, context_length: int, what: str = "The prompt has") -> ModelError:
    problem = f"{what} {length:,} tokens, and this model's context holds {context_length:,}"
    if length == context_length:
        problem += ", which leaves none for the reply"
    return ModelError(ErrorKind.CONTEXT_LENGTH, f"{problem}. {HOW_TO_TRUNCATE}")


def fit_prompt(
    request: BaseRequest,
    encode: Callable[[BaseRequest], Prompt],
    context_length: int,
    max_tokens: int,
) -> tuple[Prompt, PromptCut | None]:
    """Return the prompt, and what was cut from it. The system prompt always stays."""
    whole = encode(request)
    if whole.encoder_ids:
        limit = budget = context_length
    else:
        limit = context_length - 1
        budget = context_length - max(1, min(max_tokens, context_length // 4))
    if isinstance(request, ScoreRequest) and request.longest_rival and request.may_be_cut:
        limit = budget  # or only the longer texts would lose the prompt's start, to a window
    if whole.length <= limit:
        return whole, None
    if not request.may_be_cut:
        raise too_long(whole.length, context_length)

    cut = _find_cut(
        request, lambda cut: encode(request.without(cut)).length <= budget, context_length
    )
    prompt = encode(request.without(cut))
    notice = (
        f"The prompt has {whole.length:,} tokens and the context holds {context_length:,}, so its "
        f"oldest {whole.length - prompt.length:,} were left out."
    )
    if any(message.role == "system" for message in request.messages):
        notice += " The system prompt was kept."
    return replace(prompt, notices=(*prompt.notices, notice)), cut


def _find_cut(
    request: BaseRequest, fits: Callable[[PromptCut], bool], context_length: int
) -> PromptCut:
    """Return the least cut that fits. Whole turns go first, and then the start of the last."""
    messages = request.messages
    # Templates want the conversation to open with the user.
    starts = [at for at, message in enumerate(messages) if message.role == "user"]
    if (start := _last_that(lambda at: fits(PromptCut(at)), starts[::-1])) is not None:
        return PromptCut(start)
    last = max((at for at, each in enumerate(messages) if each.role != "system"), default=0)
    if messages[last].role != "user":  # the end of a tool's result means nothing without its call
        problem = f"The last turn does not fit this model's context of {context_length:,} tokens."
        raise ModelError(ErrorKind.CONTEXT_LENGTH, f"{problem} Shorten it.")
    counts = range(len(messages[last].text) - 1, 0, -1)
    if (count := _last_that(lambda count: fits(PromptCut(last, count)), counts)) is None:
        raise ModelError(
            ErrorKind.CONTEXT_LENGTH,
            "The system prompt, tools and prefill leave no room in this model's context of "
            f"{context_length:,} tokens. Shorten them.",
        )
    return PromptCut(last, count)


def _last_that(holds: Callable[[Choice], bool], choices: Sequence[Choice]) -> Choice | None:
    """Return the last of the first choices that hold, trying none far beyond it.

    Each try tokenizes what it keeps, so the work grows with the context and not with the prompt.
    """
    low, high = 0, 1
    while high <= len(choices) and holds(choices[high - 1]):
        low, high = high, 2 * high
    end = bisect_left(
        choices, True, low, min(high - 1, len(choices)), key=lambda choice: not holds(choice)
    )
    return choices[end - 1] if end else None
