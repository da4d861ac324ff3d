"""What `Client` and `AsyncClient` share: the model client on its own thread, and its calls."""

import asyncio
import threading
import warnings
from collections import deque
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from playground.api.background import BackgroundLoop
from playground.api.models import Model, is_base, is_in_memory
from playground.client.call import Call
from playground.client.model_client import ModelClient
from playground.client.repeated_sampling import draw_samples
from playground.config.credentials import Credentials
from playground.config.loading import Config
from playground.core.comparison import comparison_of
from playground.core.conversation_tree import Turn
from playground.core.errors import UsageError
from playground.core.events import Event, Status, Token
from playground.core.reply import Reply
from playground.core.request import ModelRef
from playground.core.samples import Samples
from playground.core.token_list import TokenList
from playground.history.entries import History, history_path
from playground.providers.registry import Registry
from playground.reports import public_reply as public
from playground.runs.saving import HistoryWriter, save_comparison

Result = TypeVar("Result")
_CLOSED = "This client is closed, or was made in another process. Make a new one."


class Runner:
    """Owns the event loop on which one client's requests run, and its models stay loaded."""

    def __init__(self, config: Config, history: bool, sequential: bool) -> None:
        self.config = config
        self.client = ModelClient(Registry(config.providers, Credentials(), config.keep_loaded))
        self.client.limiter.sequential = sequential
        self.history = HistoryWriter(History(history_path())) if history else None
        self.loop = BackgroundLoop("playground")
        self.closed = False
        self.pending: set[PendingReply] = set()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._closing = threading.Lock()

    def start(self, reply: Reply, name: str) -> "PendingReply":
        with self._closing:  # so that no call reaches the loop after it has stopped
            if self.closed or not self.loop.running:
                raise UsageError(_CLOSED)
            return PendingReply(self, reply, name)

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

    def resolve(self, model: Model, options: Mapping[str, Any]) -> ModelRef:
        registry = self.client.registry
        placement = {key: options[key] for key in ("device", "dtype") if options.get(key)}
        if is_in_memory(model):
            if placement:
                raise UsageError("A model in memory runs where it is. Move it with model.to().")
            return registry.lend(model[0], model[1], is_base(model))
        if not isinstance(model, str):
            raise TypeError(
                'A model is named by text, such as "demo:trigram", or is a pair (model, '
                f"tokenizer), and not a {type(model).__name__}."
            )
        return registry.placed(registry.resolve(model), **placement)

    async def finish(self, reply: Reply) -> None:
        """Send a reply's request and wait for its end. A failure is raised with what had come."""
        shown = public.Reply(await self.client.start(reply).wait())
        if error := shown.error:
            error.reply = shown
            raise error

    async def sample(self, reply: Reply, count: int, name: str) -> public.Reply:
        await self.finish(reply)
        await draw_samples(self.client, reply, count, samples := Samples())
        if warning := await self.save(Turn(reply, samples=samples), name):
            warnings.warn(warning, RuntimeWarning, stacklevel=1)
        return public.Reply(reply, samples)

    async def save(self, turn: Turn, name: str) -> str:
        """Save a turn as a comparison with one pane, and return any warning for the caller."""
        said: list[str] = []
        if self.history:
            write = partial(save_comparison, replace(comparison_of([turn]), name=name))
            await asyncio.shield(self.history.save("reply", said.append, write))
        return " ".join(said)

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
        await asyncio.gather(*(asyncio.wrap_future(pending.done) for pending in self.pending))
        if self.history:
            await self.history.aclose()


class PendingReply:
    """One call, which any thread may read from, wait for or cancel."""

    def __init__(self, runner: Runner, reply: Reply, name: str) -> None:
        self.reply = public.Reply(reply)
        self.cancelled = False
        """Whether the caller cancelled it, and so expects no more of it."""
        self.done = _uncancellable()
        """Set once the reply has ended and is saved."""
        self._ended = threading.Event()
        self._runner = runner
        self._reply, self._name = reply, name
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
        runner.pending.add(self)
        try:
            if not (runner.closed or self.cancelled):
                self._call = runner.client.start(self._reply, self._note_event)
                await self._call.wait()
                self._ended.set()
                self._warning = await runner.save(Turn.of(self._reply), self._name)
        finally:
            self._reply.cancel()
            self._ended.set()
            runner.pending.discard(self)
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
