"""The worker process: holds one model, and decodes every request for it.

It lives exactly as long as its standard input is open, so it cannot outlast the app.
"""

import os
import pkgutil
import queue
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import BinaryIO, NoReturn

from playground.core.diff import LogitBlock
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Event, Progress, Status
from playground.core.log import full_traceback
from playground.providers.local.decoding.generate import Steps, decode, next_logits, warm_up
from playground.providers.local.decoding.kv_cache import KVCachePool, Step
from playground.providers.local.decoding.score import prompt_tokens, score, score_batch
from playground.providers.local.decoding.studies import answers_to
from playground.providers.local.interface import (
    Abandoned,
    Embedder,
    Loader,
    LoadsEmbedders,
    PreparesDecoding,
)
from playground.providers.local.ipc import (
    Cancel,
    Describe,
    Embed,
    Generate,
    Job,
    Load,
    NextLogits,
    Proceed,
    Report,
    Score,
    ScoreBatch,
    Setup,
    ShareCores,
    ShowPrompt,
    Study,
    frame,
    read_message,
)
from playground.sampling.sampler import Logits

_WINDOW_STEPS, _WINDOW_S = 4, 0.2
_LEAST_TRIAL_INTERVAL_S = 10
_TRIAL_BUDGET = 0.02
_REQUIRED_SPEEDUP = 0.85
_CLEAN_UP_S = 0.5
_MOST_UNREAD = 6


class ThreadTuner:
    """Times steps with all of a worker's cores and with half of them, and uses the quicker.

    A model's threads spin while they wait for each other. If another program pushes one off its
    core, the others are held up at every operation, and fewer threads are faster.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.halved = False
        self.is_crowded = False
        """Whether half of the cores won the last comparison. `halved` is also true in a trial."""
        self._clock = clock
        self._load: object = None
        self._window: list[float] = []
        self._other_s: float | None = None
        """What a step took with the other number of threads."""
        self._next_trial_at = 0.0

    def note(self, seconds: float, load: object) -> None:
        """Record a step's time. Only steps under the same `load` are compared."""
        if load != self._load:
            self._load, self._window, self._other_s = load, [], None
        self._window.append(seconds)
        if len(self._window) < _WINDOW_STEPS and sum(self._window) < _WINDOW_S:
            return
        steps, now = len(self._window), self._clock()
        own_s, self._window = sum(self._window) / steps, []
        other_s = self._other_s if now < self._next_trial_at else None
        if other_s is None or other_s < own_s * (1 if self.halved else _REQUIRED_SPEEDUP):
            lost_s = 0 if other_s is None else (own_s - other_s) * steps
            self._next_trial_at = now + max(_LEAST_TRIAL_INTERVAL_S, lost_s / _TRIAL_BUDGET)
            self.halved, self._other_s = not self.halved, own_s
        if other_s is not None:
            self.is_crowded = self.halved


