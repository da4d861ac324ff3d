"""The trace that the app shows, and the running program that it may be attached to."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from playground.core.reply import Reply
from playground.session.workbench import Workbench

if TYPE_CHECKING:
    from playground.runs.trace.steps import Step, Trace
    from playground.server.tracing import Stop, Tracer


class Program(NamedTuple):
    tracer: "Tracer"
    run: Callable[[], Awaitable[None]]
    """Lends the program the terminal, until it stops again or ends."""
    exited: asyncio.Future[int]


@dataclass(eq=False)
class OpenTrace:
    trace: "Trace"
    number: int | None = None
    program: Program | None = None
    place: int = 0
    """The index of the chosen step."""
    opened: "tuple[Reply, Step] | None" = None
    """The step that was last put in the panes, after the copy of its reply that they got."""
    edits: "dict[Step, Reply]" = field(default_factory=dict)
    """What the user has written for a held step, to be released in place of its own reply."""

    @property
    def chosen(self) -> "Step | None":
        return self.trace.steps[self.place] if self.trace.steps else None

    @property
    def stops(self) -> "list[Stop]":
        return self.program.tracer.stops if self.program and not self.program.exited.done() else []

    @property
    def tab_text(self) -> str:
        return f"● step {stops[0].step.number}" if (stops := self.stops) else ""

    def stop_at(self, step: "Step | None") -> "Stop | None":
        return next((stop for stop in self.stops if stop.step is step), None)

    def is_original(self, reply: Reply) -> bool:
        return self.opened is not None and reply is self.opened[0]

    def step_in(self, workbench: Workbench) -> "Step | None":
        """Return the step that the panes hold, unless another conversation has replaced it."""
        is_there = any(map(self.is_original, workbench.comparison.replies()))
        return self.opened[1] if self.opened and is_there else None

    def stop_in(self, workbench: Workbench) -> "Stop | None":
        return self.stop_at(self.step_in(workbench)) if self.stops else None

    def choose(self, place: int) -> None:
        self.place = max(0, min(place, len(self.trace.steps) - 1))
