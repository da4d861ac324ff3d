"""The adapter for every local backend: one worker per model, shared by all of its requests."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any, TypeVar

from playground.core.adapter import Scored
from playground.core.capabilities import Capabilities, ModelInfo
from playground.core.diff import LogitBlock, TokenizedText, Vocabulary, Window
from playground.core.embedding import Embedded, EmbeddingRequest
from playground.core.events import Event, OnEvent, Token
from playground.core.prompt_tokens import PromptTokens
from playground.core.request import BaseRequest, Request, ScoreRequest
from playground.core.request_record import OnSend
from playground.core.sampler_inputs import SamplerInputs
from playground.providers.local.core_share import CoreShare
from playground.providers.local.ipc import (
    Describe,
    Embed,
    Generate,
    Job,
    Load,
    NextLogits,
    ReadLogits,
    Score,
    ScoreBatch,
    Setup,
    ShowPrompt,
    ShowVocabulary,
    TimeDecoding,
    Tokenize,
)
from playground.providers.local.process import WorkerProcess

Answer = TypeVar("Answer")


class LocalAdapter:
    embedding_batch = 64

    def __init__(
        self,
        loader: str,
        settings: Mapping[str, Any],
        cores: CoreShare,
        find_models: Callable[[], list[str]],
    ) -> None:
        self._loader = loader
        self._settings = settings
        self._cores = cores
        self._find_models = find_models
        self._workers: dict[str, WorkerProcess] = {}
        self._alive: set[WorkerProcess] = set()

    async def capabilities(self, model: str) -> Capabilities:
        return await self._answer(model, Describe, Capabilities)

    def stream(self, request: Request, on_send: OnSend) -> AsyncGenerator[Event, None]:
        return self._run(request.model, lambda job: Generate(job, request))

    def score(self, request: ScoreRequest, on_send: OnSend) -> AsyncGenerator[Event, None]:
        return self._run(request.model, lambda job: Score(job, request))

    def score_batch(self, requests: Sequence[ScoreRequest]) -> AsyncGenerator[Event | Scored, None]:
        return self._run(requests[0].model, lambda job: ScoreBatch(job, requests))

    async def sampler_inputs(self, request: Request) -> SamplerInputs | None:
        if request.model not in self._workers:
            return None
        answers = [
            each async for each in self._run(request.model, lambda job: NextLogits(job, request))
        ]
        return next((answer for answer in answers if isinstance(answer, SamplerInputs)), None)

    async def prompt_tokens(self, request: BaseRequest, measured: bool) -> PromptTokens:
        events = self._run(request.model, lambda job: ShowPrompt(job, request, measured))
        answers = [answer async for answer in events]
        shown = next(answer for answer in answers if isinstance(answer, PromptTokens))
        return replace(shown, tokens=[answer for answer in answers if isinstance(answer, Token)])

    async def vocabulary(self, model: str, on_event: OnEvent) -> Vocabulary:
        return await self._answer(model, ShowVocabulary, Vocabulary, on_event)

    async def tokenize(self, request: ScoreRequest) -> TokenizedText:
        return await self._answer(request.model, lambda job: Tokenize(job, request), TokenizedText)

    async def decoding_rate(self, model: str, ids: Sequence[int]) -> float:
        return await self._answer(model, lambda job: TimeDecoding(job, ids), float)

    async def logits(
        self, model: str, windows: Sequence[Window], rows: int
    ) -> AsyncGenerator[LogitBlock, None]:
        async with aclosing(
            self._run(model, lambda job: ReadLogits(job, windows, rows))
        ) as answers:
            async for answer in answers:
                if isinstance(answer, LogitBlock):
                    yield answer

    async def embed(self, model: str, request: EmbeddingRequest, on_event: OnEvent) -> Embedded:
        return await self._answer(model, lambda job: Embed(job, request), Embedded, on_event)

    async def load(self, model: str, on_event: OnEvent, may_embed: bool) -> None:
        async with aclosing(self._run(model, lambda job: Load(job, may_embed))) as events:
            async for event in events:
                on_event(event)

    def memory(self) -> dict[str, int]:
        return {model: size for model, each in self._workers.items() if (size := each.memory())}

    async def list_models(self) -> list[ModelInfo]:
        return [ModelInfo(name, True) for name in await asyncio.to_thread(self._find_models)]

    def release(self, model: str) -> None:
        if worker := self._workers.pop(model, None):
            worker.retire()

    async def make_room(self, keep: str | None) -> None:
        for model in self._workers.keys() - {keep}:
            self.release(model)
        if leaving := [worker.task for worker in self._alive - {*self._workers.values()}]:
            await asyncio.wait(leaving)

    async def aclose(self) -> None:
        self._workers.clear()
        for worker in self._alive:
            worker.close()
        await asyncio.gather(*(worker.task for worker in self._alive))

    async def _answer(
        self,
        model: str,
        make_job: Callable[[int], Job],
        kind: type[Answer],
        on_event: OnEvent = lambda _: None,
    ) -> Answer:
        """Run a job that has one answer. Anything else that comes is the progress of loading."""
        answers = []
        async with aclosing(self._run(model, make_job)) as outcomes:
            async for outcome in outcomes:
                if isinstance(outcome, kind):
                    answers.append(outcome)
                else:
                    on_event(outcome)
        return answers[0]

    async def _run(self, model: str, make_job: Callable[[int], Job]) -> AsyncGenerator[Any, None]:
        worker = self._workers.get(model)
        if worker is None or not worker.usable:
            setup = Setup(self._loader, {"model": model, **self._settings})
            worker = self._workers[model] = WorkerProcess(setup, self._cores)
            self._alive.add(worker)
            worker.task.add_done_callback(lambda _: self._alive.discard(worker))
        async with aclosing(worker.run(make_job)) as events:
            async for event in events:
                yield event
