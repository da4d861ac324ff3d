"""Sending a set's requests: so many at a time, each saved as it ends, and none sent twice."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from playground.client.model_client import ModelClient
from playground.core.errors import ErrorKind, ModelError, UsageError
from playground.core.events import Event, Progress, Status
from playground.core.prompt_set import Case, Cell, Check
from playground.core.reply import Reply
from playground.core.request import ModelRef
from playground.sets.judging import Judge
from playground.sets.saver import Saver
from playground.sets.scoreboard import State
from playground.sets.set_run import SetRun
from playground.sets.tasks import check_jobs
from playground.sets.throttle import Throttle
from playground.storage.set_store import Answered

DEFAULT_JOBS = 8
_REPLIES_IN_A_BATCH = 256
_MOST_FAILURES_IN_A_ROW = 100
_LONGEST_THROTTLED_S = 600


class _Work(NamedTuple):
    cell: Cell
    case: Case


class _HaltError(Exception):
    """Going on would be useless. The message says why."""


class SetRunner:
    """Fills in the cells of a run that have no answer yet. Cancelling `run` keeps the others."""

    def __init__(self, run: SetRun, client: ModelClient, jobs: int | None = None) -> None:
        check_jobs(jobs)
        self.on_result: Callable[[Answered], None] = lambda _: None
        """Called once a result is saved and on the scoreboard."""
        self.halts: list[Exception] = []
        """The error for each model that it gave up on, or for the whole run."""
        self.loading: dict[ModelRef, Progress] = {}
        self._run = run
        self._client = client
        self._jobs = jobs or DEFAULT_JOBS
        self._slots = asyncio.Semaphore(self._jobs)
        self._throttles: dict[str, Throttle] = defaultdict(partial(Throttle, self._jobs))
        self._judge = Judge(run.outline.task, run.outline.labels)
        self._saver = Saver(run, self._note_saved)
        self._failures: Counter[ModelRef] = Counter()
        self._done = 0
        self._first: tuple[float, int] | None = None
        self._to_do = run.board.states.size - run.board.answered

    @property
    def seconds_left(self) -> float | None:
        """An estimate from the rate since the first result, so that loading does not count."""
        if self._first is None or self._done - self._first[1] < self._jobs:
            return None
        rate = (self._done - self._first[1]) / (self._client.clock() - self._first[0])
        return (self._to_do - self._done) / rate

    @property
    def throttled(self) -> list[str]:
        """The providers that are being waited for, after a 429."""
        return [name for name, throttle in self._throttles.items() if throttle.paused_s]

    async def run(self) -> None:
        models = [*dict.fromkeys(variant.model for variant in self._run.variants)]
        with closing(await self._run.on_thread(self._run.store.lock)):
            try:
                async with asyncio.TaskGroup() as group:
                    for model in models:
                        lane = group.create_task(self._run_model(model))
                        if self._run.lineup.sequential:
                            await lane
            except* (UsageError, ModelError) as errors:
                self.halts.append(_first(errors))
            finally:
                await self._saver.finish()

    async def _run_model(self, model: ModelRef) -> None:
        may_batch = self._run.outline.task.scores and self._jobs > 1
        in_batches = may_batch and await self._client.is_local(model)
        room = asyncio.Semaphore(1 if in_batches else self._jobs)
        try:
            async with asyncio.TaskGroup() as group:
                async for batch in self._batches(model, _REPLIES_IN_A_BATCH if in_batches else 1):
                    await room.acquire()
                    job = self._score_batch(batch) if in_batches else self._answer(batch[0])
                    group.create_task(job).add_done_callback(lambda _: room.release())
        except* _HaltError as errors:
            self.halts.append(_HaltError(f"{model} was given up. {_first(errors)}"))
        finally:
            self.loading.pop(model, None)

    async def _batches(self, model: ModelRef, size: int) -> AsyncIterator[list[_Work]]:
        """Yield a model's unanswered cells in the order of the rows, with `size` replies or so."""
        run, batch, count = self._run, list[_Work](), 0
        own = np.array([variant.model == model for variant in run.variants])
        for rows in run.pages():
            unanswered = run.board.states[rows.start : rows.stop] <= State.FAILED
            if not len(places := np.argwhere(unanswered & own[:, None])):
                continue
            cases = await run.on_thread(partial(run.store.cases, rows))
            for at, variant, repeat in places:
                batch.append(_Work(Cell(rows[at], int(variant), int(repeat)), cases[at]))
                if (count := count + max(1, len(cases[at].choices))) >= size:
                    yield batch
                    batch, count = [], 0
        if batch:
            yield batch

    async def _answer(self, work: _Work) -> None:
        """Send a cell's requests in turn. After a 429, those that were not answered go again."""
        replies, seconds = self._empty_replies(work), 0.0
        throttle, at = self._throttles[replies[0].model.provider], 0
        while True:
            async with throttle.admit() as round_sent, self._slots:
                began = self._client.clock()
                reply = replies[at]
                on_event = partial(self._note_progress, reply.model)
                call = self._client.start(reply, on_event, waits_out_rate_limits=False)
                await call.wait()
                if call.error and call.error.kind is ErrorKind.RATE_LIMIT and call.error.retry:
                    if throttle.waited_s > _LONGEST_THROTTLED_S:
                        raise _HaltError(call.error.message)
                    throttle.refused(round_sent, call.error.retry.after_s)
                    replies[at] = self._empty_replies(work)[at]
                    continue
                throttle.succeeded()
                seconds += self._client.clock() - max(began, reply.sent_at or began)
                at += 1
                if reply.error or at == len(replies):
                    # The slot is held until then, so that a kill loses no more than `jobs`.
                    return await self._finish(work, replies[:at], seconds)

    async def _score_batch(self, batch: Sequence[_Work]) -> None:
        cells = [(work, self._empty_replies(work)) for work in batch]
        owners = {reply: cell for cell in cells for reply in cell[1]}
        async with self._slots, asyncio.TaskGroup() as group:

            def ended(reply: Reply) -> None:
                work, replies = owners.pop(reply)
                if not any(other in owners for other in replies):
                    group.create_task(self._finish(work, replies, None))

            on_event = partial(self._note_progress, cells[0][1][0].model)
            await self._client.score_batch(list(owners), ended, on_event)

    def _empty_replies(self, work: _Work) -> list[Reply]:
        return self._run.variants[work.cell.variant].empty_replies(work.case, work.cell.repeat)

    async def _finish(self, work: _Work, replies: list[Reply], seconds: float | None) -> None:
        judge, variant = self._judge.result, self._run.variants[work.cell.variant]
        if self._run.outline.task.check in (Check.REGEX, Check.JSON):  # which can be slow
            result = await asyncio.to_thread(judge, work.case, replies)
        else:
            result = judge(work.case, replies)
        costs = [await self._client.cost(reply) for reply in replies if not result.error]
        dollars = sum(cost.dollars for cost in costs if cost) if costs and all(costs) else None
        result = replace(result, seconds=seconds, dollars=dollars)
        await self._saver.save(Answered(work.cell, result, replies, variant.asked(work.case)))

        error = result.error
        self._failures[variant.model] = self._failures[variant.model] + 1 if error else 0
        if error and error.kind in (ErrorKind.AUTH, ErrorKind.PERMISSION):
            raise ModelError(error.kind, error.message)
        if error and error.kind is ErrorKind.RATE_LIMIT:  # a spent quota, which no wait mends
            raise _HaltError(error.message)
        if error and self._failures[variant.model] >= _MOST_FAILURES_IN_A_ROW:
            raise _HaltError(f"{_MOST_FAILURES_IN_A_ROW} requests failed in a row.")

    def _note_progress(self, model: ModelRef, event: Event) -> None:
        if isinstance(event, Progress):
            if event.status in (Status.DOWNLOADING, Status.LOADING):
                self.loading[model] = event
            else:
                self.loading.pop(model, None)

    def _note_saved(self, answered: Answered) -> None:
        self._run.board.add(answered.cell, answered.result)
        self._done += 1
        self._first = self._first or (self._client.clock(), self._done)
        self.on_result(answered)


def halt_words(halt: Exception) -> str:
    """Return why a model was given up, or else why the whole run was."""
    return str(halt) if isinstance(halt, _HaltError) else f"The run was stopped. {halt}"


def _first(errors: Exception) -> Exception:
    return _first(errors.exceptions[0]) if isinstance(errors, ExceptionGroup) else errors
