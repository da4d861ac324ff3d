"""What is worth keeping of a workbench: how it is set up, and what was said."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from playground.core.params import Value
from playground.core.reply import Reply
from playground.core.request import Mode, ModelRef
from playground.core.text import excerpt
from playground.core.thread import Thread

_TITLE_LENGTH = 80


@dataclass(frozen=True)
class PaneSetup:
    model: ModelRef
    enabled: bool = True
    overrides: Mapping[str, Value | None] = field(default_factory=dict)
    system: str | None = None
    """None follows the shared one."""
    closed: bool = False
    """Out of sight, but its replies are kept."""


@dataclass(frozen=True)
class Lineup:
    panes: Sequence[PaneSetup] = ()
    params: Mapping[str, Value] = field(default_factory=dict)
    mode: Mode = Mode.CHAT
    system: str = ""
    prefill: str = ""
    sequential: bool = False


@dataclass(frozen=True)
class Comparison:
    lineup: Lineup
    threads: Sequence[Thread]
    """One for each of the line-up's panes."""
    name: str = ""
    """The user's own."""
    created: float = field(default_factory=time.time)

    @property
    def title(self) -> str:
        first = min(self.replies(), key=lambda reply: reply.created, default=None)
        if self.name or first is None:
            return self.name
        start = first.request.start
        text = first.request.messages[-1].text or (start.given if start else "")
        return excerpt(text, _TITLE_LENGTH)

    def open_panes(self) -> list[tuple[PaneSetup, Thread]]:
        pairs = zip(self.lineup.panes, self.threads, strict=True)
        return [(pane, thread) for pane, thread in pairs if not pane.closed]

    def replies(self) -> Iterator[Reply]:
        """One that several panes share comes several times."""
        for thread in self.threads:
            for turn in thread.turns:
                yield turn.reply
                yield from turn.scores.values()
