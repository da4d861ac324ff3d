"""The checks before a run starts or resumes: that it can work, and that it is the same run."""

import asyncio
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path

import msgspec
import numpy as np

from playground.client.abilities import CANNOT_SCORE, is_greedy
from playground.client.fitting import fit_request
from playground.client.model_client import ModelClient
from playground.config.lineups import lineup_table
from playground.core.capabilities import Capabilities
from playground.core.comparison import Lineup
from playground.core.conversation_edits import NO_EDITS
from playground.core.errors import ErrorKind, ModelError, UsageError
from playground.core.messages import Message
from playground.core.params import MODEL_PARAMS, PARAMS
from playground.core.request import Mode, ModelRef
from playground.core.request_record import HttpRequestRecord
from playground.core.steering import vectors_in
from playground.importers.data import DataFile
from playground.providers.identity import ADDRESS, SERVED, WEIGHTS, Identity, differences, identify
from playground.providers.registry import Registry
from playground.runs.eval.cases import check_threshold
from playground.runs.eval.examples import with_examples
from playground.runs.eval.record import Case, Cell, Task
from playground.runs.eval.scoreboard import State
from playground.runs.eval.set_run import SetRun, Start, running_part
from playground.runs.eval.spool import RowSource, Spool
from playground.runs.eval.variants import Variant, variants_of

_PROBE = Case(0, {}, (Message.of("user", "Is the sea salty?"),), target=" Yes")


async def start_run(client: ModelClient, spool: Spool, start: Start) -> SetRun:
    """Return a new run of a spool's variants, with no results yet. It closes `spool`."""
    with closing(spool):
        task, reused, baseline = spool.task, start.reused, start.baseline
        check_threshold(start.fail_under, task)
        if start.fail_on_regression and not (baseline and task.judges):
            raise UsageError(
                "--fail-on-regression compares verdicts with an earlier run's. Add "
                + ("--expect, --check or --target." if baseline else "--baseline ID|FILE.")
            )
        has_scored = reused.variants if reused and reused.outline.task.scores else ()
        await _check_variants(
            client, variants_of(spool.lineup), task, {v.model for v in has_scored}
        )
        if task.judge:
            await _check_judge(client, ModelRef.parse(task.judge), may_be_unasked=bool(reused))
        create = partial(SetRun.create, spool, start)
        return await (baseline.on_thread(create) if baseline else asyncio.to_thread(create))


def models_of(run: SetRun) -> list[ModelRef]:
    """Return the models of a run's variants, and then its judge."""
    judge = [ModelRef.parse(run.outline.task.judge)] if run.outline.task.judge else []
    return [*dict.fromkeys([*(variant.model for variant in run.variants), *judge])]


async def _check_judge(client: ModelClient, judge: ModelRef, may_be_unasked: bool) -> None:
    try:
        if Mode.CHAT not in (await client.capabilities(judge)).modes:
            raise UsageError(f"{judge} cannot judge: it has no chat mode. Choose another model.")
    except ModelError as error:
        if not may_be_unasked:
            raise UsageError(f"{judge} cannot judge. {error.message}") from None


async def _check_variants(
    client: ModelClient, variants: Sequence[Variant], task: Task, probed: set[ModelRef]
) -> None:
    """Raise `UsageError` if a variant cannot do the task, or not with its settings.

    The models in `probed` are known to score, and are sent no probe.
    """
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
        for name in (
            PARAMS.keys() - {"top_n", "seed", *MODEL_PARAMS} if one.model == other.model else ()
        ):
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


