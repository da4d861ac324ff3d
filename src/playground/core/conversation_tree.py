"""A pane's conversation: a tree of turns, of which one path is displayed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import takewhile
from typing import NamedTuple

from playground.core.attribution import Attribution
from playground.core.events import Status
from playground.core.messages import Message
from playground.core.reply import Reply
from playground.core.request import ModelRef
from playground.core.samples import Samples
from playground.core.token_place import ANSWER, TokenPlace


class Origin(StrEnum):
    ASKED = "asked"
    CONTINUED = "continued"
    BRANCHED = "branched"
    FORKED = "forked"
    """The reply was made to begin with another pane's text."""
    EDITED = "edited"
    SCORED = "scored"
    """The reply is the score of a text, which is no part of the conversation."""


class MutedMessage(NamedTuple):
    """A message that stays in a conversation, but is not sent."""

    place: int
    """How many sent messages come before it, after the system prompt. -1 is before that."""
    message: Message


@dataclass(eq=False)
class Turn:
    """A prompt and one attempt to answer it. Turns with the same parent are its other attempts."""

    reply: Reply
    parent: "Turn | None" = None
    origin: Origin = Origin.ASKED
    source: "Turn | None" = None
    """The attempt that it continues or branches from."""
    at: int = 0
    """How many of the source's tokens it kept."""
    scores: dict[ModelRef, Reply] = field(default_factory=dict)
    """The reply's text as other models score it."""
    tinted_by: ModelRef | None = None
    section: int = ANSWER
    """The section of the source that `at` counts in."""
    muted: tuple[MutedMessage, ...] = ()
    attributions: list[Attribution] = field(default_factory=list)
    samples: Samples | None = None

    @classmethod
    def of(cls, reply: Reply) -> "Turn":
        """Return a first turn for a reply that was saved without one."""
        if reply.is_score:
            return cls(reply, origin=Origin.SCORED)
        return cls(reply, origin=Origin.EDITED if reply.is_edited else Origin.ASKED)

    @property
    def message(self) -> Message:
        """The message that the reply answers."""
        return self.reply.request.messages[-1]

    @property
    def prompt(self) -> str:
        return self.message.text

    @property
    def messages(self) -> tuple[Message, ...]:
        """What this turn adds: its prompt, or the results of the last reply's tool calls.

        A first turn adds all but the system prompt, which can be a whole conversation.
        """
        messages = self.reply.request.messages
        if self.parent is None:
            return messages[1:] if messages[0].role == "system" and messages[1:] else messages
        results = takewhile(lambda message: message.role == "tool", reversed(messages))
        return messages[-max(1, len(list(results))) :]

    @property
    def earlier_messages(self) -> tuple[Message, ...]:
        return self.messages[:-1]

    @property
    def place(self) -> TokenPlace:
        """Where it branches from its source."""
        return TokenPlace(self.section, self.at)

    @property
    def shown(self) -> Reply:
        """The reply whose tokens are displayed: its own, or a complete score of it."""
        return self.tint if self.tint and self.tint.status is Status.COMPLETED else self.reply

    @property
    def tint(self) -> Reply | None:
        return self.scores.get(self.tinted_by) if self.tinted_by else None

    @property
    def lineage(self) -> list["Turn"]:
        """The turns from the first to this one."""
        turns = [self]
        while parent := turns[-1].parent:
            turns.append(parent)
        return turns[::-1]


class ConversationTree:
    """All the turns and attempts of one pane, and the `path` through them that is displayed."""

    def __init__(self) -> None:
        self.turns: list[Turn] = []
        """Every turn in order of creation, so a parent comes before its children."""
        self.path: list[Turn] = []
        self._children: dict[Turn | None, list[Turn]] = defaultdict(list)
        self._last_shown: dict[Turn | None, Turn] = {}

    @property
    def current(self) -> Turn | None:
        return self.path[-1] if self.path else None

    @property
    def last_asked(self) -> Turn | None:
        return next((t for t in reversed(self.path) if t.origin is not Origin.SCORED), None)

    def add(self, turn: Turn, show: bool = True) -> Turn:
        self.turns.append(turn)
        self._children[turn.parent].append(turn)
        self._last_shown[turn.parent] = turn
        if show:
            self.show(turn)
        return turn

    def show(self, turn: Turn) -> None:
        """Show `turn`, and whatever followed it when it was last displayed."""
        self.path = turn.lineage
        self._last_shown |= {each.parent: each for each in self.path}
        while following := self._last_shown.get(self.path[-1]):
            self.path.append(following)

    def end_at(self, turn: Turn) -> None:
        """Show `turn`, and nothing after it."""
        self._last_shown.pop(turn, None)
        self.show(turn)

    def children(self, parent: Turn | None) -> Sequence[Turn]:
        return self._children.get(parent, ())

    def attempts(self, turn: Turn) -> Sequence[Turn]:
        return self.children(turn.parent)

    def show_sibling(self, turn: Turn, by: int, at: int | None = None) -> Turn:
        """Show a neighbouring attempt. At a branch point, only those that diverge there count."""
        attempts = self.attempts(turn)
        if at in self.branch_points(turn):
            same = (
                t for t in attempts if t.reply.tokens.texts[:at] == turn.reply.tokens.texts[:at]
            )
            attempts = [other for other in same if at in self.branch_points(other)]
        other = attempts[(attempts.index(turn) + by) % len(attempts)]
        self.show(other)
        return other

    def copy_path(self, turn: Turn | None) -> Turn | None:
        """Copy another tree's conversation up to `turn`, where this one lacks it, and show it."""
        own = None
        for other in turn.lineage if turn else ():
            own = next((t for t in self.children(own) if t.reply is other.reply), None) or self.add(
                replace(
                    other,
                    parent=own,
                    source=None,
                    scores={},
                    tinted_by=None,
                    attributions=[],
                    samples=None,
                ),
                show=False,
            )
        if own:
            self.end_at(own)
        return own

    def branch_points(self, turn: Turn, section: int = ANSWER) -> set[int]:
        """Return the tokens in a section of `turn` at which another attempt branches off."""
        shared: dict[Turn, TokenPlace] = {}  # how far, with each attempt that it descends from
        ancestor, reach = turn, TokenPlace(section + 1, 0)
        points = set()
        while True:
            shared[ancestor] = reach
            if ancestor.source is None:
                break
            if ancestor.origin is Origin.BRANCHED and ancestor.place < reach:
                points.add(ancestor.place)
            ancestor, reach = ancestor.source, min(reach, ancestor.place)
        points |= {
            other.place
            for other in self.attempts(turn)
            if other.origin is Origin.BRANCHED
            and other.source in shared
            and other.place < shared[other.source]
        }
        return {place.at for place in points if place.section == section}

    def walk(self) -> Iterator[tuple[int, Turn]]:
        """Yield every turn with its depth, each under the one that it follows or branches from."""
        under: dict[Turn | None, list[Turn]] = defaultdict(list)
        for turn in sorted(self.turns, key=lambda turn: turn.source is None):  # branches first
            under[turn.source or turn.parent].append(turn)
        waiting = [(0, turn) for turn in reversed(under[None])]
        while waiting:
            depth, turn = waiting.pop()
            yield depth, turn
            waiting += [(depth + 1, child) for child in reversed(under[turn])]
