"""One part of a reply, as it streams in."""

from collections.abc import Iterator
from typing import Any

from playground.core.events import Token
from playground.core.messages import (
    Part,
    PartKind,
    ReasoningPart,
    RefusalPart,
    TextPart,
    ToolCallPart,
)
from playground.core.token_list import Columns, TokenList

NOT_CHECKED = "Not checked:"
"""Starts the problem of a call that is unchecked. Stored records mark it so, so it is fixed."""


class ReplyPart:
    """A run of consecutive tokens in a `TokenList`.

    A reply's text parts all share one list, and so do its reasoning parts, so that the answer and
    the reasoning can each be painted and measured as a whole.
    """

    def __init__(self, kind: PartKind, tokens: TokenList) -> None:
        self.kind = kind
        self.id = ""
        self.name = ""
        self.provider_data: dict[str, Any] = {}
        self.unchecked = False
        """Whether a call could not be checked, in which case its one problem says why."""
        self.problems: tuple[str, ...] | None = None
        """What is wrong with a tool call, by its tool's schema. None until it has been checked."""
        self.token_list = tokens
        self._start = self._end = len(tokens)

    def append(self, token: Token) -> None:
        self.token_list.append(token)
        self._end += 1

    def extend(self, columns: Columns) -> None:
        self.token_list.extend(columns)
        self._end += len(columns.texts)

    @property
    def token_count(self) -> int:
        return self._end - self._start

    @property
    def text(self) -> str:
        return "".join(self.token_list.texts[self._start : self._end])

    def tokens(self) -> Iterator[Token]:
        return self.token_list.between(self._start, self._end)

    def columns(self, start: int, end: int) -> Columns:
        return self.token_list.columns(self._start + start, self._start + end)

    def as_message_part(self) -> Part:
        """Return the part as a later request holds it: its text and provider data, no tokens."""
        data = dict(self.provider_data)
        if self.kind is PartKind.TOOL_CALL:
            return ToolCallPart(self.text, self.name, self.id, provider_data=data)
        if self.kind is PartKind.REASONING:
            return ReasoningPart(self.text, provider_data=data)
        if self.kind is PartKind.REFUSAL:
            return RefusalPart(self.text, provider_data=data)
        return TextPart(self.text, provider_data=data)
