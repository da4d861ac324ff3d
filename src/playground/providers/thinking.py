"""Splits a reply's reasoning from its answer, token by token."""

import re
from collections.abc import Sequence
from enum import Enum, auto

from playground.core.events import (
    AnswerWasReasoning,
    Event,
    PartDelta,
    ReasoningFormat,
    Token,
)
from playground.core.markers import KNOWN_MARKERS, Markers
from playground.core.messages import PartKind
from playground.core.notices import Code, Notice
from playground.providers.tool_calls.patterns import undecided_from

_MOST_HELD = 64
KNOWN_CLOSINGS = [closing for each in KNOWN_MARKERS for closing in each.closings]
ANY_CLOSING = "|".join(map(re.escape, KNOWN_CLOSINGS))
_OPENINGS = "|".join(re.escape(each.opening) for each in KNOWN_MARKERS if each.closings)
# A server that drops special tokens leaves these of the channels' markers.
_BARE_OPENING, _BARE_CLOSING = "analysis", "assistantfinal"
# A marker in quotes, or in the middle of a sentence, is one that the model is writing about.
_LATE_CLOSING = re.compile(
    rf"(?<![`'\"( ])(?:{ANY_CLOSING})|(?<= )(?:{ANY_CLOSING})(?=\n)|(?P<bare>{_BARE_CLOSING})"
)
_LOOK_BACK = 64
_MOVED = Notice(
    Code.REASONING_MOVED,
    "The reply began with reasoning that the server did not mark, so it was moved there.",
)


class _State(Enum):
    UNDECIDED = auto()
    THINKING = auto()
    CLOSED = auto()
    ANSWERING_SO_FAR = auto()
    ANSWERING = auto()


