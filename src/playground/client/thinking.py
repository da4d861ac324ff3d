"""Splitting a reply's opening <think> block from its answer, token by token."""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto

from playground.core.events import Event, PartDelta, ReasoningOpened, Token
from playground.core.messages import PartKind

_OPEN, _CLOSE = "<think>", "</think>"
_MOST_HELD = 64


class _State(Enum):
    UNDECIDED = auto()
    THINKING = auto()
    CLOSED = auto()
    ANSWERING = auto()


class ThinkSplitter:
    """Turns the tokens between the tags into reasoning, with their figures.

    The tags and the blank space around them become reasoning tokens with no text: their ids are
    needed to go on from the reply. Only a tag at the very start counts, since a later one is the
    model writing about tags.
    """

    def __init__(self, may_open: bool, has_reasoning: bool = False) -> None:
        """`has_reasoning` says that an earlier attempt left some, which this one goes on with."""
        self._state = _State.UNDECIDED if may_open else _State.ANSWERING
        self._held: list[Token] = []
        self._has_reasoning = has_reasoning

    def push(self, event: Event) -> Sequence[Event]:
        if isinstance(event, ReasoningOpened):
            self._state = _State.THINKING
            return []
        if self._state is _State.ANSWERING or not isinstance(event, Token):
            return [event]
        if self._state is _State.CLOSED:
            return self._after_closing(event)
        self._held.append(event)
        return self._decide() if self._state is _State.UNDECIDED else self._think()

    def flush(self) -> Sequence[Event]:
        """Return what was held back, now that the stream has ended."""
        held, self._held = self._held, []
        return [*map(self._reasoning, held)] if self._state is _State.THINKING else held

    @property
    def _held_text(self) -> str:
        return "".join(token.text for token in self._held)

    def _decide(self) -> Sequence[Event]:
        start = self._held_text.lstrip()
        if start.startswith(_OPEN):
            *markers, last = self._held
            self._state = _State.THINKING
            self._held = [replace(last, text=start.removeprefix(_OPEN))]
            return [*(self._reasoning(token, 0) for token in markers), *self._think()]
        if _OPEN.startswith(start) and len(self._held) < 2 * len(_OPEN):
            return []
        self._state = _State.ANSWERING
        return self.flush()

    def _think(self) -> list[Event]:
        thought, closed, after = self._held_text.partition(_CLOSE)
        if closed:
            return self._close(len(thought.rstrip()), after)
        tag = thought.rfind("<")
        before_tag = thought[:tag] if tag >= 0 and _CLOSE.startswith(thought[tag:]) else thought
        # Blank space is held too, in case the closing tag follows it.
        decided = len(before_tag if len(self._held) > _MOST_HELD else before_tag.rstrip())
        events: list[Event] = []
        while self._held and len(self._held[0].text) <= decided:
            decided -= len(self._held[0].text)
            events.append(self._reasoning(self._held.pop(0)))
        return events

    def _close(self, length: int, after: str) -> list[Event]:
        """Release the first `length` characters as reasoning. `after` follows the closing tag."""
        self._state = _State.CLOSED
        held, self._held = self._held, []
        answer: list[Event] = []
        if after.lstrip("\n"):  # the last token's figures go with the answer that it begins
            answer = self._after_closing(replace(held[-1], text=after))
            held[-1] = Token(held[-1].text, span=0)
        events: list[Event] = []
        for token in held:
            events.append(self._reasoning(token, max(0, length)))
            length -= len(token.text)
        return events + answer

    def _after_closing(self, token: Token) -> list[Event]:
        if not (text := token.text.lstrip("\n")):
            return [self._reasoning(token, 0)]
        self._state = _State.ANSWERING
        return [replace(token, text=text)]

    def _reasoning(self, token: Token, length: int | None = None) -> PartDelta:
        """Return `token` as reasoning, with only the first `length` characters of its text."""
        text = token.text[:length] if self._has_reasoning else token.text[:length].lstrip()
        self._has_reasoning |= bool(text)
        return PartDelta(PartKind.REASONING, replace(token, text=text), span=token.span)
