"""Sends one request many times, and counts the distinct answers."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from playground.client.abilities import is_greedy
from playground.client.model_client import ModelClient
from playground.core.errors import ErrorKind, ModelError, UsageError
from playground.core.events import EndCause, FinishReason
from playground.core.limits import MOST_SAMPLES
from playground.core.notices import Code, Notice
from playground.core.params import nth_params
from playground.core.reply import Reply
from playground.core.samples import Answer, Samples, answer_text

_AT_ONCE = 8
_PERMANENT_ERRORS = (
    ErrorKind.AUTH, ErrorKind.PERMISSION, ErrorKind.INVALID_REQUEST, ErrorKind.CONNECTION,
    ErrorKind.CONTEXT_LENGTH,
)  # fmt: skip
_GREEDY = Notice(
    Code.SAMPLES_IDENTICAL,
    "It decodes greedily, so its samples will not differ. Raise the temperature.",
)
_UNSENT = "The other {:,} were not sent, since they would most likely fail in the same way."
_CUT_OFF = Notice(
    Code.REPLY_INCOMPLETE,
    "Some replies were cut off by max tokens, and are counted as far as they got.",
)


def check_samples(count: int) -> int:
    if isinstance(count, bool) or not isinstance(count, int) or not 1 <= count <= MOST_SAMPLES:
        raise UsageError(f"The number of samples is a whole number from 1 to {MOST_SAMPLES:,}.")
    return count


def _why_unfinished(reply: Reply) -> str:
    """Return why a reply was cut short unexpectedly and so does not count as an answer, or ""."""
    if reply.finish_reason is FinishReason.CONTENT_FILTER and not reply.refusal:
        return "A content filter ended the reply."
    if reply.finish_reason is not FinishReason.LENGTH:
        return ""
    if reply.end_cause is EndCause.CONTEXT:
        return "The context was full before the reply ended. Shorten the prompt."
    if "max_tokens" not in reply.request.params or reply.end_cause is not EndCause.MAX_TOKENS:
        return "The reply was cut off at a limit that you did not set. Set max tokens."
    if not answer_text(reply).strip() and (reply.has_reasoning or reply.usage.reasoning_tokens):
        return "The reply was cut off while it was still reasoning. Raise max tokens."
    return ""


async def draw_samples(
    client: ModelClient,
    first: Reply,
    count: int,
    samples: Samples,
    on_change: Callable[[], object] = lambda: None,
) -> None:
    """Fill in `samples` by repeating `first`'s request. If `first` has ended, it counts too."""
    request, numbers = first.request, iter(range(0 if first.running else 1, count))
    found: dict[str, Answer] = {}
    with suppress(ModelError):  # its first request fails likewise, and says why
        if is_greedy(request.params, await client.capabilities(first.model)):
            samples.notices.append(_GREEDY)

    def note(reply: Reply) -> None:
        if reply.error:
            samples.failed, samples.error = samples.failed + 1, reply.error.message
            is_hopeless = reply.error.kind in _PERMANENT_ERRORS and not samples.answers
            if is_hopeless and (unsent := sum(1 for _ in numbers)):
                samples.notices.append(Notice(Code.NOT_RUN, _UNSENT.format(unsent)))
        elif reason := _why_unfinished(reply):
            samples.failed, samples.error = samples.failed + 1, reason
        elif answer := found.get(text := answer_text(reply).strip()):
            answer.count += 1
        else:
            samples.answers.append(found.setdefault(text, Answer(reply)))
        is_cut = reply.finish_reason is FinishReason.LENGTH and not _why_unfinished(reply)
        if is_cut and _CUT_OFF not in samples.notices:
            samples.notices.append(_CUT_OFF)
        on_change()

    async def send() -> None:
        while (number := next(numbers, None)) is not None:
            params = nth_params(request.params, number)
            reply = Reply(first.model, replace(request, params=params, repeatable=True))
            reply.label = first.label
            note(await client.start(reply).wait())

    if not first.running:
        note(first)
    async with asyncio.TaskGroup() as group:
        for _ in range(_AT_ONCE):
            group.create_task(send())
