"""An event loop on a thread of its own."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")


class _DaemonThreads(ThreadPoolExecutor):
    """Runs each job on a daemon thread of its own.

    The standard pool takes no work once the main thread has ended, and waits at exit for a job
    that blocks. asyncio accepts only a subclass of it.
    """

    def submit(
        self, function: Callable[..., Result], /, *arguments: Any, **named: Any
    ) -> Future[Result]:
        future: Future[Result] = Future()

        def work() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*arguments, **named))
                except BaseException as error:
                    future.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return future


class BackgroundLoop:
    """Runs work for callers on any thread, whether or not they have an event loop themselves.

    Replies are timed here, so a caller that is slow to read a stream does not change its figures.
    """

    def __init__(self, name: str) -> None:
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(_DaemonThreads())
        # A daemon, since Python waits for other threads before it runs the clean-up at exit.
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    @property
    def running(self) -> bool:
        """Whether it takes work. It does not once it has stopped, or in a forked process."""
        return self._thread.is_alive()

    def submit(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        """Start `work` on the loop. Cancelling the future cancels it."""
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def call(self, function: Callable[[], Result]) -> Future[Result]:
        async def work() -> Result:
            return function()

        return self.submit(work())

    def stop_after(self, work: Coroutine[Any, Any, None]) -> None:
        self.submit(work).add_done_callback(
            lambda _: self._loop.call_soon_threadsafe(self._loop.stop)
        )

    def join(self) -> None:
        if threading.current_thread() is not self._thread:  # the garbage collector runs anywhere
            self._thread.join()

    def _run(self) -> None:
        try:
            self._loop.run_forever()
            while tasks := asyncio.all_tasks(self._loop):  # these only have a result to deliver
                self._loop.run_until_complete(asyncio.wait(tasks))
            self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        finally:
            self._loop.close()
