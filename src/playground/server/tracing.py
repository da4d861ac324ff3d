"""The server of one traced program: its calls become steps, which may be replayed or held back."""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from playground.core.errors import ModelError, UsageError
from playground.core.events import Progress, Status, Usage
from playground.core.limits import MOST_STEPS
from playground.core.notices import Code, Notice
from playground.core.reply import Reply
from playground.core.request import ModelRef
from playground.providers.registry import Registry
from playground.runs.trace import answers
from playground.runs.trace.bodies import Body
from playground.runs.trace.breakpoints import Breakpoints
from playground.runs.trace.playback import NotRecordedError, Playback
from playground.runs.trace.saver import TraceSaver
from playground.runs.trace.steps import Failure, Origin, Step, Trace
from playground.server.exchange import Exchange, Service, as_api_error
from playground.server.held_turns import Expanded
from playground.server.http import run_by_size
from playground.server.listening import Server
from playground.server.names import ServedModels
from playground.server.responses import total_usage
from playground.wire.json_text import Json
from playground.wire.routes import COUNT_TOKENS, ROUTES
from playground.wire.served import ApiError, ServedRequest

_KEEP_ALIVE_S = 0.5
_NOT_DELIVERED = Notice(Code.REPLY_INCOMPLETE, "The program ended before it got this reply.")


@dataclass(eq=False)
class Stop:
    """A step whose reply is held back from the program."""

    step: Step
    reason: str
    released: asyncio.Event = field(default_factory=asyncio.Event)
    is_awaited: bool = True
    """Whether the program's request is still open. If it times out, it may well ask again."""


class Tracer(Server):
    """Serves on a free port, with a key of its own."""

    KEY_SOURCE = "that playground put in OPENAI_API_KEY and ANTHROPIC_API_KEY"

    def __init__(
        self, registry: Registry, models: ServedModels, trace: Trace, playback: Playback | None
    ) -> None:
        self.key = f"sk-playground-{secrets.token_urlsafe(24)}"
        super().__init__(registry, models, None, 0, key=self.key)
        self.trace, self.playback = trace, playback
        self.breakpoints: Breakpoints | None = None
        self.saver: TraceSaver | None = None
        self.misses: list[str] = []
        """Why each request that the replay lacked was not matched."""
        self.on_stop: Callable[[], object] = lambda: None
        self._undelivered: list[Stop] = []

    @property
    def stops(self) -> list[Stop]:
        return [stop for stop in self._undelivered if not stop.released.is_set()]

    def exchange(self, service: Service, route: str) -> Exchange:
        return _TracedExchange(service, route, self)

    def release(self, stop: Stop, reply: Reply | None = None) -> None:
        """Let the program go on, with its model's reply or with another, or raise `UsageError`."""
        step = stop.step
        if reply is not None:
            try:
                step.answer = answers.response_of(step, reply)
            except ApiError as error:
                raise UsageError(error.message) from None
            step.withheld, step.reply = step.reply, reply
            self.note_reply(step)
        stop.released.set()

    def stop_waiting(self) -> None:
        if self.saver:
            self.saver.stop_waiting()

    async def aclose(self) -> bool:
        await super().aclose()
        self.abandon_stops()
        if self.playback:
            self.playback.note_end(self.trace.steps)
            self.trace.parting = self.playback.parting
        if self.breakpoints:
            self.breakpoints.close()
        if self.saver:
            await self.saver.aclose()
        return True

    def abandon_stops(self) -> None:
        """Mark the replies that the program never got, now that it has ended."""
        for stop in self._undelivered:
            stop.step.is_cut_off, stop.step.answer = True, answers.NOT_AWAITED
            stop.step.reply.notices = [*stop.step.reply.notices, _NOT_DELIVERED]
            self.save(stop.step)
        self._undelivered.clear()

    def begin(self, body: Body) -> Step:
        trace = self.trace
        if len(trace.steps) + len(trace.counts) >= MOST_STEPS:
            raise ApiError(
                400, f"A trace holds at most {MOST_STEPS:,} requests. Trace a shorter run."
            )
        number = -len(trace.counts) - 1 if body.route == COUNT_TOKENS else len(trace.steps) + 1
        name = " ".join(body.model[:200].split()) or "?"
        step = trace.add(Step(number, body, answers.empty_reply(body, ModelRef("unserved", name))))
        self.save(step)
        return step

    def note_reply(self, step: Step) -> None:
        self.trace.note_reply(step)
        if self.playback:
            self.playback.note_reply(step)
            self.trace.parting = self.playback.parting
        self.save(step)

    def save(self, step: Step) -> None:
        if self.saver:
            self.saver.note(step)

    def hold(self, step: Step, reason: str) -> Stop:
        self._undelivered.append(stop := Stop(step, reason))
        self.on_stop()
        return stop

    def asked_again(self, body: Body) -> Stop | None:
        """Return the held step whose request this one repeats, after it gave up waiting."""
        waiting = (stop for stop in self._undelivered if not stop.is_awaited)
        return next((stop for stop in waiting if stop.step.body.is_same_as(body)), None)

    async def wait_for(self, stop: Stop) -> None:
        stop.is_awaited = True
        try:
            await stop.released.wait()
        finally:
            stop.is_awaited = False
        if stop in self._undelivered:
            self._undelivered.remove(stop)