def check_unchanged(
    run: SetRun, lineup: Lineup, task: Task, data: DataFile, rows: RowSource | None = None
) -> None:
    """Refuse other settings or other rows. If the file has gone, history's rows are used.

    Truncation may be turned on, since it is the cure for rows that failed, and changes no others.
    """
    outline, table = run.outline, lineup_table(with_examples(running_part(lineup), task, data))
    now = msgspec.json.decode(msgspec.json.encode(table)) | msgspec.to_builtins(task)
    then = outline.lineup | msgspec.to_builtins(outline.task)
    free = {"sequential", "skip_media", *["truncate"] * lineup.truncate}
    differing = sorted(name for name in {*now, *then} - free if now.get(name) != then.get(name))
    if differing:
        names = {"panes": "models", "params": "parameters"}
        what = ", ".join(names.get(name, name.replace("_", "-")) for name in differing)
        raise _refusal(run, f"the settings have changed ({what})")
    if rows or data.path != outline.data.path or (data.path and Path(data.path).is_file()):
        with closing(Spool(task, run.lineup, data, rows)) as spool:
            if spool.digest != outline.digest:
                raise _refusal(run, f"the rows of {data.path or 'the data'} have changed")
    elif data.limit != outline.data.limit:
        raise _refusal(run, "the settings have changed (limit)")
    if lineup.truncate and not run.lineup.truncate:
        run.allow_truncation()


async def check_models(run: SetRun, registry: Registry) -> None:
    """Refuse to go on if a model's name stands for something else than when it last answered."""
    identities = dict(run.outline.identities)
    for model in models_of(run):
        is_judge = str(model) == run.outline.task.judge
        states = run.board.states[:, [is_judge or each.model == model for each in run.variants]]
        if (states > State.FAILED).all():
            continue
        now = await identify(registry, model, vectors_of(run.variants, model))
        if (states > State.FAILED).any():
            if then := identities.get(str(model)):
                changed = differences(then, now)
            else:
                then = await run.on_thread(partial(recorded_address, run, model, registry))
                changed = [ADDRESS] if then else []
            if changed:
                raise _refusal(run, format_change(model, changed, then, now))
            now = then | now
        identities[str(model)] = now
    await keep_identities(run, identities)


def vectors_of(variants: Sequence[Variant], model: ModelRef) -> set[str]:
    return {path for v in variants if v.model == model for path in vectors_in(v.settings.params)}


async def note_downloads(run: SetRun, registry: Registry, model: ModelRef) -> None:
    """Complete the identity of a local model whose files were not here when the run began."""
    if WEIGHTS not in run.outline.identities.get(str(model), {}):
        identity = await identify(registry, model, vectors_of(run.variants, model))
        await keep_identities(run, run.outline.identities | {str(model): identity})


async def keep_identities(run: SetRun, identities: dict[str, Identity]) -> None:
    if identities != run.outline.identities:
        await run.on_thread(partial(run.change_outline, identities=identities))


def recorded_address(run: SetRun, model: ModelRef, registry: Registry) -> Identity:
    """For a run that has no identities, return where its answers came from, if not from here."""
    own = np.array([variant.model == model for variant in run.variants])
    answered = (run.board.states > State.FAILED) & own[:, None]
    cell = Cell(*map(int, np.unravel_index(answered.argmax(), answered.shape)))
    (case,) = run.store.cases(range(cell.row, cell.row + 1))
    provider = registry.provider(model.provider)
    # A server on its older default port is the same server, and its key's slot says so.
    older = provider.slot.origin if provider.slot else ""
    here = (provider.address, provider.address if provider.address.startswith(older) else older)
    for reply in run.replies(cell, case):
        if isinstance(sent := reply.request_record, HttpRequestRecord):
            return (
                {} if sent.url.startswith(tuple(f"{at}/" for at in here)) else {ADDRESS: sent.url}
            )
    return {}


def format_change(model: ModelRef, changed: list[str], then: Identity, now: Identity) -> str:
    if ADDRESS in changed:
        at = now.get(ADDRESS, "this machine")
        return f"the address of {model} has changed, from {then[ADDRESS]} to {at}"
    if SERVED in changed:
        return f"the server of {model} has changed its model, from {then[SERVED]} to {now[SERVED]}"
    if WEIGHTS in changed:
        return f"the files of {model} have changed"
    return f"the config of {model} has changed ({', '.join(changed)})"


def _refusal(run: SetRun, why: str) -> UsageError:
    return UsageError(
        f"Set {run.number} cannot be resumed: {why}. Undo that, or start a new run, with "
        f"--baseline {run.number} to see what changes."
    )
