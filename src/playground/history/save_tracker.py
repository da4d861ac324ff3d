"""Tracking what history already has of a run, so that only the rest is written."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from playground.core.messages import Message
from playground.core.reply import Reply
from playground.core.token_list import Columns
from playground.history import records

_MOST_TOKENS_IN_A_CHUNK = 4096


class Run(NamedTuple):
    """One entry of history: some replies, and an outline of how they belong together."""

    kind: str
    """Says how to read the outline. The panes' runs are of the kind "comparison"."""
    name: str
    title: str
    """What the run is listed as while it has no name."""
    models: list[str]
    created: float
    replies: Iterable[Reply]
    outline: Callable[[Mapping[Reply, int]], str]
    """Writes the outline as JSON, given the number under which each reply is saved."""
    listed_as: str = ""
    """A narrower kind to list it as. A run of `why` is stored as a comparison, for example."""


class RunVersion(NamedTuple):
    id: int
    revision: int
    """Changes with every write, and so tells whether anyone else has written there since."""


class _SavedState(NamedTuple):
    """A reply's token counts and status at a save. Within one revision, a reply only grows."""

    revision: int = 0
    token_counts: tuple[int, ...] = ()
    request: object = None
    state: object = None


class ReplyUpdate(NamedTuple):
    number: int
    request: tuple[records.SavedRequest, tuple[Message, ...]] | None
    """The request and its messages, or None if they have not changed."""
    outcome: records.Outcome
    parts: list[records.PartHeader]
    new_tokens: list[tuple[int, Columns]]
    """Chunks of tokens, each after the number of its part."""
    replaces_tokens: bool
    """Whether those are all of the reply's tokens, in place of the ones that were saved."""
    ended: bool


@dataclass(frozen=True)
class RunUpdate:
    """What is to be written. It shares nothing that can still change, so any thread may do it."""

    version: RunVersion | None
    run: Run
    outline: str
    replies: list[ReplyUpdate]
    states: dict[Reply, _SavedState]


@dataclass
class SaveTracker:
    version: RunVersion | None = None
    """The run's ID and revision in history, or None until it has been saved."""
    _numbers: dict[Reply, int] = field(default_factory=dict)
    _states: dict[Reply, _SavedState] = field(default_factory=dict)
    _outline: str = ""

    @classmethod
    def of_saved(cls, version: RunVersion, replies: list[Reply], outline: str) -> "SaveTracker":
        numbers = {reply: number for number, reply in enumerate(replies)}
        return cls(version, numbers, {reply: _saved_state(reply) for reply in replies}, outline)

    def unsaved(self, run: Run) -> RunUpdate | None:
        """Return what history lacks of `run`, or None if it lacks nothing."""
        for reply in run.replies:
            self._numbers.setdefault(reply, len(self._numbers))
        states = {r: now for r in self._numbers if (now := _saved_state(r)) != self._states.get(r)}
        outline = run.outline(self._numbers)
        if not self._numbers or (not states and outline == self._outline):
            return None
        replies = [self._update_of(reply, state) for reply, state in states.items()]
        return RunUpdate(self.version, run, outline, replies, states)

    def mark_saved(self, update: RunUpdate, version: RunVersion) -> None:
        self.version, self._outline = version, update.outline
        self._states |= update.states

    def forget(self) -> None:
        """Have the next update hold the whole run, as a new entry."""
        self.version, self._states, self._outline = None, {}, ""

    def _update_of(self, reply: Reply, now: _SavedState) -> ReplyUpdate:
        before = self._states.get(reply, _SavedState())
        revised = before.revision != now.revision
        counts = zip_longest(() if revised else before.token_counts, now.token_counts, fillvalue=0)
        new_tokens = [
            (number, reply.parts[number].columns(at, min(end, at + _MOST_TOKENS_IN_A_CHUNK)))
            for number, (start, end) in enumerate(counts)
            for at in range(start, end, _MOST_TOKENS_IN_A_CHUNK)
        ]
        request = (records.request_of(reply), reply.request.messages)
        return ReplyUpdate(
            self._numbers[reply],
            None if now.request == before.request else request,
            records.outcome_of(reply),
            [records.header_of(part) for part in reply.parts],
            new_tokens,
            revised,
            not reply.running,
        )


def _saved_state(reply: Reply) -> _SavedState:
    headers = [(part.id, part.name, part.provider_data, part.problems) for part in reply.parts]
    return _SavedState(
        reply.revision,
        tuple(part.token_count for part in reply.parts),
        (reply.request, reply.request_record),
        (reply.status, reply.label, reply.usage, reply.billing, len(reply.notices), headers),
    )