class ThinkSplitter:
    """Turns the tokens between markers such as <think> and </think> into reasoning.

    The markers and the whitespace around them become reasoning tokens with no text, because their
    ids are needed to continue the reply. An opening marker counts only at the very start: a later
    one is the model writing about markers.
    """

    def __init__(
        self, may_open: bool, has_reasoning: bool = False, hidden_template: bool = False
    ) -> None:
        """Get ready to split one reply.

        Args:
            may_open: Whether the reply is at its start, where reasoning can begin.
            has_reasoning: Whether an earlier attempt left reasoning, which this one continues.
            hidden_template: Whether the prompt may have opened reasoning without our knowing.
        """
        self._state = _State.UNDECIDED if may_open else _State.ANSWERING
        self._markers: Sequence[Markers] = KNOWN_MARKERS
        self._closings: Sequence[str] = ()
        self._before_call = ""
        self._held: list[Token] = []
        self._has_reasoning = has_reasoning
        self._hidden_template = hidden_template
        self._answer: list[str] = []
        self._tail = ""

    def push(self, event: Event) -> Sequence[Event]:
        if not isinstance(event, Token):
            return self._note(event)
        if self._state is _State.ANSWERING:
            return [event]
        if self._state is _State.ANSWERING_SO_FAR:
            return self._watch(event)
        if self._state is _State.CLOSED:
            return self._after_closing(event)
        self._held.append(event)
        return self._decide() if self._state is _State.UNDECIDED else self._think()

    def also_close_at(self, before_call: str) -> None:
        """Also end reasoning at the text before a tool call, which can begin like a marker."""
        self._before_call = before_call

    def flush(self) -> Sequence[Event]:
        """Return what was held back, now that the stream has ended."""
        held, self._held = self._held, []
        return [*map(self._reasoning, held)] if self._state is _State.THINKING else held

    @property
    def _held_text(self) -> str:
        return "".join(token.text for token in self._held)

    def _note(self, event: Event) -> list[Event]:
        if isinstance(event, ReasoningFormat):
            self._markers, self._hidden_template = (*event.own, *KNOWN_MARKERS), False
            if event.opened:
                self._state, self._closings = _State.THINKING, event.opened.closings
            return []
        if isinstance(event, PartDelta) and event.kind is PartKind.REASONING:
            self._hidden_template = False  # the server splits the reasoning off itself
        return [event]

    def _decide(self) -> Sequence[Event]:
        start = self._held_text.lstrip()
        if markers := next((m for m in self._markers if start.startswith(m.opening)), None):
            after = start.removeprefix(markers.opening)
            if not markers.closings:
                return self._close(0, after)
            *opening, last = self._held
            self._state, self._closings = _State.THINKING, markers.closings
            self._held = [last.with_text(after)]
            return [*(self._reasoning(token, 0) for token in opening), *self._think()]
        if len(self._held) < _MOST_HELD and any(m.opening.startswith(start) for m in self._markers):
            return []
        self._state = _State.ANSWERING_SO_FAR
        return [event for token in self.flush() for event in self.push(token)]

    def _think(self) -> list[Event]:
        text = self._held_text
        for closing in self._closings:
            thought, closed, after = text.partition(closing)
            if closed:
                return self._close(len(thought.rstrip()), after)
        closings = [*self._closings, self._before_call] if self._before_call else self._closings
        at = text.find(self._before_call) if self._before_call else -1
        if at >= 0 and not any(closing.startswith(text[at:]) for closing in self._closings):
            return self._close_before_call(len(text[:at].rstrip()), at + len(self._before_call))
        thought = text[: undecided_from(text, closings)]
        # Blank space is held too, in case the closing marker follows it.
        decided = len(thought if len(self._held) > _MOST_HELD else thought.rstrip())
        events: list[Event] = []
        while self._held and len(self._held[0].text) <= decided:
            decided -= len(self._held[0].text)
            events.append(self._reasoning(self._held.pop(0)))
        return events

    def _close_before_call(self, length: int, end: int) -> list[Event]:
        """Close at character `end`. The tokens held after that are the call's."""
        later: list[Token] = []
        while len(self._held_text) - len(self._held[-1].text) >= end:
            later.insert(0, self._held.pop())
        events = self._close(length, self._held_text[end:])
        return events + [event for token in later for event in self.push(token)]

    def _watch(self, token: Token) -> list[Event]:
        """Pass on a token of the answer, unless it closes reasoning that the server opened."""
        if not self._hidden_template:
            self._state = _State.ANSWERING
            return [token]
        recent = self._tail + token.text
        match = _late_closing(recent, 1 if len(self._tail) == _LOOK_BACK else 0)
        if match is None:
            self._answer.append(token.text)
            self._tail = recent[-_LOOK_BACK:]
            return [token]
        so_far, self._answer = "".join(self._answer), []
        thought = (so_far + token.text)[: len(so_far) - len(self._tail) + match.start()].rstrip()
        quoted = thought.count("```") % 2 or re.search(_OPENINGS, thought)
        if quoted or (match["bare"] and not thought.startswith(_BARE_OPENING)):
            self._state = _State.ANSWERING
            return [token]
        bare = thought.removeprefix(_BARE_OPENING) if match["bare"] else thought
        start = len(thought) - len(bare.lstrip())
        self._has_reasoning = start < min(len(so_far), len(thought))
        self._held = [token.with_text(token.text[max(0, start - len(so_far)) :])]
        rest = self._close(len(thought) - max(start, len(so_far)), recent[match.end() :])
        if not so_far:
            return [_MOVED, *rest] if thought else rest
        return [AnswerWasReasoning(start, len(thought)), _MOVED, *rest]

    def _close(self, length: int, after: str) -> list[Event]:
        """Release the first `length` characters as reasoning. `after` follows the last marker."""
        self._state = _State.CLOSED
        held, self._held = self._held, []
        answer: list[Event] = []
        if after.lstrip("\n"):  # the last token's logprob goes with the answer that it begins
            answer = self._after_closing(held[-1].with_text(after))
            held[-1] = Token(held[-1].text, span=0, raw="")
        events: list[Event] = []
        for token in held:
            events.append(self._reasoning(token, max(0, length)))
            length -= len(token.text)
        return events + answer

    def _after_closing(self, token: Token) -> list[Event]:
        if not (text := token.text.lstrip("\n")):
            return [self._reasoning(token, 0)]
        self._state = _State.ANSWERING
        return [token.with_text(text)]

    def _reasoning(self, token: Token, length: int | None = None) -> PartDelta:
        """Return `token` as reasoning, with only the first `length` characters of its text."""
        text = token.text[:length] if self._has_reasoning else token.text[:length].lstrip()
        self._has_reasoning |= bool(text)
        return PartDelta(PartKind.REASONING, token.with_text(text), span=token.span)


def _late_closing(text: str, start: int) -> re.Match[str] | None:
    # This runs for every token, and the pattern alone is many times slower than `in`.
    if _BARE_CLOSING in text or any(map(text.__contains__, KNOWN_CLOSINGS)):
        return _LATE_CLOSING.search(text, start)
    return None
