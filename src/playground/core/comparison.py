"""What is worth keeping of a workbench: how it is set up, and what was said."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from playground.core.conversation_tree import ConversationTree
from playground.core.params import Value
from playground.core.reply import Reply
from playground.core.request import Mode, ModelRef
from playground.core.text import excerpt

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
    trees: Sequence[ConversationTree]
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

    def open_panes(self) -> list[tuple[PaneSetup, ConversationTree]]:
        pairs = zip(self.lineup.panes, self.trees, strict=True)
        return [(pane, tree) for pane, tree in pairs if not pane.closed]

    def replies(self) -> Iterator[Reply]:
        """One that several panes share comes several times."""
        for tree in self.trees:
            for turn in tree.turns:
                yield turn.reply
                yield from turn.scores.values()
