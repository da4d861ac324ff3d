"""Streaming a reply as blocks that open, grow and close one after another.

The Responses and the messages protocols both stream so, whereas a reply's parts may grow side by
side. Both can also relay the events of a provider that speaks the same protocol.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from playground.core.events import Token, Usage
from playground.core.messages import PartKind
from playground.core.notices import Notice, notice_fields
from playground.core.reply_part import ReplyPart
from playground.wire.carried import pack_call_id
from playground.wire.json_text import Json, decoded
from playground.wire.served import ServedRequest


class BlockEvents(NamedTuple):
    """The events of one whole block, with those that carry its text set apart."""

    opening: list[Json]
    deltas: list[Json]
    closing: list[Json]

    @property
    def all(self) -> list[Json]:
        return [*self.opening, *self.deltas, *self.closing]


class BlockWriter(ABC):
    """Writes one reply. A subclass says what a block is, and what comes before and after them."""

    LAST_EVENTS: tuple[str, ...]
    """The types of event after which a client stops reading, so that they must wait for the end."""

    def __init__(self, asked: ServedRequest) -> None:
        assert asked.choices[0].written
        self.asked, self.reply = asked, asked.choices[0].written
        self.blocks: list[Json] = []
        """The blocks that have been closed."""
        self._closed: dict[ReplyPart, dict[str, Any]] = {}
        """The provider data that each part had when its block was closed."""
        self._calls: dict[str, ReplyPart] = {}
        self._open: ReplyPart | None = None
        self._sent = self._relayed = 0
        self._begun = False

    @abstractmethod
    def block_of(self, part: ReplyPart, is_whole: bool) -> Json:
        """Return the next block. One that is not whole is about to be opened, and has no text."""

    @abstractmethod
    def block_events(self, block: Json) -> BlockEvents: ...

    @abstractmethod
    def delta(self, block: Json, token: Token) -> Json: ...

    @abstractmethod
    def first_events(self) -> list[Json]: ...

    @abstractmethod
    def final_events(self, response: Json) -> list[Json]: ...

    @abstractmethod
    def response(self, usage: Usage | None) -> Json:
        """Return the whole response, once every block is closed."""

    @abstractmethod
    def joined(self, events: Sequence[Json]) -> Json:
        """Return the response that a provider's events add up to."""

    def streams(self, part: ReplyPart) -> bool:
        """Return whether a part's tokens are sent as they come, and not at once as it closes."""
        return True

    def relayed(self, event: Json) -> Json:
        """Return a provider's event as the client gets it."""
        return event

    def numbered(self, events: list[Json]) -> list[Json]:
        return events

    def whole(self, usage: Usage | None, notices: Sequence[Notice]) -> Json:
        if self.asked.relayed:
            response = self.joined([*map(self.relayed, self.asked.relayed)])
        else:
            self.events()
            response = self.response(usage)
        return response | notice_fields(notices) if notices else response

    def events(self) -> list[Json]:
        if self.asked.relayed:
            start, self._relayed = self._relayed, len(self.asked.relayed)
            new = self.asked.relayed[start:]
            return [self.relayed(each) for each in new if each.get("type") not in self.LAST_EVENTS]
        first, self._begun = [] if self._begun else self.first_events(), True
        return self.numbered([*first, *self._advance()])

    def last_events(self, usage: Usage | None, notices: Sequence[Notice]) -> list[Any]:
        events = self.events()
        if self.asked.relayed:
            held = (each for each in self.asked.relayed if each.get("type") in self.LAST_EVENTS)
            events += map(self.relayed, held)
        else:
            events += self.numbered(self.final_events(self.response(usage)))
        if events and notices:
            events[-1] = events[-1] | notice_fields(notices)
        return events

    def call_id(self, call: ReplyPart, prefix: str) -> str:
        if not call.id or self._calls.setdefault(call.id, call) is not call:
            call.id = f"{prefix}_{self.asked.unique}{len(self.blocks)}"
        return pack_call_id(call.id, call.provider_data)

    def _advance(self) -> Iterator[Json]:
        parts = self.reply.parts
        if self._open and self._open not in parts:  # it has turned out to be reasoning
            yield from self._close(self._open)
        for part in parts:
            if part in self._closed:
                continue
            is_over = self._is_over(part)
            if self._open is None and self._has_content(part, is_over):
                self._open, self._sent = part, 0
                yield from self.block_events(self.block_of(part, False)).opening
            if self._open is part and self.streams(part):
                yield from self._deltas(part)
            if not is_over:
                return
            yield from self._close(part)
        if not self.reply.running:
            yield from self._late_signatures()

    def _deltas(self, part: ReplyPart) -> Iterator[Json]:
        start, self._sent = self._sent, part.token_count
        if start < self._sent:
            block = self.block_of(part, False)
            tokens = part.columns(start, self._sent).tokens()
            yield from (self.delta(block, token) for token in tokens if token.text)

    def _close(self, part: ReplyPart) -> Iterator[Json]:
        self._closed[part] = part.provider_data
        if self._open is part:
            block, self._open = self.block_of(part, True), None
            events = self.block_events(block)
            yield from () if part.text and self.streams(part) else events.deltas
            yield from events.closing
            self.blocks.append(block)

    def _late_signatures(self) -> Iterator[Json]:
        """Yield a block for each signature that came after its reasoning had been closed."""
        for part, sent in [*self._closed.items()]:
            late = {key: value for key, value in part.provider_data.items() if key not in sent}
            self._closed[part] = part.provider_data
            if late and part.kind is PartKind.REASONING:
                signed = ReplyPart(part.kind, part.token_list)
                signed.provider_data = late
                yield from self.block_events(block := self.block_of(signed, True)).all
                self.blocks.append(block)

    def _is_over(self, part: ReplyPart) -> bool:
        if not self.reply.running:
            return True
        if part is self.reply.parts[-1]:
            return False
        # The deltas of parallel calls may alternate, so a call ends only with its arguments.
        return part.kind is not PartKind.TOOL_CALL or isinstance(decoded(part.text), dict)

    @staticmethod
    def _has_content(part: ReplyPart, is_over: bool) -> bool:
        if part.kind is PartKind.TOOL_CALL:  # until its arguments begin, more of its name may come
            return is_over or bool(part.name and part.text)
        is_signed = is_over and part.kind is PartKind.REASONING and part.provider_data
        return bool(part.text or is_signed)
