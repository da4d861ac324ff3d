"""Probes a model with a few tiny requests, so that `doctor` can say what its logprobs mean."""

from collections.abc import AsyncIterator
from functools import partial
from typing import NamedTuple, cast

from playground.client.abilities import why_no_probabilities
from playground.client.model_client import ModelClient
from playground.core.capabilities import Capabilities
from playground.core.errors import ModelError
from playground.core.events import Token
from playground.core.messages import Message
from playground.core.params import EFFORT, PARAMS, Params
from playground.core.reply import Reply
from playground.core.request import Mode, ModelRef, Request

_OPEN_QUESTION = "Name an animal."
_COLD, _WARM = 0.5, 1.0
_TOLERANCE = 0.15
_COUNT, _COUNTED, _NEXT = "Count from 1 to 20, with commas.", "1, 2, 3, 4, 5, 6,", "7"


class Finding(NamedTuple):
    topic: str
    answer: str
    good: bool | None = None
    """Whether the check passed, or None for a fact that is neither good nor bad."""


async def probe(client: ModelClient, model: ModelRef) -> AsyncIterator[Finding]:
    try:
        ask = partial(_ask, client, model, await client.capabilities(model))
    except ModelError as error:
        yield Finding("answers", error.message, False)
        return
    warm = await ask(_OPEN_QUESTION, temperature=_WARM, top_n=int(PARAMS["top_n"].high))
    if warm.error:
        yield Finding("answers", warm.error.message, False)
        return
    yield Finding("answers", "yes", True)
    first = warm.tokens[0] if warm.tokens else Token("")
    if first.logprob is None:
        why = why_no_probabilities({}, await client.capabilities(model))
        why = why or "The server sent none."
        yield Finding("logprobs", f"no. {why}")
    else:
        yield Finding("logprobs", "yes", True)
        asked = warm.request.params.get("top_n", 0)
        more = "all that were asked for" if len(first.top) >= asked else f"of {asked} asked for"
        yield Finding("alternatives", f"up to {len(first.top)} ({more})")
        cold = await ask(_OPEN_QUESTION, temperature=_COLD, top_n=asked)
        yield Finding("temperature", _scaling(warm, cold))
    yield _prefill(await ask(_COUNT, _COUNTED, temperature=0, top_n=0))


def _scaling(warm: Reply, cold: Reply) -> str:
    """Say whether logprobs are raw. Scaled ones lie twice as far apart at half the temperature."""
    if "temperature" not in cold.request.params or not cold.tokens:
        return "unknown: a second temperature could not be tried"
    at_warm, at_cold = dict(warm.tokens[0].top), dict(cold.tokens[0].top)
    shared = [text for text in at_warm if text in at_cold][:5]
    gap = at_warm[shared[0]] - at_warm[shared[-1]] if shared else 0
    if gap < _TOLERANCE:
        return "unknown: the test needs two alternatives of different probability"
    ratio = (at_cold[shared[0]] - at_cold[shared[-1]]) / gap
    if abs(ratio - 1) < _TOLERANCE:
        return "logprobs are raw: temperature does not change them"
    if abs(ratio * _COLD / _WARM - 1) < _TOLERANCE:
        return "logprobs are scaled by temperature"
    return f"unknown: at half the temperature their spread changed {ratio:.2f} times"


def _prefill(reply: Reply) -> Finding:
    if not reply.request.prefill:
        return Finding("prefill", "no: this model takes none")
    if reply.error:
        return Finding("prefill", f"no: {reply.error.message}")
    went_on = reply.text.strip().startswith(_NEXT)
    answer = f'after "{_COUNTED}" came "{reply.text}"'
    return Finding("prefill", f"{'works' if went_on else 'not shown'}: {answer}", went_on or None)


async def _ask(
    client: ModelClient,
    model: ModelRef,
    capabilities: Capabilities,
    prompt: str,
    prefill: str = "",
    **values: float,
) -> Reply:
    params: dict[str, object] = {"max_tokens": 16, **values}
    effort = capabilities.params.get(EFFORT)
    if effort and "none" in effort.choices:  # or the few tokens would all go on thinking
        params[EFFORT] = "none"
    mode = Mode.CHAT if Mode.CHAT in capabilities.modes else Mode.COMPLETION
    messages = (Message.of("user", prompt),)
    request = Request(model.name, messages, mode, prefill, cast(Params, params))
    return await client.start(Reply(model, request)).wait()
