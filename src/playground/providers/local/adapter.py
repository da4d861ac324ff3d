"""The adapter for local models, which runs one worker process per model for all its requests."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from msgspec import structs

from playground.core import layers
from playground.core.adapter import Scored
from playground.core.capabilities import Capabilities, ModelInfo
from playground.core.diff import LogitBlock, TokenizedText, Vocabulary, Window
from playground.core.embedding import Embedded, EmbeddingRequest
from playground.core.events import Event, OnEvent, Token
from playground.core.inspection import Facts, Inspector
from playground.core.prompt_tokens import PromptTokens
from playground.core.request import BaseRequest, Request, ScoreRequest, SomeRequest
from playground.core.request_record import OnSend
from playground.core.sampler_inputs import SamplerInputs
from playground.core.steering import Vectors
from playground.core.training import Example, Logprobs, MaskedRow, MaskedRows, Recipe
from playground.providers.local.ipc import (
    AskLayers,
    Describe,
    Embed,
    Generate,
    Job,
    Load,
    MaskRows,
    NextLogits,
    ReadLogits,
    ReadTrained,
    Score,
    ScoreBatch,
    ShowFacts,
    ShowPrompt,
    ShowVocabulary,
    TimeDecoding,
    Tokenize,
)
from playground.providers.local.link import WorkerLink

Answer = TypeVar("Answer")


def _absolute(vectors: Vectors) -> Vectors:
    """A worker keeps the folder that it was started in, and a program may have left that."""
    return {str(Path(path).expanduser().absolute()): each for path, each in vectors.items()}


def _located(request: SomeRequest) -> SomeRequest:
    if not (vectors := request.params.get("steer")):
        return request
    return replace(request, params={**request.params, "steer": _absolute(vectors)})


class LocalAdapter:
    embedding_batch = 64

    def __init__(
        self,
        start_worker: Callable[[str], WorkerLink],
        find_models: Callable[[], list[str]],
    ) -> None:
        self._start_worker = start_worker
        self._find_models = find_models
        self._workers: dict[str, WorkerLink] = {}
        self._alive: set[WorkerLink] = set()

    async def capabilities(self, model: str) -> Capabilities:
        return await self._answer(model, Describe, Capabilities)

    def stream(self, request: Request, on_send: OnSend) -> AsyncGenerator[Event, None]:
        return self._run(request.model, lambda job: Generate(job, _located(request)))

    def score(self, request: ScoreRequest, on_send: OnSend) -> AsyncGenerator[Event, None]:
        return self._run(request.model, lambda job: Score(job, _located(request)))

    def score_batch(self, requests: Sequence[ScoreRequest]) -> AsyncGenerator[Event | Scored, None]:
        return self._run(requests[0].model, lambda job: ScoreBatch(job, [*map(_located, requests)]))

    async def sampler_inputs(self, request: Request) -> SamplerInputs | None:
        if request.model not in self._workers:
            return None
        answers = [
            each
            async for each in self._run(
                request.model, lambda job: NextLogits(job, _located(request))
            )
        ]
        return next((answer for answer in answers if isinstance(answer, SamplerInputs)), None)

    async def prompt_tokens(self, request: BaseRequest, measured: bool) -> PromptTokens:
        events = self._run(request.model, lambda job: ShowPrompt(job, _located(request), measured))
        answers = [answer async for answer in events]
        shown = next(answer for answer in answers if isinstance(answer, PromptTokens))
        return replace(shown, tokens=[answer for answer in answers if isinstance(answer, Token)])

    async def vocabulary(self, model: str, on_event: OnEvent) -> Vocabulary:
        return await self._answer(model, ShowVocabulary, Vocabulary, on_event)

    async def tokenize(self, request: ScoreRequest) -> TokenizedText:
        return await self._answer(request.model, lambda job: Tokenize(job, request), TokenizedText)

    async def decoding_rate(self, model: str, ids: Sequence[int]) -> float:
        return await self._answer(model, lambda job: TimeDecoding(job, ids), float)

    def logits(
        self, model: str, windows: Sequence[Window], rows: int
    ) -> AsyncGenerator[LogitBlock, None]:
        return self._answers(model, lambda job: ReadLogits(job, windows, rows), LogitBlock)

    async def mask(
        self, model: str, examples: Sequence[Example], recipe: Recipe
    ) -> Sequence[MaskedRow]:
        return (
            await self._answer(model, lambda job: MaskRows(job, examples, recipe), MaskedRows)
        ).rows

    async def trained_logprobs(self, model: str, rows: Sequence[MaskedRow]) -> list[float]:
        answers = self._answers(model, lambda job: ReadTrained(job, rows, False), Logprobs)
        return [value async for answer in answers for value in answer.values]

    def trained_logits(
        self, model: str, rows: Sequence[MaskedRow]
    ) -> AsyncGenerator[LogitBlock, None]:
        return self._answers(model, lambda job: ReadTrained(job, rows, True), LogitBlock)

    def ask_layers(
        self, model: str, question: layers.Question, on_event: OnEvent
    ) -> AsyncGenerator[layers.Answer, None]:
        if isinstance(question, layers.Locate):
            question = structs.replace(question, request=_located(question.request))
        elif text := getattr(question, "text", None):
            text = layers.Text(text.ids, _absolute(text.vectors))
            question = structs.replace(question, text=text)
        return self._answers(model, lambda job: AskLayers(job, question), layers.Answer, on_event)

    async def inspect(self, model: str, on_event: OnEvent) -> Inspector:
        from playground.providers.local.inspector import LocalInspector

        facts = await self._answer(model, ShowFacts, Facts, on_event)
        return LocalInspector(facts, partial(self._answer, model), partial(self._run, model))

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
        (answer,) = [each async for each in self._answers(model, make_job, kind, on_event)]
        return answer

    async def _answers(
        self,
        model: str,
        make_job: Callable[[int], Job],
        kind: type[Answer],
        on_event: OnEvent = lambda _: None,
    ) -> AsyncGenerator[Answer, None]:
        async with aclosing(self._run(model, make_job)) as outcomes:
            async for outcome in outcomes:
                if isinstance(outcome, kind):
                    yield outcome
                else:
                    on_event(outcome)

    async def _run(self, model: str, make_job: Callable[[int], Job]) -> AsyncGenerator[Any, None]:
        async with aclosing(self._worker_for(model).run(make_job)) as events:
            async for event in events:
                yield event

    def _worker_for(self, model: str) -> WorkerLink:
        if (worker := self._workers.get(model)) is None or not worker.usable:
            worker = self._workers[model] = self._start_worker(model)
            self._alive.add(worker)
            worker.task.add_done_callback(lambda _: self._alive.discard(worker))
        return worker
