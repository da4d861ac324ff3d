"""What history already has of a comparison, so that only the rest is written."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from playground.core.comparison import Comparison
from playground.core.reply import Reply
from playground.core.token_list import Columns
from playground.storage import records

_MOST_TOKENS = 4096


class TokenChunk(msgspec.Struct):
    """What a reply gained between two saves."""

    tokens: Columns
    reasoning: str
    reasoning_ids: list[int]


class _Texts(msgspec.Struct, array_like=True):
    texts: list[str]


class Words(msgspec.Struct):
    """A stretch without its figures, which is far quicker to read."""

    tokens: _Texts
    reasoning: str
    reasoning_ids: list[int]


class _Mark(NamedTuple):
    tokens: int = 0
    reasoning: int = 0
    reasoning_ids: int = 0
    asked: object = None
    state: object = None


class Growth(NamedTuple):
    number: int
    asked: records.Asked | None
    """None if it has not changed."""
    outcome: dict[str, Any]
    stretches: list[TokenChunk]
    ended: bool


class Ticket(NamedTuple):
    id: int
    revision: int
    """Tells whether anyone else has written there since."""


@dataclass(frozen=True)
class Change:
    """Shares nothing that can still change, so another thread may write it."""

    ticket: Ticket | None
    name: str
    title: str
    models: list[str]
    created: float
    outline: bytes
    growth: list[Growth]
    marks: dict[Reply, _Mark]


@dataclass
class SaveTracker:
    ticket: Ticket | None = None
    _numbers: dict[Reply, int] = field(default_factory=dict)
    _marks: dict[Reply, _Mark] = field(default_factory=dict)
    _outline: bytes = b""

    @classmethod
    def of_saved(cls, ticket: Ticket, replies: list[Reply], outline: bytes) -> "SaveTracker":
        numbers = {reply: number for number, reply in enumerate(replies)}
        return cls(ticket, numbers, {reply: _mark(reply) for reply in replies}, outline)

    def change(self, comparison: Comparison) -> Change | None:
        for reply in comparison.replies():
            self._numbers.setdefault(reply, len(self._numbers))
        marks = {r: mark for r in self._numbers if (mark := _mark(r)) != self._marks.get(r)}
        outline = msgspec.json.encode(records.outline_record(comparison, self._numbers))
        if not self._numbers or (not marks and outline == self._outline):
            return None
        models = [*dict.fromkeys(str(pane.model) for pane, _ in comparison.open_panes())]
        growth = [self._growth(reply, mark) for reply, mark in marks.items()]
        title = Comparison(comparison.lineup, comparison.trees).title
        return Change(
            self.ticket, comparison.name, title, models, comparison.created, outline, growth, marks
        )

    def settle(self, change: Change, ticket: Ticket) -> None:
        self.ticket, self._outline = ticket, change.outline
        self._marks |= change.marks

    def forget(self) -> None:
        """The next change will be all of it, as a new entry."""
        self.ticket, self._marks, self._outline = None, {}, b""

    def _growth(self, reply: Reply, now: _Mark) -> Growth:
        before = self._marks.get(reply, _Mark())
        stretches = [
            TokenChunk(reply.tokens.columns(at, min(now.tokens, at + _MOST_TOKENS)), "", [])
            for at in range(before.tokens, now.tokens, _MOST_TOKENS)
        ]
        reasoning = "".join(reply.reasoning[before.reasoning :])
        if (ids := reply.reasoning_ids[before.reasoning_ids :]) or reasoning:
            stretches.append(TokenChunk(reply.tokens.columns(0, 0), reasoning, ids))
        asked = None if now.asked == before.asked else records.asked_record(reply)
        outcome = records.outcome_record(reply)
        return Growth(self._numbers[reply], asked, outcome, stretches, not reply.running)


def _mark(reply: Reply) -> _Mark:
    calls = tuple(reply.tool_calls.values())
    state = (reply.status, reply.usage, len(reply.notices), reply.refusal, calls)
    asked = (reply.request, reply.request_record)
    return _Mark(len(reply.tokens), len(reply.reasoning), len(reply.reasoning_ids), asked, state)
