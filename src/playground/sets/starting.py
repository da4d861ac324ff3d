"""Beginning a run, once all that can be known to fail before its first row has been checked."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import closing
from functools import partial

from playground.client.abilities import CANNOT_SCORE, is_greedy
from playground.client.model_client import ModelClient
from playground.core.comparison import Lineup
from playground.core.errors import ErrorKind, ModelError, UsageError
from playground.core.messages import Message
from playground.core.prompt_set import Case, Task
from playground.core.request import Mode, ModelRef
from playground.sets.set_run import SetRun, running_part
from playground.sets.spool import Spool
from playground.sets.variants import Variant, variants_of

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
        notices = await _check_variants(client, variants_of(running_part(lineup)), spool.task)
        spool.notices += tuple(notices)
        create = partial(SetRun.create, lineup, spool, saves, baseline, fail_under)
        return await (baseline.on_thread(create) if baseline else asyncio.to_thread(create))


async def _check_variants(
    client: ModelClient, variants: Sequence[Variant], task: Task
) -> list[str]:
    """Raise `UsageError` if a variant cannot do the task. Otherwise return any notices."""
    models = [*dict.fromkeys(variant.model for variant in variants)]
    answers = await asyncio.gather(*map(client.capabilities, models), return_exceptions=True)
    notices, probed = [], set[ModelRef]()
    for variant in variants:
        able = answers[models.index(variant.model)]
        if isinstance(able, ModelError):
            continue  # its first request fails likewise, and is reported as any other failure
        if isinstance(able, BaseException):
            raise able
        if task.scores and not able.scores:
            raise UsageError(f"{variant.model} cannot rank choices or a target. {CANNOT_SCORE}")
        if task.scores and variant.model not in probed:
            probed.add(variant.model)
            await _probe_scoring(client, variant)
        if task.repeat > 1 and not task.scores and is_greedy(variant.settings.params, able):
            notices.append(f"{variant.name} decodes greedily, so its repeats will not differ.")
    if task.ranks and any(map(_runs_into_its_choices, variants)):
        notices.append("A choice follows the prefill with no space. End the prefill with one.")
    if any("{{" in variant.system + variant.settings.prefill for variant in variants):
        notices.append("A system prompt or a prefill is no template, so {{ was sent as it is.")
    if task.repeat > 1 and task.scores:
        notices.append("A score is not sampled, so its repeats will not differ.")
    return notices


async def _probe_scoring(client: ModelClient, variant: Variant) -> None:
    """Have a server score one word, since only its answer shows whether it can."""
    if await client.is_local(variant.model):
        return
    reply = await client.start(variant.empty_replies(_PROBE, 0)[0]).wait()
    unable = (ErrorKind.INVALID_REQUEST, ErrorKind.PROTOCOL)
    if reply.error.kind in unable if reply.error else reply.perplexity is None:
        why = reply.error.message if reply.error else CANNOT_SCORE
        raise UsageError(f"{variant.model} cannot rank choices or a target. {why}")


def _runs_into_its_choices(variant: Variant) -> bool:
    settings = variant.settings
    return settings.mode is Mode.CHAT and bool(re.search(r"[A-Za-z0-9:.,]\Z", settings.prefill))
