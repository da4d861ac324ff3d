"""The adapter for local models, which runs one worker process per model for all its requests."""

import asyncio
import itertools
import os
import pickle
import signal
import sys
import weakref
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from msgspec import structs

from playground.core import layers
from playground.core.adapter import Scored
from playground.core.capabilities import Capabilities, ModelInfo
from playground.core.diff import LogitBlock, TokenizedText, Vocabulary, Window
from playground.core.embedding import Embedded, EmbeddingRequest
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Event, OnEvent, Progress, Status, Token
from playground.core.inspection import Facts, Inspector
from playground.core.log import get_logger
from playground.core.prompt_tokens import PromptTokens
from playground.core.request import BaseRequest, Request, ScoreRequest
from playground.core.request_record import OnSend
from playground.core.sampler_inputs import SamplerInputs
from playground.core.steering import Vectors
from playground.core.training import Example, Logprobs, MaskedRow, MaskedRows, Recipe
from playground.providers.local.core_share import CoreShare
from playground.providers.local.ipc import (
    HEADER,
    AskLayers,
    Cancel,
    Command,
    Describe,
    Embed,
    Generate,
    Job,
    Load,
    MaskRows,
    NextLogits,
    Outcome,
    Proceed,
    ReadLogits,
    ReadTrained,
    Report,
    Score,
    ScoreBatch,
    Setup,
    ShareCores,
    ShowFacts,
    ShowPrompt,
    ShowVocabulary,
    TimeDecoding,
    Tokenize,
    frame,
)

_log = get_logger(__name__)
_Outcomes: TypeAlias = asyncio.Queue[Outcome]

_EXIT_S = 1.0
_STDERR_KEPT = 4096
# NumPy's own thread pool would spin against the model's, and the sampler has no use for it.
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}


_input_pipes: "weakref.WeakSet[Any]" = weakref.WeakSet()
Answer = TypeVar("Answer")
SomeRequest = TypeVar("SomeRequest", bound=BaseRequest)


