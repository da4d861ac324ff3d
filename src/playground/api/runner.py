"""What `Client` and `AsyncClient` share: the model client on its own thread, and its calls."""

import asyncio
import threading
import warnings
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from playground.api import reply as public
from playground.api.background import BackgroundLoop
from playground.api.history import CallHistory
from playground.client.call import Call
from playground.client.model_client import ModelClient
from playground.config.credentials import Credentials
from playground.config.loading import Config
from playground.core.conversation_tree import Origin, Turn
from playground.core.errors import UsageError
from playground.core.events import Event, Status, Token
from playground.core.reply import Reply
from playground.core.token_list import TokenList
from playground.providers.registry import Registry

Result = TypeVar("Result")
_CLOSED = "This client is closed, or was made in another process. Make a new one."


class Runner:
    """Owns the event loop on which one client's requests run, and its models stay loaded."""

    def __init__(self, config: Config, history: bool, sequential: bool) -> None:
        self.config = config
        self.client = ModelClient(Registry(config.providers, Credentials()))
        self.client.limiter.sequential = sequential
        self.history = CallHistory() if history else None
        self.loop = BackgroundLoop("playground")
        self.closed = False
        self.jobs: set[Job] = set()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._closing = threading.Lock()

    def start(self, reply: Reply) -> "Job":
        with self._closing:  # so that no job reaches the loop after it has stopped
            if self.closed or not self.loop.running:
                raise UsageError(_CLOSED)
            return Job(self, reply)

    def submit(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> Future[Result]:
        """Start work that makes many requests. Closing the client cancels it."""

        async def tracked() -> Result:
            self._tasks.add(task := asyncio.create_task(work()))
            task.add_done_callback(self._tasks.discard)
            return await task

        with self._closing:
            if self.closed or not self.loop.running:
                raise UsageError(_CLOSED)
            return self.loop.submit(tracked())

    def close(self) -> None:
        """Cancel every call and end every worker, and return once that is done."""
        with self._closing:
            if not self.closed and self.loop.running:
                self.closed = True
                self.loop.stop_after(self._shut_down())
        self.loop.join()

    async def _shut_down(self) -> None:
        for task in self._tasks:
            if not task.cancelling():  # a second cancel would break into its saving
                task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.client.aclose()
        await asyncio.gather(*(asyncio.wrap_future(job.done) for job in self.jobs))
        if self.history:
            await self.history.aclose()


class Job:
    """One call, which any thread may read from, wait for or cancel."""

    def __init__(self, runner: Runner, reply: Reply) -> None:
        self.reply = public.Reply(reply)
        self.cancelled = False
        """Whether the caller cancelled it, and so expects no more of it."""
        self.done = _uncancellable()
        """Set once the reply has ended and is saved."""
        self._ended = threading.Event()
        self._runner = runner
        self._reply = reply
        self._call: Call | None = None
        self._waiters: deque[Future[None]] = deque()
        self._warning = ""
        runner.loop.submit(self._run())

    def cancel(self) -> None:
        if not (self.cancelled or self.done.done()) and self._runner.loop.running:
            self.cancelled = True
            with suppress(RuntimeError):  # the loop has just closed, and cancelled it already
                self._runner.loop.call(self._cancel_call)

    def wait_for_end(self) -> None:
        """Block until a reply that was cancelled has ended, which takes a moment."""
        if self.cancelled and self._runner.loop.running:
            self._ended.wait()

    @property
    def answer(self) -> TokenList:
        """The answer's tokens. It is a new list if what had come turns out to be reasoning."""
        return self._reply.tokens

    def more_than(self, answer: TokenList, count: int) -> Future[None]:
        """Return a future that is set once there is more to read than `count` of `answer`."""
        if not (self._runner.loop.running or self.done.done()):
            raise UsageError(_CLOSED)
        self._waiters.append(waiter := _uncancellable())
        if self.answer is not answer or len(answer) > count or self.done.done():
            self._wake_waiters()
        return waiter

    def result(self) -> public.Reply:
        """Return the reply of a call that is done, or raise its failure."""
        if warning := self._warning:
            self._warning = ""
            warnings.warn(warning, RuntimeWarning, stacklevel=4)
        if error := self.reply.error:
            error.reply = self.reply
            raise error
        if self._reply.status is Status.CANCELLED and not self.cancelled:
            raise UsageError("The client was closed before this reply ended.")
        return self.reply

    async def _run(self) -> None:
        runner = self._runner
        runner.jobs.add(self)
        try:
            if not (runner.closed or self.cancelled):
                self._call = runner.client.start(self._reply, self._note_event)
                await self._call.wait()
                self._ended.set()
                if runner.history:
                    origin = Origin.SCORED if self._reply.is_score else Origin.ASKED
                    _, self._warning = await runner.history.save(Turn(self._reply, origin=origin))
        finally:
            self._reply.cancel()
            self._ended.set()
            runner.jobs.discard(self)
            self.done.set_result(None)
            self._wake_waiters()

    def _cancel_call(self) -> None:
        if self._call:
            self._call.cancel()

    def _note_event(self, event: Event) -> None:
        if isinstance(event, Token):
            self._wake_waiters()

    def _wake_waiters(self) -> None:
        with suppress(IndexError):  # another thread may take the last one
            while self._waiters:
                self._waiters.popleft().set_result(None)


def _uncancellable() -> Future[None]:
    """Return a future that a waiter's cancellation leaves alone, so that it can always be set."""
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()
    return future
