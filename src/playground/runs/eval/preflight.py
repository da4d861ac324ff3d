"""Beginning a run, once all that can be known to fail before its first row has been checked."""

import asyncio
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import combinations

from playground.client.abilities import CANNOT_SCORE, is_greedy
from playground.client.fitting import fit_request
from playground.client.model_client import ModelClient
from playground.core.capabilities import Capabilities
from playground.core.comparison import Lineup
from playground.core.conversation_edits import NO_EDITS
from playground.core.errors import ErrorKind, ModelError, UsageError
from playground.core.messages import Message
from playground.core.params import EFFORT, PARAMS
from playground.core.request import Mode, ModelRef
from playground.runs.eval.record import Case, Task
from playground.runs.eval.set_run import SetRun, running_part
from playground.runs.eval.spool import Spool
from playground.runs.eval.variants import Variant, variants_of

_PROBE = Case(0, {}, (Message.of("user", "Is the sea salty?"),), target=" Yes")


async def start_run(
    client: ModelClient,
    lineup: Lineup,
    spool: Spool,
    saves: bool,
    baseline: SetRun | None = None,
    fail_under: float | None = None,
) -> SetRun:
    """Return a new run of a line-up's enabled panes, with no results yet. It closes `spool`."""
    with closing(spool):
        await _check_variants(client, variants_of(running_part(lineup)), spool.task)
        create = partial(SetRun.create, lineup, spool, saves, baseline, fail_under)
        return await (baseline.on_thread(create) if baseline else asyncio.to_thread(create))


async def _check_variants(client: ModelClient, variants: Sequence[Variant], task: Task) -> None:
    """Raise `UsageError` if a variant cannot do the task, or not with its settings."""
    if task.repeat > 1 and task.scores:
        raise UsageError(
            "A score is not sampled, so its repeats cannot differ. Leave out --repeat."
        )
    if task.scores and (name := _varied_sampling(variants)):
        raise UsageError(
            f"Choices and targets are scored without sampling, so {PARAMS[name].label} cannot "
            "change them. Leave it out, or judge written replies with --check."
        )
    models = [*dict.fromkeys(variant.model for variant in variants)]
    answers = await asyncio.gather(*map(client.capabilities, models), return_exceptions=True)
    probed = set[ModelRef]()
    for variant in variants:
        able = answers[models.index(variant.model)]
        if isinstance(able, ModelError):
            continue  # its first request fails likewise, and is reported as any other failure
        if isinstance(able, BaseException):
            raise able
        if task.scores and not able.scores:
            raise UsageError(f"{variant.model} cannot rank choices or a target. {CANNOT_SCORE}")
        if why := _why_not_as_set(variant, task, able):
            raise UsageError(f"{variant.name} cannot be run as it is set. {why}")
        if task.scores and variant.model not in probed:
            probed.add(variant.model)
            await _probe_scoring(client, variant)


def _varied_sampling(variants: Sequence[Variant]) -> str:
    """Return a parameter that differs between the variants of one model, and changes no score."""
    for one, other in combinations(variants, 2):
        ours, theirs = one.settings.params, other.settings.params
        for name in PARAMS.keys() - {"top_n", "seed", EFFORT} if one.model == other.model else ():
            if ours.get(name) != theirs.get(name):
                return name
    return ""


def _why_not_as_set(variant: Variant, task: Task, able: Capabilities) -> str:
    """Return why a variant's results would not be those of its settings, or nothing."""
    settings = variant.settings
    if settings.mode is Mode.COMPLETION and (variant.system or variant.edits.added):
        return (
            "Completion mode has no system prompt and no turns. Put that text into --prompt, or "
            "use chat mode."
        )
    if task.scores:
        return ""
    if settings.mode is Mode.CHAT and settings.prefill and not able.prefill:
        return "This model takes no prefill. Leave it out, or choose another model."
    # One who asks for greedy repeats is testing whether they are the same.
    is_asked_for = settings.params.keys() & {"temperature", "top_k"}
    if task.repeat > 1 and is_greedy(settings.params, able) and not is_asked_for:
        return (
            "This model is greedy unless it is told otherwise, so its repeats would be the same. "
            "Give a --temperature, or leave out --repeat."
        )
    probe = replace(settings, messages=_PROBE.messages, tool_choice="")  # rows may bring the tools
    try:
        fit_request(probe.continuing(None), able)
    except ModelError as error:
        return error.message
    return ""


async def _probe_scoring(client: ModelClient, variant: Variant) -> None:
    """Have a server score one word, since only its answer shows whether it can."""
    if await client.is_local(variant.model):
        return
    reply = await client.start(replace(variant, edits=NO_EDITS).empty_replies(_PROBE, 0)[0]).wait()
    unable = (ErrorKind.INVALID_REQUEST, ErrorKind.PROTOCOL)
    if reply.error.kind in unable if reply.error else reply.perplexity is None:
        why = reply.error.message if reply.error else CANNOT_SCORE
        raise UsageError(f"{variant.model} cannot rank choices or a target. {why}")
