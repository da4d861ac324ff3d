"""Keys go before streams.

A key takes a dozen turns of the event loop to be painted, and under load each turn reads every
stream. So fast streams stand still from a key's arrival until it is painted.
"""

import asyncio
import time

_LONGEST_S, _POLL_S = 0.1, 0.005


class RightOfWay:
    def __init__(self) -> None:
        self._until = 0.0

    def claim(self) -> None:
        """Hold streams up, for a limited time. Any thread may call it."""
        self._until = time.monotonic() + _LONGEST_S

    def release(self) -> None:
        self._until = 0.0

    async def give_way(self) -> None:
        """Wait out the present claim. Later ones do not lengthen the wait, so no stream starves."""
        until = self._until
        while self._until and time.monotonic() < until:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_S)


KEYS = RightOfWay()
"""There is one, as there is one terminal."""