class Worker:
    """Runs jobs on one model. `accept` and `stop` are called on another thread than `serve`."""

    def __init__(
        self, loader: Loader, send: Callable[[Report], None], speculates: bool = True
    ) -> None:
        self._loader, self._send, self._speculates = loader, send, speculates
        self._inbox: queue.SimpleQueue[Job | Proceed | Cancel | None] = queue.SimpleQueue()
        self._in_a_round = threading.Lock()
        self._wanted: set[int] = set()
        self._running: dict[int, Steps[None]] = {}
        self._waiting: dict[int, Step] = {}
        self._unread: Counter[int] = Counter()
        """How many of each job's blocks of logits the app has yet to take."""
        self._busy_workers = 1
        self._tuner = ThreadTuner()
        self._pool: KVCachePool | None = None
        self._embedder: Embedder | None = None

    @property
    def has_loaded(self) -> bool:
        return bool(self._pool or self._embedder)

    def accept(self, command: object) -> None:
        """Take a command. A cancel is seen at once, even in the middle of a step."""
        match command:
            case Cancel(job):
                self._wanted.discard(job)
                self._inbox.put(command)  # which wakes a job that is paused
            case Proceed():
                self._inbox.put(command)
            case ShareCores(busy_workers):
                self._busy_workers = busy_workers
            case Job():
                self._wanted.add(command.job)
                self._inbox.put(command)

    def stop(self) -> None:
        self._wanted.clear()
        self._inbox.put(None)

    def wait_for_round(self) -> None:
        """Return once no job that has been cancelled is running the model."""
        with self._in_a_round:
            pass

    def unload(self) -> None:
        """Let go of the model, once `serve` has returned."""
        self._running.clear()
        self._waiting.clear()
        del self._pool, self._loader

    def serve(self) -> None:
        while True:
            while not (self._inbox.empty() and self._ready()):
                match job := self._inbox.get():
                    case None:
                        return
                    case Cancel():
                        del self._unread[job.job]
                    case Proceed():
                        self._unread -= Counter([job.job])
                    case _:
                        self._running[job.job] = self._steps(job)
            with self._in_a_round:
                for number in self._running.keys() - self._wanted.copy():
                    self._end(number)
                answers = self._step_together()
                for number in self._ready():
                    self._advance(number, answers.get(number))

    def _ready(self) -> list[int]:
        return [job for job in self._running if self._unread[job] < _MOST_UNREAD]

    def _step_together(self) -> dict[int, Logits]:
        steps, self._waiting = self._waiting, {}
        if self._pool is None:
            return {}
        # Only single tokens are timed, so a trial leaves prompts and guesses alone.
        is_timed = bool(steps) and all(len(step.tokens) == 1 for step in steps.values())
        self._use_cores(self._tuner.halved if is_timed else self._tuner.is_crowded)
        if not steps:
            return {}
        began = time.perf_counter()
        try:
            logits = self._pool.step(list(steps.values()))
        except Exception as error:
            for job in steps:
                self._end(job, error)
            return {}
        if is_timed:
            self._tuner.note(time.perf_counter() - began, (len(steps), self._busy_workers))
            self._use_cores(self._tuner.is_crowded)
        return dict(zip(steps, logits, strict=True))

    def _use_cores(self, halved: bool) -> None:
        assert self._pool
        self._pool.backend.share_cores(self._busy_workers * (1 + halved))

    def _advance(self, job: int, answer: Logits | None) -> None:
        try:
            made = self._running[job].send(answer)
        except (StopIteration, Abandoned):
            return self._end(job)
        except Exception as error:
            return self._end(job, error)
        if isinstance(made, Step):
            self._waiting[job], made = made, made.events
        if made:
            self._send(Report(job, made))
        return None

    def _end(self, job: int, error: Exception | None = None) -> None:
        self._running.pop(job).close()
        self._waiting.pop(job, None)
        self._wanted.discard(job)
        del self._unread[job]
        failure = None
        if error:
            failure = ModelError.wrap(error, ErrorKind.LOCAL_MODEL)
            # A traceback cannot be pickled, and the app's log needs it.
            failure.add_note(f"In the worker process:\n{full_traceback(error)}")
        self._send(Report(job, failure))

    def _steps(self, job: Job) -> Steps[None]:
        def abandoned() -> bool:
            return job.job not in self._wanted

        match job:
            case Describe():
                yield [self._pool.backend.capabilities if self._pool else self._loader.describe()]
            case NextLogits(_, request) if self._pool:
                inputs = yield from next_logits(self._pool, request, abandoned)
                self._send(Report(job.job, inputs))
            case ShowPrompt(_, prompt, measured):
                shown = yield from prompt_tokens(self._load(), prompt, measured, abandoned)
                self._send(Report(job.job, shown))
            case ScoreBatch(_, requests):
                for finished in score_batch(self._load(), requests, abandoned):
                    if finished:
                        self._send(Report(job.job, finished))
                    yield []
            case Generate() | Score():
                pool = self._load(to_write=isinstance(job, Generate))
                yield [pool.backend.capabilities, Progress(Status.WAITING)]
                if isinstance(job, Score):
                    yield from score(pool, job.request, abandoned)
                else:
                    yield from decode(pool, job.request, abandoned)
            case Load() | Embed():
                self._load_or_embed(job, abandoned)
            case Study():
                yield from self._study(job, self._load(), abandoned)

    def _load_or_embed(self, job: Load | Embed, abandoned: Callable[[], bool]) -> None:
        embedder = self._load_embedder() if isinstance(job, Embed) or job.may_embed else None
        if isinstance(job, Load):
            if not (embedder or self._pool):
                warm_up(self._load(to_write=True), abandoned)
        elif embedder:
            self._send(Report(job.job, embedder.embed(job.request)))
        else:
            raise ModelError(
                ErrorKind.INVALID_REQUEST,
                "This model gives no embeddings.",
                "Name a sentence-transformers checkpoint, such as "
                "transformers:sentence-transformers/all-MiniLM-L6-v2.",
            )

    def _load_embedder(self) -> Embedder | None:
        if not (self._embedder or self._pool) and isinstance(self._loader, LoadsEmbedders):
            self._embedder = self._loader.load_embedder(self._report_loading)
            if self._embedder:
                self._report_loading(Progress(Status.WAITING))
        return self._embedder

    def _study(self, job: Study, pool: KVCachePool, abandoned: Callable[[], bool]) -> Steps[None]:
        pool.backend.share_cores(self._busy_workers)
        for answer in answers_to(job, pool, abandoned):
            if answer is not None:
                self._unread[job.job] += isinstance(answer, LogitBlock)
                self._send(Report(job.job, answer))
            yield []

    def _load(self, to_write: bool = False) -> KVCachePool:
        if self._embedder:
            raise ModelError(ErrorKind.INVALID_REQUEST, "This model gives embeddings, and no text.")
        is_new = self._pool is None
        self._pool = self._pool or KVCachePool(
            self._loader.load(self._report_loading), self._speculates
        )
        if to_write and isinstance(self._pool.backend, PreparesDecoding):
            self._pool.backend.get_ready_to_write()
        if is_new:
            self._report_loading(Progress(Status.WAITING))
        return self._pool

    def _report_loading(self, event: Event) -> None:
        self._send(Report(None, [event]))


def _listen(commands: BinaryIO, worker: Worker) -> None:
    """Read commands on a thread, so that a cancel or the app's death is seen in mid-step."""
    while (command := read_message(commands)) is not None:
        worker.accept(command)
    exit_soon(worker.has_loaded)


def exit_soon(has_loaded: bool) -> NoReturn:
    """End the process from another thread than the worker's, whatever that is doing."""
    if not has_loaded and sys.platform != "win32":
        # Unwinding the main thread lets a download remove its partial file.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
        time.sleep(_CLEAN_UP_S)
    os._exit(0)


def main() -> None:
    # Libraries print and prompt. Keep the real pipes to ourselves, where they cannot reach them.
    commands, reports = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    writing = threading.Lock()  # downloads report from threads of their own

    def send(report: Report) -> None:
        with writing:
            reports.write(frame(report))
            reports.flush()

    try:
        if isinstance(setup := read_message(commands), Setup):
            worker = Worker(
                pkgutil.resolve_name(setup.loader)(**setup.arguments), send, setup.speculate
            )
            threading.Thread(target=_listen, args=(commands, worker), daemon=True).start()
            worker.serve()
    except (KeyboardInterrupt, BrokenPipeError):
        os._exit(0)


if __name__ == "__main__":
    main()
