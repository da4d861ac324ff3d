"""Work that a widget starts, of which only the latest counts."""

from collections.abc import Awaitable, Callable
from typing import Any

from textual.widget import Widget


def start_latest(widget: Widget, group: str, work: Callable[[], Awaitable[None]]) -> None:
    """It takes a function, since a coroutine that is cancelled before it starts would warn."""
    untyped: Any = work
    widget.run_worker(untyped, group=group, exclusive=True)
