"""Giving up on a model that answers nothing, whatever it is asked."""

import asyncio
from collections.abc import Callable

from playground.client.call import Call
from playground.client.model_client import ModelClient
from playground.core.errors import ErrorKind, ModelError
from playground.core.events import Event, PartDelta, Token
from playground.core.messages import Message
from playground.core.reply import Reply

PROBE = (Message.of("user", "Say OK."),)
_FAILURES_BEFORE_A_PROBE = 100
_SOONER = {ErrorKind.AUTH: 1, ErrorKind.RATE_LIMIT: 1, ErrorKind.PERMISSION: 10}


class CircuitBreaker:
    """Trips when a harmless probe fails just as the requests before it did.

    Failures alone never trip it, since any number of bad requests may lie side by side.
    """

    def __init__(self, client: ModelClient, make_probe: Callable[[], Reply], requests: int) -> None:
        self.error: ModelError | None = None
        """The error that tripped the breaker, or None while requests may be sent."""
        self._client, self._make_probe = client, make_probe
        self._requests = requests
        self._failures = 0
        self._sooner = dict(_SOONER)
        self._probing = asyncio.Lock()

    async def allows(self) -> bool:
        async with self._probing:
            return self.error is None

    def succeeded(self) -> None:
        """Record a success. It resets the breaker, even if it was sent before that tripped."""
        self.error, self._failures = None, 0

    async def failed(self, error: ModelError) -> None:
        async with self._probing:
            self._failures += 1
            sooner = self._sooner.get(error.kind)
            due = min(sooner, self._requests) if sooner else _FAILURES_BEFORE_A_PROBE
            if self.error or self._failures < due:
                return
            if (refusal := await self.probe()) and refusal.kind is error.kind:
                self.error = refusal
            else:
                self._failures = 0
                self._sooner.pop(error.kind, None)  # or each such request would cost a probe

    async def probe(self) -> ModelError | None:
        """Send a probe, stop it at its first token, and return its error if it failed."""

        def stop_early(event: Event) -> None:
            if isinstance(event, Token | PartDelta):
                asyncio.get_running_loop().call_soon(call.cancel)

        call: Call = self._client.start(
            self._make_probe(), stop_early, not_retried=[ErrorKind.RATE_LIMIT]
        )
        return (await call.wait()).error
