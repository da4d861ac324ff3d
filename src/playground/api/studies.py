"""`Client.why`, `diff`, `embed` and sampling, each as work for the runner's loop."""

import asyncio
import warnings
from collections.abc import Sequence

from playground.api import reply as public
from playground.api.runner import Runner
from playground.api.study_results import Diff, Embeddings, Explanation
from playground.client.abilities import CANNOT_SCORE
from playground.client.embedding import Embedder
from playground.client.repeated_sampling import draw_samples
from playground.core import diff as core
from playground.core.attribution import Unit
from playground.core.conversation_tree import Origin, Turn
from playground.core.embedding import EmbeddingRequest
from playground.core.errors import ErrorKind, ModelError, UsageError, suggest
from playground.core.reply import Reply
from playground.core.request import ModelRef, ScoreRequest
from playground.core.samples import Samples
from playground.runs.diff.work import Differ
from playground.runs.why.work import Attributor, attribution_for


async def sample(runner: Runner, reply: Reply, count: int) -> public.Reply:
    turn = Turn(await _finished(runner, reply), samples=(samples := Samples()))
    await draw_samples(runner.client, reply, count, samples)
    await _save(runner, turn)
    return public.Reply(reply, samples)


async def explain(
    runner: Runner, model: ModelRef, reply: Reply, by: str, exhaustive: bool
) -> Explanation:
    """Explain a reply under `model`. One that has not been sent yet is sent first."""
    if by not in list(Unit):
        raise UsageError(f'by cannot be "{by}". {suggest(str(by), Unit)}')
    if not (await runner.client.capabilities(model)).scores:
        raise ModelError(ErrorKind.INVALID_REQUEST, CANNOT_SCORE)
    origin = Origin.SCORED if reply.is_score else Origin.ASKED
    turn = Turn(await _finished(runner, reply) if reply.running else reply, origin=origin)
    attribution = await asyncio.to_thread(attribution_for, turn, model, Unit(by), exhaustive)
    turn.attributions.append(attribution)
    await (attributor := Attributor(runner.client, reply, attribution)).run()
    await _save(runner, turn)
    if attributor.error:
        raise ModelError(attributor.error.kind, attributor.error.message)
    return Explanation(turn)


async def compare(
    runner: Runner, models: Sequence[ModelRef], request: ScoreRequest, window: int | None
) -> Diff:
    differ = Differ(runner.client, [(model, "") for model in models], request, window)
    await differ.run()
    if all(each.error for each in differ.diff.models):
        raise ModelError(ErrorKind.LOCAL_MODEL, differ.diff.models[0].error)
    return Diff(differ.diff, await _save(runner, differ.diff))


async def embed(runner: Runner, model: ModelRef, request: EmbeddingRequest) -> Embeddings:
    return Embeddings(model, await Embedder(runner.client, model, request).run())


async def _finished(runner: Runner, reply: Reply) -> Reply:
    shown = public.Reply(await runner.client.start(reply).wait())
    if error := shown.error:
        error.reply = shown
        raise error
    return reply


async def _save(runner: Runner, made: Turn | core.Diff) -> int | None:
    number, warning = await runner.history.save(made) if runner.history else (None, "")
    if warning:
        warnings.warn(warning, RuntimeWarning, stacklevel=1)
    return number
