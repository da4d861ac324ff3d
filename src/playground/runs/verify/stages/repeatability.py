"""Whether a greedy reply depends on what else the model has read, or is reading."""

import asyncio
import secrets
from collections.abc import Sequence

from playground.core.events import Token
from playground.core.params import Params
from playground.core.reply import Reply
from playground.core.text import shared_length
from playground.runs.verify import probes
from playground.runs.verify.cures import Fault, cure
from playground.runs.verify.evidence import passage, quote
from playground.runs.verify.record import Stage
from playground.runs.verify.stages.sampler import GREEDY
from playground.runs.verify.subject import CannotCheckError, Pair, completion

_PARAMS: Params = {**GREEDY, "top_n": 20, "max_tokens": 12}
_BATCH, _TRIES = 3, 2
_ROUNDING = 2.0
"""The most by which rounding moves the gap between two tokens' logprobs."""


async def check(pair: Pair) -> None:
    if pair.has_found(Stage.NUMBERS) and not pair.model.runtime.is_local:
        raise CannotCheckError(
            "A fault in the numbers can magnify rounding, and would be found twice."
        )
    prompt, ask = _new_start() + probes.RECALL, pair.model.complete
    alone = await ask(prompt, _PARAMS)
    if not any(token.top for token in alone.tokens):
        raise CannotCheckError("It gave no logprobs, which would tell a fault from rounding.")
    again = await ask(prompt, _PARAMS)
    others = (ask(f"{at}. {probes.OPEN_START}", _PARAMS) for at in range(_BATCH))
    together, *_ = await asyncio.gather(ask(prompt, _PARAMS), *others)
    pair.on_progress(1 / 2)
    replies = {"when it is cached": again, "in a batch": together}
    changed = {when: reply for when, reply in replies.items() if reply.text != alone.text}
    for when, reply in changed.items():
        if _swing([*alone.tokens], [*reply.tokens]) > _ROUNDING:
            return _report(pair, prompt, when, alone, reply)
    if edited := await _reply_after_an_edit(pair, alone):
        return _report(pair, prompt, "after a similar request", alone, edited)
    pair.result.summary = "A greedy reply held with the cache, in a batch, and after an edit."
    if changed:
        pair.result.summary = "A greedy reply changed by no more than rounding explains."
        pair.note(
            f"A greedy reply changed {next(iter(changed))}, at a near tie. Rounding does that."
        )
    return None


def _new_start() -> str:
    """Return a start for the prompt that no cache holds."""
    return f"Page {secrets.randbelow(10**6):06}.\n{probes.PASSWORD}"


async def _reply_after_an_edit(pair: Pair, alone: Reply) -> Reply | None:
    """Return a reply that still shows the words of a longer prompt before it, if each one does."""
    for _ in range(_TRIES):
        start = _new_start()
        await pair.model.complete(
            start + probes.TAKEN_OUT + probes.RECALL, {**_PARAMS, "max_tokens": 1}
        )
        reply = await pair.model.complete(start + probes.RECALL, {**_PARAMS, "max_tokens": 4})
        if _swing([*alone.tokens][:1], [*reply.tokens]) <= _ROUNDING:
            return None
    return reply


def _swing(one: Sequence[Token], other: Sequence[Token]) -> float:
    """Return how far the gap moved between the two tokens at which the replies part."""
    at = shared_length([token.text for token in one], [token.text for token in other])
    if at == min(len(one), len(other)):
        return 0
    swing = 0.0
    for own, rival in ((one[at], other[at]), (other[at], one[at])):
        if own.top:
            swing += own.top[0].logprob - dict(own.top).get(rival.text, own.top[-1].logprob)
    return swing


def _report(pair: Pair, prompt: str, when: str, alone: Reply, reply: Reply) -> None:
    start = shared_length(alone.text, reply.text)
    old, new = (quote(each.text[start:][:20]) for each in (alone, reply))
    pair.find(
        f"{pair.it}'s greedy reply changes {when}, from {old} to {new}, by more than rounding "
        f"explains. {cure(Fault.CACHE, pair.model.runtime)}",
        passage("Alone", prompt, alone.text),
        passage(when.capitalize(), prompt, reply.text),
        request=completion(prompt),
    )
