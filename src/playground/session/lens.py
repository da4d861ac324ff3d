"""Getting what the sampler lens needs for one token."""

import asyncio
import importlib
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from playground.core.capabilities import Probabilities
from playground.core.events import Token
from playground.core.params import MODEL_PARAMS, PARAMS, Params
from playground.core.reply import Reply
from playground.core.request import Continuation, Request
from playground.core.request_record import LocalPromptRecord
from playground.session.pane import Pane
from playground.session.workbench import Workbench

if TYPE_CHECKING:
    from playground.sampling.lens import Distribution

_NOT_IN_THE_SAMPLER = ("max_tokens", "top_n", "seed", "stop", *MODEL_PARAMS)
SHAPING = tuple(name for name in PARAMS if name not in _NOT_IN_THE_SAMPLER)


def why_no_lens(reply: Reply, token: Token) -> str:
    if reply.probabilities is Probabilities.POST_SAMPLER:
        return (
            "This provider gives probabilities only after its sampler, so the lens has no raw ones."
        )
    return "" if token.top else "The lens needs alternatives, and this token has none."


def shaping_params(workbench: Workbench, pane: Pane) -> Params:
    """Return the sliders' parameters, with the model's defaults for those that are unset."""
    params: dict[str, Any] = workbench.params_for(pane)
    if pane.capabilities is not None:
        taken = pane.capabilities.params
        params = {name: params.get(name, each.default) for name, each in taken.items()}
    return cast(Params, {name: params[name] for name in SHAPING if params.get(name) is not None})


async def distributions(
    workbench: Workbench, reply: Reply, token: Token, before: Callable[[], Sequence[Token]]
) -> AsyncIterator["Distribution"]:
    """Yield an estimate from the top N, then the whole distribution if the model is loaded.

    `before` gives all that the model wrote before `token`, markers included.
    """
    earlier = before()  # before any wait, in which the answer may turn out to be reasoning
    await asyncio.to_thread(importlib.import_module, "playground.sampling.lens")  # NumPy is slow
    from playground.sampling.lens import estimated_at, exact_at

    yield await asyncio.to_thread(estimated_at, token, earlier)

    if not token.top_ids or not isinstance(reply.request_record, LocalPromptRecord):
        return
    if (kept := await asyncio.to_thread(as_continuation, earlier)) is None:
        return
    inputs = await workbench.client.sampler_inputs(reply.model, _request(workbench, reply, kept))
    if inputs and (exact := await asyncio.to_thread(exact_at, token, inputs)):
        yield exact


def as_continuation(tokens: Sequence[Token]) -> Continuation | None:
    """Return the tokens as a continuation, or None if any of their ids is unknown."""
    if any(token.id is None and token.as_written for token in tokens):
        return None
    ids = tuple(each for token in tokens for each in token.ids)
    return Continuation("".join(token.as_written for token in tokens), ids, verbatim=True)


def _request(workbench: Workbench, reply: Reply, kept: Continuation) -> Request:
    """Return the reply's request up to a token. It names every text that a pane now biases."""
    in_force = (shaping_params(workbench, pane).get("bias_text", {}) for pane in workbench.panes)
    params = reply.request.params.copy()
    params["bias_text"] = {text: 0 for biases in in_force for text in biases}
    return replace(reply.request, params=params).continuing(kept)
