"""Waiting out a lock or a full disk before a command ends, so that what it holds gets saved."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from playground.history.database import UnavailableError

RETRY_S = 0.5
BRIEF_PATIENCE_S = 3
"""How long each try waits for a lock, for a writer that tries again by itself."""


async def wait_out(
    save: Callable[[], Awaitable[Exception | None]],
    warn: Callable[[str], None],
    given_up: asyncio.Event,
) -> Exception | None:
    """Call `save` until it returns no error, or one not worth more waiting, and return that."""
    began, is_told = time.monotonic(), False
    while isinstance(error := await save(), UnavailableError):
        if given_up.is_set() or time.monotonic() - began >= error.patience_s:
            break
        if not is_told:
            is_told = True
            warn(_format_wait(error))
        with suppress(TimeoutError):
            await asyncio.wait_for(given_up.wait(), RETRY_S)
    return error


def _format_wait(error: UnavailableError) -> str:
    return f"Waiting up to {error.patience_s:.0f} s to save to history. Ctrl+C gives up."
