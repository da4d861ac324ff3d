"""Runs the stages on each model in turn, and keeps what they find as it comes."""

import importlib.metadata
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from playground import __version__
from playground.client.model_client import ModelClient
from playground.core.errors import ModelError
from playground.core.events import Event, Progress, Status
from playground.core.inspection import Runtime
from playground.core.params import Params
from playground.core.reply import Reply
from playground.core.request import BaseRequest, ModelRef, Request
from playground.runs.verify.record import Stage, StageResult, Verification, Verified
from playground.runs.verify.stages import (
    context,
    numbers,
    repeatability,
    sampler,
    stop,
    template,
    tokens,
    tools,
)
from playground.runs.verify.subject import REFUSALS, CannotCheckError, Pair, Subject

# The numbers come before the stop, since a model whose numbers are wrong may end anywhere.
_STAGES: Mapping[Stage, tuple[Callable[[Pair], Awaitable[None]], float]] = {
    Stage.TEMPLATE: (template.check, 0.05),
    Stage.TOKENS: (tokens.check, 0.1),
    Stage.CONTEXT: (context.check, 0.02),
    Stage.NUMBERS: (numbers.check, 0.53),
    Stage.STOP: (stop.check, 0.05),
    Stage.SAMPLER: (sampler.check, 0.1),
    Stage.TOOLS: (tools.check, 0.05),
    Stage.REPEATABILITY: (repeatability.check, 0.1),
}
"""Each stage's check, with its usual share of the time."""
_LIBRARIES = {Runtime.CHECKPOINT: "transformers", Runtime.GGUF: "llama-cpp-python"}
_ANOTHER_MODEL = "With another vocabulary, nothing else can be held equal."


class Verifier:
    """Fills in `verification`. Cancelling it keeps the stages that have ended."""

    def __init__(
        self,
        client: ModelClient,
        asked: Sequence[Reply],
        request: BaseRequest | None,
    ) -> None:
        """`asked` has an empty reply for each model, the reference first."""
        self._client, self._asked = client, asked[1:]
        self._reference, label = asked[0].model, asked[0].label
        self._models = [each.model for each in self._asked]
        results = [Verified(str(each.model), each.label) for each in self._asked]
        self.verification = Verification(
            str(self._reference), results, label, versions={"playground": __version__}
        )
        self.share_done = 0.0
        self.activity = "loading"
        self.current: tuple[Verified, Stage | None] | None = None
        """The model and the stage that are being checked."""
        self._own: Request | None = None
        if request:  # of its parameters, only the effort shapes the prompt
            effort = request.params.get("reasoning_effort")
            params = Params(reasoning_effort=effort) if effort else Params()
            self._own = replace(request.continuing(None), params=params, logged=None, schema=None)

    async def run(self) -> None:
        """Raise `ModelError` if the reference fails to load. Any other gets an `error`."""
        loaded = set(self._client.registry.memory())
        reference = await self._load(self._reference)
        results = self.verification.models
        for number, (model, verified) in enumerate(zip(self._models, results, strict=True)):
            self.current, self.share_done = (verified, None), number / len(results)
            try:
                params = self._asked[number].request.params
                await self._verify(reference, await self._load(model), params, verified)
                verified.status = Status.COMPLETED
            except ModelError as error:
                verified.status, verified.error = Status.FAILED, error.message
            later = self._models[number + 1 :]
            if later and model not in {*loaded, self._reference, *later}:
                self._client.registry.release(model)
        self.current, self.share_done = None, 1

    async def _load(self, model: ModelRef) -> Subject:
        def show(event: Event) -> None:
            if isinstance(event, Progress) and event.status is Status.DOWNLOADING:
                self.activity = f"downloading {event.done / max(1, event.total):.0%}"
            else:
                self.activity = "loading"

        self.activity = "loading"
        inspector = await self._client.inspect(model, show)
        if library := _LIBRARIES.get(inspector.facts.runtime):
            self.verification.versions[library] = importlib.metadata.version(library)
        return Subject(self._client, model, inspector, await self._client.capabilities(model))

    async def _verify(
        self, reference: Subject, model: Subject, params: Params, verified: Verified
    ) -> None:
        start, weight, count = self.share_done, 0.0, len(self._models)

        def advance(share: float) -> None:
            self.share_done = max(self.share_done, start + share * weight / count)

        pair = Pair(
            reference, model, self._own, params, verified, advance, StageResult(Stage.TOKENS)
        )
        with suppress(ModelError):  # the tokens stage says why
            if await tokens.is_another_vocabulary(pair):
                others = (
                    StageResult(s, unchecked=_ANOTHER_MODEL) for s in Stage if s is not Stage.TOKENS
                )
                verified.results += [pair.result, *others]
                return
        for stage, (check, weight) in _STAGES.items():  # noqa: B007 - advance reads it
            pair.result, start = StageResult(stage), self.share_done
            self.current, self.activity = (verified, stage), stage.value
            try:
                await check(pair)
            except CannotCheckError as error:
                pair.result.unchecked = "" if pair.result.findings else str(error)
            except ModelError as error:
                if error.kind not in REFUSALS:
                    raise
                pair.result.unchecked = (
                    "" if pair.result.findings else f"A probe was refused. {error.cause}"
                )
            verified.results.append(pair.result)
            advance(1)
