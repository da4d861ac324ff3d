"""Slowing a set's requests down after a 429, and speeding them up again."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.5, 30
# Requests that start together end together, and then each waits while all the others are read.
_SPREAD, _LONGEST_GAP_S = 0.85, 0.003


class Throttle:
    """A window of requests in flight, which a refusal halves and each success widens a little."""

    def __init__(self, most: int) -> None:
        self.waited_s = 0.0
        """How long it has paused since the last success."""
        self._most = most
        self._window = float(most)
        self._in_flight = 0
        self._round = 0
        self._resume_at = self._latest_start = self._gap_s = 0.0
        self._gate = asyncio.Lock()
        self._freed = asyncio.Event()

    @property
    def paused_s(self) -> float:
        """The time until requests go out again."""
        return max(0.0, self._resume_at - asyncio.get_running_loop().time())

    @asynccontextmanager
    async def admit(self) -> AsyncIterator[int]:
        """Wait for a free slot, and yield the round's number, which `refused` needs."""
        async with self._gate:
            while self.paused_s or self._in_flight >= int(self._window):
                self._freed.clear()
                await (asyncio.sleep(self.paused_s) if self.paused_s else self._freed.wait())
            self._in_flight += 1
        clock = asyncio.get_running_loop().time
        self._latest_start = began = max(clock(), self._latest_start + self._gap_s)
        try:
            await asyncio.sleep(began - clock())
            yield self._round
            self._gap_s = min(_LONGEST_GAP_S, _SPREAD * (clock() - began) / self._most)
        finally:
            self._in_flight -= 1
            self._freed.set()

    def succeeded(self) -> None:
        self.waited_s = 0
        self._window = min(self._most, self._window + 1 / self._window)

    def refused(self, round_sent: int, after_s: float | None) -> None:
        """Pause. Requests that went out together count as one refusal."""
        if round_sent == self._round:
            self._round += 1
            self._window = max(1, self._window / 2)
            # With no word from the server, each wait is as long as all those before it.
            after_s = after_s or min(_LONGEST_WAIT_S, max(_FIRST_WAIT_S, self.waited_s))
            self.waited_s += after_s
        self._resume_at = max(self._resume_at, asyncio.get_running_loop().time() + (after_s or 0))