class _TracedExchange(Exchange):
    def __init__(self, service: Service, route: str, tracer: Tracer) -> None:
        super().__init__(service, route)
        self._tracer = tracer
        self._step: Step | None = None
        """Its step, until that has its reply."""
        self._asked: ServedRequest | None = None
        self._keeping_alive: asyncio.Task[None] | None = None

    async def _answer(self, fields: Json) -> Json | list[Any]:
        tracer, request = self._tracer, self._expand(fields)
        read = partial(tracer.trace.bodies.read, self._call.route, self._protocol.api)
        body = await run_by_size(self._call.body_size, partial(read, request.fields, self._headers))
        try:
            if stop := tracer.asked_again(body):
                step = stop.step
            else:
                step = self._step = tracer.begin(body)
                breakpoints = tracer.breakpoints
                holds = breakpoints is not None and breakpoints.may_stop(step)
                if (last := await self._get_reply(step, request, holds)) is not None:
                    return last
                if breakpoints and holds and step.origin is not Origin.MISSED:
                    self._keep_alive(step)
                    reason = await breakpoints.reason_to_stop(step)
                    stop = tracer.hold(step, reason) if reason else None
            if stop:
                self._keep_alive(step)
                await tracer.wait_for(stop)
        finally:
            if self._keeping_alive:
                self._keeping_alive.cancel()
        return await self._deliver(step, request)

    async def _get_reply(
        self, step: Step, request: Expanded, holds: bool
    ) -> Json | list[Any] | None:
        """Give a step its reply. Return the rest of the response, unless it is yet to be sent."""
        try:
            old = self._tracer.playback.take(step) if self._tracer.playback else None
            if old is None:
                return await self._ask_model(step, request, holds)
            step.origin, step.answer = Origin.REPLAYED, answers.answer_of(old)
            step.reply, step.is_cut_off = copy(old.reply), old.is_cut_off
        except NotRecordedError as error:
            step.origin, step.answer = Origin.MISSED, Failure(400, str(error), code="not_recorded")
            step.reply.fail(answers.error_of(step.answer))
            self._tracer.misses.append(str(error))
        except (ApiError, UsageError, ModelError) as error:
            refusal = as_api_error(error)
            step.reply = next((r for r in self._call.replies if r.error), step.reply)
            step.answer = answers.failure_of(refusal, self._stream.is_open)
            step.reply.error = step.reply.error or answers.error_of(step.answer)
            step.reply.progress = Progress(Status.FAILED)
            if not holds:
                self._finish(step)
                raise refusal from None
        self._finish(step)
        return None

    async def _ask_model(
        self, step: Step, request: Expanded, holds: bool
    ) -> Json | list[Any] | None:
        call, last = self._call, None
        if call.route in ROUTES:
            async with self._generating(request) as (asked, generation):
                if holds:
                    await generation.first_output()
                    self._keep_alive(step)
                elif asked.stream:
                    last = await generation.stream(self._stream)
                response = await generation.whole()
            new = [each for each in asked.notices if each not in step.reply.notices]
            step.reply.notices += new
            if len(asked.choices) > 1:  # the step keeps one reply, which stands for all
                step.reply.usage = total_usage(asked) or Usage()
        else:
            response = await self._answer_without_reply(request.fields)
            assert call.model
            step.reply.model, step.reply.usage = call.model, Usage(call.prompt_tokens)
            step.reply.progress, step.reply.notices = Progress(Status.COMPLETED), call.notices
        if step.number > 0:
            step.dollars = await call.cost(self._service.client)
        step.answer = answers.kept_of(response, step.body)
        self._finish(step)
        if holds:
            return None
        self._keep(request, response, self._asked)
        return last or response

    def _begin(self, asked: ServedRequest) -> None:
        assert self._step
        self._asked, asked.unique = asked, answers.unique_text(self._step)
        self._step.reply = next((each for each in asked.replies if not each.is_score), None) or (
            self._without_writing(self._step, asked)
        )

    @staticmethod
    def _without_writing(step: Step, asked: ServedRequest) -> Reply:
        """Return the empty reply of a request that only scores or echoes its prompt."""
        step.reply.model, step.reply.progress = asked.served.model, Progress(Status.COMPLETED)
        return step.reply

    def _finish(self, step: Step) -> None:
        self._step, step.seconds = None, time.time() - self._call.created
        self._tracer.note_reply(step)

    def _end(self) -> None:
        if step := self._step:  # the program hung up, or we are stopping
            step.is_cut_off = True
            step.reply.cancel()
            self._finish(step)

    def _keep_alive(self, step: Step) -> None:
        """Keep a stream open. A failure waits in silence, so that it can still have its status."""

        async def send_comments() -> None:
            with suppress(TimeoutError):
                while True:
                    await asyncio.sleep(_KEEP_ALIVE_S)
                    await self._stream.keep_alive()

        is_stream = step.body.route in ROUTES and step.body.value("stream") is True
        if is_stream and not (self._keeping_alive or isinstance(step.answer, Failure)):
            self._keeping_alive = asyncio.create_task(send_comments())

    async def _deliver(self, step: Step, request: Expanded) -> Json | list[Any]:
        answer, is_stream = answers.answer_of(step), request.fields.get("stream") is True
        if isinstance(answer, Failure):
            if answer.in_stream and is_stream:
                await self._stream.keep_alive()
            error = ApiError(answer.status, answer.message, answer.param, answer.code)
            error.headers["Retry-After-Ms"] = "1"  # whatever there was to wait for is over
            raise error
        response = answers.as_sent(answer, step.body, request.given)
        self._keep(request, response, None if step.withheld else self._asked)
        if is_stream and step.body.route in ROUTES:
            return self._protocol.events_of(response, request.fields)
        return response
