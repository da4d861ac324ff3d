"""The set that the app has open. It goes on running while the panes are on show."""

import asyncio
from collections.abc import Callable

from playground.client.model_client import ModelClient
from playground.core.errors import UsageError
from playground.runs.eval.row_comparison import OpenedRow
from playground.runs.eval.runner import SetRunner
from playground.runs.eval.set_run import SetRun
from playground.tui.sets.selection import Selection

_TICK_S = 0.25


class OpenSet:
    def __init__(self, run: SetRun, client: ModelClient) -> None:
        self.run = run
        self.selection = Selection(run)
        self.jobs: int | None = None
        self.runner: SetRunner | None = None
        """The runner, for as long as it runs."""
        self.opened: OpenedRow | None = None
        """The row that was last opened in the panes."""
        self.on_tick: Callable[[], None] = lambda: None
        self.on_end: Callable[[list[Exception]], None] = lambda halts: None
        self._client = client
        self._sending: asyncio.Task[None] | None = None
        self._watching: asyncio.Task[None] | None = None

    @property
    def lacking(self) -> int:
        return self.run.board.states.size - self.run.board.answered

    @property
    def tab_text(self) -> str:
        board = self.run.board
        return (
            f"{100 * (board.answered + board.failed) // board.states.size}%" if self.runner else ""
        )

    def start(self) -> None:
        if self.runner or not self.lacking:
            raise UsageError("It is running." if self.runner else "Every request has its answer.")
        self.runner = SetRunner(self.run, self._client, self.jobs)
        self._sending = asyncio.create_task(self.runner.run())
        self._watching = asyncio.create_task(self._watch(self.runner, self._sending))

    async def stop(self) -> None:
        """Cancel what is in flight, and return once the rest is saved."""
        if self._sending and self._watching:
            if not self._sending.cancelling():  # a second cancel would break into its saving
                self._sending.cancel()
            await asyncio.shield(self._watching)

    async def aclose(self) -> None:
        self.on_tick, self.on_end = lambda: None, lambda halts: None
        await self.stop()
        await asyncio.to_thread(self.run.close)

    async def _watch(self, runner: SetRunner, sending: asyncio.Task[None]) -> None:
        while not sending.done():
            self.on_tick()
            await asyncio.wait([sending], timeout=_TICK_S)
        self.runner = None
        if not sending.cancelled() and isinstance(error := sending.exception(), Exception):
            runner.halts.append(error)
        self.on_tick()
        self.on_end(runner.halts)
