"""Sending a set's requests, a limited number at a time, and saving each result as it ends."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from playground.checks.functions import Functions
from playground.checks.table import JUDGE
from playground.client.model_client import ModelClient
from playground.core.errors import ErrorKind, ModelError, UsageError
from playground.core.events import Event, Progress
from playground.core.log import get_logger
from playground.core.reply import Reply
from playground.core.request import ModelRef
from playground.reports.quantities import format_count
from playground.runs.eval.breaker import PROBE, CircuitBreaker
from playground.runs.eval.checking import Checked, Checker, Replied, unchecked
from playground.runs.eval.preflight import check_models, keep_identities, note_downloads
from playground.runs.eval.record import Case, Cell, Result
from playground.runs.eval.reuse import Reuse
from playground.runs.eval.saver import Saver
from playground.runs.eval.scoreboard import State, state_of
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.store import Answered
from playground.runs.eval.throttle import Throttle
from playground.runs.eval.variants import Variant

DEFAULT_JOBS = 8
_REPLIES_IN_A_BATCH = 256
_LONGEST_THROTTLED_S = 600
# A row that gets this many 429s, or gets them for this long, may be too large for the limit.
_MOST_REFUSALS, _LONGEST_REFUSED_S = 20, 120
_FAIL_A_WHOLE_BATCH = (ErrorKind.LOCAL_MODEL, ErrorKind.INTERNAL)
_log = get_logger(__name__)


class _Work(NamedTuple):
    cell: Cell
    case: Case


class GivenUpError(ModelError):
    """Some variants answer nothing, whatever the row. The message names them, and says why."""


class SetRunner:
    """Sends the cells of a run that have no answer yet. Cancelling `run` keeps finished results."""

    def __init__(
        self,
        run: SetRun,
        client: ModelClient,
        jobs: int | None = None,
        functions: Functions | None = None,
        reused: SetRun | None = None,
    ) -> None:
        """`reused` is a run whose replies are taken for identical requests. It must stay open."""
        self.on_notice: Callable[[str], object] = lambda _: None
        self.on_result: Callable[[Answered], None] = lambda _: None
        """Called once a result is saved and on the scoreboard."""
        self.halts: list[Exception] = []
        """The errors for the variants that it gave up on, or for the whole run."""
        run.halts = self.halts
        self.loading: dict[ModelRef, Progress] = {}
        self._run = run
        self._client = client
        self._jobs = jobs or DEFAULT_JOBS
        self._slots = asyncio.Semaphore(self._jobs)
        self._throttles: dict[str, Throttle] = defaultdict(partial(Throttle, self._jobs))
        self._breakers = [self._breaker(at) for at in range(len(run.variants))]
        self._reuse = Reuse(reused) if reused else None
        self._checker = Checker(run, client, functions, self._reuse)
        if judge := self._checker.judge:
            self._checker.on_event = partial(self._note_progress, judge.model)
        self._saver = Saver(run, self._note_result)
        self._unsent = (run.board.states <= State.FAILED) & ~run.board.unchecked
        self._to_check = run.board.unchecked.copy()
        self._checking: set[asyncio.Task[Checked]] = set()
        self._is_stopping = False
        self._keeping: set[asyncio.Task[None]] = set()
        self._identified: set[ModelRef] = set()
        self._done = 0
        self._first: tuple[float, int] | None = None
        self._to_do = run.board.states.size - run.board.answered

    @property
    def unsaved_because(self) -> str:
        """Why results cannot be saved just now. No more is sent until they can."""
        return self._saver.problem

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
        """Send what the run lacks. Raise `UsageError` only if that cannot begin."""
        models = [*dict.fromkeys(variant.model for variant in self._run.variants)]
        with closing(await self._run.on_thread(self._run.store.lock)):
            await check_models(self._run, self._client.registry)
            try:
                await self._saver.catch_up()
                if self._reuse:
                    await self._take_replies(self._reuse)
                async with asyncio.TaskGroup() as group:
                    for model in models:
                        lane = group.create_task(self._run_model(model))
                        if self._run.lineup.sequential:
                            await lane
                await self._check_kept()
            except* Exception as errors:  # whatever went wrong, what came is still reported
                _log.error("a set was stopped", exc_info=errors)
                error = _first(errors)
                self.halts.append(
                    error if isinstance(error, UsageError) else ModelError.wrap(error)
                )
            finally:
                self._stop_checking()
                self._saver.stop_waiting()
                await asyncio.gather(*self._keeping, return_exceptions=True)
                self._note_given_up()

    async def _take_replies(self, reuse: Reuse) -> None:
        """Judge afresh every reply that an earlier run has, and say what is left to send."""
        run, wanted, questions = self._run, int(self._unsent.sum()), 0
        await keep_identities(run, await reuse.open(run, self._client.registry))
        async for batch in self._batches(self._unsent.copy(), _REPLIES_IN_A_BATCH):
            asked = [(run.variants[cell.variant], case, cell.repeat) for cell, case in batch]
            found = zip(
                batch, await reuse.source.on_thread(partial(reuse.take, asked)), strict=True
            )
            replied, earlier = [], []
            for work, taken in found:
                if taken:
                    replied.append(Replied(*work, taken.kept.replies))
                    earlier.append(taken)
                else:
                    questions += _most_questions(work)
            answered, outcomes = [], await self._checker.check_offline(replied)
            for each, checked, (result, kept) in zip(replied, outcomes, earlier, strict=True):
                self._unsent[each.cell], self._to_check[each.cell] = False, bool(checked.unasked)
                questions += checked.unasked
                packed = b"" if kept.judge_replies or checked.judge_replies else kept.packed
                reused = self._answered(each, checked, structs.replace(result, reused=True))
                answered.append(reused._replace(packed=packed))
            await self._save(*answered)
        self._done, self._first = 0, None
        self._to_do = run.board.states.size - run.board.answered
        for notice in reuse.refusals:
            self.on_notice(notice)
        self.on_notice(_format_reuse(int(self._unsent.sum()), wanted, questions, reuse.source.name))

    async def _check_kept(self) -> None:
        """Check the replies that were kept without their verdicts."""
        run, room = self._run, asyncio.Semaphore(self._jobs)

        async def check(work: _Work) -> None:
            asked = run.variants[work.cell.variant].asked(work.case)
            read = await run.on_thread(partial(run.store.read_cells, [(work.cell, asked)]))
            earlier, kept = read[work.cell]
            await self._shielded(
                self._keep(Replied(*work, kept.replies, kept.judge_replies), earlier, asks=True)
            )

        async with asyncio.TaskGroup() as group:
            async for (work,) in self._batches(self._to_check, 1, even_if_given_up=True):
                await room.acquire()
                group.create_task(check(work)).add_done_callback(lambda _: room.release())

    async def _run_model(self, model: ModelRef) -> None:
        is_local, variants = await self._client.is_local(model), self._run.variants
        in_batches = is_local and self._run.outline.task.scores and self._jobs > 1
        groups = [np.array([variant.model == model for variant in variants])]
        if is_local and any(each.edits.examples for each in variants if each.model == model):
            # Variants that took turns would each push the others' examples out of the cache.
            groups = [*np.eye(len(variants), dtype=np.bool_)[groups[0]]]
        size = _REPLIES_IN_A_BATCH if in_batches else 1
        room = asyncio.Semaphore(1 if in_batches else self._jobs)
        try:
            # The pending cells come first, so that every resume gets further.
            for state, own in product((State.PENDING, State.FAILED), groups):
                while (wanted := self._wanted(own, state)).any():
                    async with asyncio.TaskGroup() as group:
                        async for batch in self._batches(wanted, size):
                            await room.acquire()
                            job = self._score_batch(batch) if in_batches else self._answer(batch[0])
                            group.create_task(job).add_done_callback(lambda _: room.release())
        finally:
            self.loading.pop(model, None)

    def _wanted(self, own: NDArray[np.bool_], state: State) -> NDArray[np.bool_]:
        is_open = own & self._not_given_up()
        return np.asarray(self._unsent & (self._run.board.states == state) & is_open[:, None])

    def _not_given_up(self) -> NDArray[np.bool_]:
        return np.array([breaker.error is None for breaker in self._breakers])

    async def _batches(
        self, wanted: NDArray[np.bool_], size: int, even_if_given_up: bool = False
    ) -> AsyncIterator[list[_Work]]:
        """Yield the wanted cells in the order of the rows, with `size` replies or so."""
        run, batch, count = self._run, list[_Work](), 0
        for rows in run.pages():
            is_open = self._not_given_up() | even_if_given_up
            places = np.argwhere(wanted[rows.start : rows.stop] & is_open[:, None])
            if not len(places):
                continue
            if not (cases := await run.on_thread(partial(run.store.cases, rows))):
                raise UsageError(f"Set {run.number} has been deleted from history.")
            for at, variant, repeat in places:
                batch.append(_Work(Cell(rows[at], int(variant), int(repeat)), cases[at]))
                if (count := count + max(1, len(cases[at].choices))) >= size:
                    yield batch
                    batch, count = [], 0
        if batch:
            yield batch

    async def _answer(self, work: _Work) -> None:
        """Send a cell's requests in turn. After a 429, those that were not answered go again."""
        replies, seconds, at = self._empty_replies(work), 0.0, 0
        throttle = self._throttles[replies[0].model.provider]
        breaker, refusals, others_pass = self._breakers[work.cell.variant], list[float](), False
        while not breaker.error:
            async with throttle.admit() as round_sent, self._slots:
                if not await breaker.allows():
                    return
                began, reply = self._client.clock(), replies[at]
                on_event = partial(self._note_progress, reply.model)
                call = self._client.start(reply, on_event, not_retried=[ErrorKind.RATE_LIMIT])
                await call.wait()
                error = call.error
                if error and error.kind is ErrorKind.RATE_LIMIT and error.retry and not others_pass:
                    refusals.append(began)
                    if len(refusals) >= _MOST_REFUSALS or began - refusals[0] > _LONGEST_REFUSED_S:
                        refusals, others_pass = [], await breaker.probe() is None
                    if others_pass or throttle.waited_s <= _LONGEST_THROTTLED_S:
                        throttle.refused(round_sent, error.retry.after_s)
                        replies[at] = self._empty_replies(work)[at]
                        continue
                else:
                    throttle.succeeded()
                seconds += self._client.clock() - max(began, reply.sent_at or began)
                at, refusals, others_pass = at + 1, [], False
                if reply.error or at == len(replies):
                    # The slot is held until then, so that a kill loses no more than `jobs`.
                    await self._finish(work, replies[:at], seconds)
                    return

    async def _score_batch(self, batch: Sequence[_Work]) -> None:
        allowed = [work for work in batch if await self._breakers[work.cell.variant].allows()]
        if not (cells := [(work, self._empty_replies(work)) for work in allowed]):
            return
        owners = {reply: cell for cell in cells for reply in cell[1]}
        alone: list[_Work] = []
        async with self._slots, asyncio.TaskGroup() as group:

            def ended(reply: Reply) -> None:
                work, replies = owners.pop(reply)
                if any(other in owners for other in replies):
                    return
                if any(each.error and each.error.kind in _FAIL_A_WHOLE_BATCH for each in replies):
                    alone.append(work)  # another row may have been the cause
                else:
                    group.create_task(self._finish(work, replies, None))

            on_event = partial(self._note_progress, cells[0][1][0].model)
            await self._client.score_batch(list(owners), ended, on_event)
        for work in alone:
            await self._answer(work)

    def _empty_replies(self, work: _Work) -> list[Reply]:
        return self._run.variants[work.cell.variant].empty_replies(work.case, work.cell.repeat)

    async def _finish(self, work: _Work, replies: list[Reply], seconds: float | None) -> None:
        self._unsent[work.cell] = False
        keeping = self._shielded(self._keep_new(Replied(*work, replies), seconds))
        breaker = self._breakers[work.cell.variant]
        if error := next((reply.error for reply in replies if reply.error), None):
            await breaker.failed(error)
        else:
            breaker.succeeded()
        await keeping

    def _shielded(self, work: Coroutine[None, None, None]) -> asyncio.Future[None]:
        """Start work that keeps what has been paid for, and goes on even if the run is stopped."""
        self._keeping.add(keeping := asyncio.create_task(work))
        keeping.add_done_callback(self._keeping.discard)
        return asyncio.shield(keeping)

    async def _keep_new(self, replied: Replied, seconds: float | None) -> None:
        is_whole = not any(reply.error for reply in replied.replies)
        costs = [await self._client.cost(reply) for reply in replied.replies if is_whole]
        dollars = sum(cost.dollars for cost in costs if cost) if costs and all(costs) else None
        if is_whole:
            await self._identify(replied.replies[0].model)
        # One model at a time stays loaded, so the judge waits for all the others.
        asks = not self._run.lineup.sequential
        await self._keep(replied, Result(seconds=seconds, dollars=dollars), asks)

    async def _keep(self, replied: Replied, earlier: Result, asks: bool) -> None:
        checked = await self._checked(replied, asks)
        self._to_check[replied.cell] = bool(checked.unasked) and not asks
        if checked.judge_replies and self._checker.judge:
            await self._identify(self._checker.judge.model)
        await self._save(self._answered(replied, checked, earlier))

    async def _checked(self, replied: Replied, asks: bool) -> Checked:
        """Return a cell's result, or if the run is stopped first, one that keeps its reply."""
        if not self._checker.may_wait or any(reply.error for reply in replied.replies):
            return await self._checker.check(replied)
        if not self._is_stopping:
            self._checking.add(checking := asyncio.create_task(self._checker.check(replied, asks)))
            checking.add_done_callback(self._checking.discard)
            with suppress(asyncio.CancelledError):
                return await checking
        return Checked(unchecked(replied), replied.judge_replies)

    def _stop_checking(self) -> None:
        self._is_stopping = True
        self._checker.stop()
        for checking in self._checking:
            checking.cancel()

    def _answered(self, replied: Replied, checked: Checked, earlier: Result) -> Answered:
        """Join a cell's verdicts with what was measured when its reply came."""
        cell, case, replies, _ = replied
        result = structs.replace(
            checked.result, seconds=earlier.seconds, dollars=earlier.dollars, reused=earlier.reused
        )
        asked = self._run.variants[cell.variant].asked(case)
        return Answered(cell, result, replies, asked, checked.judge_replies)

    async def _save(self, *answered: Answered) -> None:
        run, raised = self._run, self._checker.tracebacks
        if raised.keys() - run.outline.tracebacks.keys():
            tracebacks = raised | run.outline.tracebacks
            await run.on_thread(partial(run.change_outline, tracebacks=tracebacks))
        await self._saver.save(*answered)

    async def _identify(self, model: ModelRef) -> None:
        if model not in self._identified:
            self._identified.add(model)
            if await self._client.is_local(model):
                await note_downloads(self._run, self._client.registry, model)

    def _breaker(self, at: int) -> CircuitBreaker:
        run, states = self._run, self._run.board.states[:, at]
        probe = partial(_probe, run.variants[at], run.outline.task.scores)
        return CircuitBreaker(self._client, probe, states.size)

    def _note_given_up(self) -> None:
        """Add a halt for each reason, which names a model whole if all of its variants share it."""
        variants = self._run.variants
        reasons: dict[tuple[ModelRef, ErrorKind, str], list[Variant]] = defaultdict(list)
        for variant, breaker in zip(variants, self._breakers, strict=True):
            if breaker.error:
                reasons[variant.model, breaker.error.kind, breaker.error.message].append(variant)
        for (model, kind, message), given_up in reasons.items():
            is_whole = len(given_up) == sum(variant.model == model for variant in variants)
            names = str(model) if is_whole else ", ".join(variant.name for variant in given_up)
            self.halts.append(GivenUpError(kind, f"{names} was given up. {message}"))
        if (judge := self._checker.judge) and (error := self._checker.breaker.error):
            problem = f"The judge {judge.model} was given up, and the replies are kept."
            self.halts.append(GivenUpError(error.kind, f"{problem} {error.message}"))

    def _note_progress(self, model: ModelRef, event: Event) -> None:
        if isinstance(event, Progress):
            if event.status.is_loading:
                self.loading[model] = event
            else:
                self.loading.pop(model, None)

    def _note_result(self, answered: Answered) -> None:
        self._run.board.add(answered.cell, answered.result)
        self._done += state_of(answered.result) is not State.PENDING
        self._first = self._first or (self._client.clock(), self._done)
        self.on_result(answered)


def format_halt(halt: Exception) -> str:
    """Return why a model was given up, or else why the whole run was."""
    return str(halt) if isinstance(halt, GivenUpError) else f"The run was stopped. {halt}"


def _format_reuse(unsent: int, wanted: int, questions: int, source: str) -> str:
    sent = f"Sending {unsent:,} of {format_count(wanted, 'request')}"
    asked = f" The judge gets at most {format_count(questions, 'question')}." if questions else ""
    return f"{sent}, and reusing {wanted - unsent:,} from {source}.{asked}"


def _most_questions(work: _Work) -> int:
    is_first = not (work.cell.variant or work.cell.repeat)
    labelled = sum(label is not None for label in work.case.judge_labels) if is_first else 0
    return labelled + sum(check.kind == JUDGE for check in work.case.checks)


def _probe(variant: Variant, scores: bool) -> Reply:
    """Return a request with a variant's parameters, and with nothing in it that a row supplies."""
    asked = replace(variant.settings, messages=PROBE, prefill="")
    return Reply(variant.model, asked.scoring(" OK") if scores else asked.continuing(None))


def _first(errors: Exception) -> Exception:
    return _first(errors.exceptions[0]) if isinstance(errors, ExceptionGroup) else errors