def _close_worker_pipes() -> None:
    """In a forked child, close each worker's input pipe, which would otherwise keep it alive."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for pipe in list(_input_pipes):
        if not pipe.closed:
            os.dup2(nowhere, pipe.fileno())
    os.close(nowhere)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_worker_pipes)


class WorkerLink(ABC):
    """Starts a worker, sends it jobs, and hands each job its reports."""

    def __init__(self, cores: CoreShare) -> None:
        self._cores = cores
        self._jobs: dict[int, _Outcomes] = {}
        self._numbers = itertools.count()
        self._loading: Progress | None = None
        self._closing = asyncio.Event()
        self._retired = self._loaded = False
        self.task = asyncio.create_task(self._supervise())

    @property
    def usable(self) -> bool:
        return not self._closing.is_set()

    def memory(self) -> int:
        """Return the bytes of main memory that it holds for itself."""
        return 0

    def close(self) -> None:
        """Ask the worker to end. `task` is done once it has."""
        self._closing.set()

    def retire(self) -> None:
        """End the worker once it has no job."""
        self._retired = True
        self._close_if_unwanted()

    def share_cores(self, workers: int) -> None:
        self.send(ShareCores(workers))

    @abstractmethod
    def send(self, command: Command) -> None: ...

    async def run(self, make_job: Callable[[int], Job]) -> AsyncGenerator[Any, None]:
        """Send a job, and yield its events, and any other answer that it gets."""
        number = next(self._numbers)
        outcomes = self._jobs[number] = _Outcomes()
        try:
            self._cores.mark(self, busy=True)
            self.send(make_job(number))
            if self._loading:
                yield self._loading
            while (outcome := await outcomes.get()) is not None:
                if isinstance(outcome, ModelError):
                    self._loading = None
                    raise outcome
                if isinstance(outcome, LogitBlock):
                    self.send(Proceed(number))
                for event in outcome if isinstance(outcome, list) else [outcome]:
                    yield event
        finally:
            del self._jobs[number]
            self.send(Cancel(number))
            self._cores.mark(self, busy=bool(self._jobs))
            if not self._jobs:
                self._rest()
            self._close_if_unwanted()

    def _close_if_unwanted(self) -> None:
        # Loading continues, to help the next run. A download stops, since it uses bandwidth.
        downloading = self._loading and self._loading.status is Status.DOWNLOADING
        if not self._jobs and (downloading or self._retired):
            self.close()

    async def _supervise(self) -> None:
        try:
            cause = await self._serve()
        except OSError as error:
            cause = f"could not be started: {error}."
        self.close()
        failure = ModelError(
            ErrorKind.LOCAL_MODEL, f"The model's process {cause}", "Run again to reload the model."
        )
        for outcomes in self._jobs.values():
            outcomes.put_nowait(failure)

    @abstractmethod
    async def _serve(self) -> str:
        """Run the worker until it is closed, and return a clause that says how it ended."""

    def _rest(self) -> None:  # noqa: B027
        """Note that its last job has ended."""

    def _deliver(self, report: Report) -> None:
        if report.job is not None:
            if outcomes := self._jobs.get(report.job):
                outcomes.put_nowait(report.outcome)
            return
        match report.outcome:
            case [Progress(status) as progress]:
                self._loading = None if status is Status.WAITING else progress
                self._loaded = status is Status.WAITING
        for outcomes in self._jobs.values():
            outcomes.put_nowait(report.outcome)
        self._close_if_unwanted()


class WorkerProcess(WorkerLink):
    def __init__(self, setup: Setup, cores: CoreShare) -> None:
        self._model = setup.arguments["model"]
        self._unsent = [frame(setup)]
        self._stdin: asyncio.StreamWriter | None = None
        self._stderr, self._pid = b"", 0
        super().__init__(cores)

    def memory(self) -> int:
        """Return the bytes of main memory that it holds, or 0 unless it has loaded its model."""
        import psutil

        with suppress(psutil.Error):
            return (
                psutil.Process(self._pid).memory_info().rss if self._loaded and self.usable else 0
            )
        return 0

    def send(self, command: Command) -> None:
        if self._stdin is None:
            self._unsent.append(frame(command))
        elif not self._stdin.is_closing():
            self._stdin.write(frame(command))

    async def _serve(self) -> str:
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            "-P",  # a torch.py in the user's folder is not torch
            "-m",
            "playground.providers.local.worker",
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            env=_ENVIRONMENT | dict(os.environ),
            start_new_session=True,  # out of reach of the terminal and its Ctrl-C
        )
        _log.info("worker %d started for %s", process.pid, self._model)
        assert process.stdin
        assert process.stdout
        assert process.stderr
        self._stdin, self._pid = process.stdin, process.pid
        if pipe := process.stdin.get_extra_info("pipe"):
            _input_pipes.add(pipe)
        self._stdin.writelines(self._unsent)
        self._unsent.clear()
        readers = asyncio.gather(
            self._read_reports(process.stdout), self._read_stderr(process.stderr)
        )
        try:
            await self._closing.wait()
        finally:
            self._stdin.close()
            try:
                await asyncio.wait_for(readers, _EXIT_S)
                await asyncio.wait_for(process.wait(), _EXIT_S)
            except TimeoutError:
                with suppress(ProcessLookupError):
                    process.kill()
        status = await process.wait()
        _log.info("worker %d exited with status %d", process.pid, status)
        return _explain_exit(status, self._stderr)

    async def _read_reports(self, pipe: asyncio.StreamReader) -> None:
        try:
            while True:
                (size,) = HEADER.unpack(await pipe.readexactly(HEADER.size))
                self._deliver(pickle.loads(await pipe.readexactly(size)))
        except asyncio.IncompleteReadError:
            pass
        finally:
            self.close()

    async def _read_stderr(self, pipe: asyncio.StreamReader) -> None:
        while data := await pipe.read(65536):
            _log.debug("worker for %s: %s", self._model, data.decode(errors="replace").rstrip())
            self._stderr = (self._stderr + data)[-_STDERR_KEPT:]


def _explain_exit(code: int, stderr: bytes) -> str:
    if code < 0 and -code == getattr(signal, "SIGKILL", None):
        return "was killed, perhaps for lack of memory."
    if code < 0:
        return f"was ended by a signal ({signal.strsignal(-code)})."
    last_line = stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return f"ended with status {code}{f' ({last_line})' if last_line else ''}."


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
        loader: str,
        settings: Mapping[str, Any],
        cores: CoreShare,
        find_models: Callable[[], list[str]],
    ) -> None:
        self._loader = loader
        self._settings = settings
        self._cores = cores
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

    def _start_worker(self, model: str) -> WorkerLink:
        return WorkerProcess(Setup(self._loader, {"model": model, **self._settings}), self._cores)
