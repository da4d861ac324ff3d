"""Background work in which a new job cancels the one before it."""

from collections.abc import Awaitable, Callable
from typing import Any

from textual.widget import Widget

REQUESTS = "requests"
"""The group of the workers that wait for a model, with no time limit."""


def start_latest(widget: Widget, group: str, work: Callable[[], Awaitable[None]]) -> None:
    """Run `work` in a worker, and cancel the widget's earlier workers in `group`."""
    untyped: Any = work
    widget.run_worker(untyped, group=group, exclusive=True)
