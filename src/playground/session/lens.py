"""Getting what the sampler lens needs for one token."""

import asyncio
import importlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, cast

from playground.analysis.confidence import listed_rows
from playground.core.capabilities import Probabilities
from playground.core.params import PARAMS, Params
from playground.core.reply import Reply
from playground.core.request import Continuation
from playground.core.request_record import LocalPromptRecord
from playground.session.pane import Pane
from playground.session.workbench import Workbench

if TYPE_CHECKING:
    from playground.analysis.lens import Distribution

SHAPING = ("temperature", "top_k", "top_p", "min_p", "typical_p")
_UNSHOWN = {
    "repetition_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "logit_bias": None,
}
# Further apart than a quantised model's rounding: it is not the model that wrote the reply.
_MISMATCH = 1.0


def why_no_lens(reply: Reply, index: int) -> str:
    if reply.probabilities is Probabilities.POST_SAMPLER:
        return (
            "This provider gives probabilities only after its sampler, so the lens has no raw ones."
        )
    return (
        "" if reply.tokens[index].top else "The lens needs alternatives, and this token has none."
    )


def shaping_params(workbench: Workbench, pane: Pane) -> Params:
    params = _in_force(workbench, pane)
    return cast(Params, {name: params[name] for name in SHAPING if params.get(name) is not None})


def left_out(workbench: Workbench, pane: Pane) -> list[str]:
    """Return the settings in force that shape a draw, but that the lens cannot apply."""
    params = _in_force(workbench, pane)
    return [
        PARAMS[name].label for name, off in _UNSHOWN.items() if params.get(name) not in (None, off)
    ]


def _in_force(workbench: Workbench, pane: Pane) -> dict[str, Any]:
    """Return the parameters as the sliders stand, with the model's defaults for the unset."""
    params: dict[str, Any] = workbench.params_for(pane)
    if pane.capabilities is None:
        return params
    return {name: params.get(name, each.default) for name, each in pane.capabilities.params.items()}


async def distributions(
    workbench: Workbench, reply: Reply, index: int
) -> AsyncIterator["Distribution"]:
    """Yield an estimate from the top N, then the whole distribution if the model is loaded."""
    token = reply.tokens[index]  # before any wait, in which it may turn out to be reasoning
    await asyncio.to_thread(importlib.import_module, "playground.analysis.lens")  # NumPy is slow
    import numpy as np

    from playground.analysis.lens import estimate_distribution, exact_distribution

    listed = [row.logprob for row in listed_rows(token)]
    yield estimate_distribution(listed, token.top[-1].logprob)

    if token.top_ids and token.id is not None and (data := await _logits(workbench, reply, index)):
        logits, ids = np.frombuffer(data, np.float32), [*token.top_ids, token.id][: len(listed)]
        if max(ids) < len(logits):
            again = logits[ids[0]] - np.logaddexp.reduce(logits)
            if abs(again - listed[0]) < _MISMATCH:
                yield exact_distribution(listed, ids, logits)


async def _logits(workbench: Workbench, reply: Reply, index: int) -> bytes | None:
    if not isinstance(reply.request_record, LocalPromptRecord):
        return None
    if (ids := reply.tokens.ids_before(index)) is None:
        return None
    kept = Continuation("".join(reply.tokens.texts[:index]), (*reply.reasoning_ids, *ids))
    return await workbench.client.next_logits(reply.model, reply.request.continuing(kept))
