"""Telling which characters of a growing reply are its answer, and not reasoning or a tool call."""

from playground.core.call_format import CallFormat
from playground.core.events import Event, PartDelta, ReasoningFormat, Token
from playground.core.markers import KNOWN_MARKERS
from playground.providers.thinking import ThinkSplitter
from playground.providers.tool_calls.scanner import CallScanner, Span

# Half of a surrogate pair, which no text from a user has, and so no stop sequence.
_HIDDEN = "\ud800"


class AnswerFinder:
    """Gives a reply's text back, a little late, with all but the answer blanked out.

    It divides the text just as the client will, and leaves the tokens as they were written.
    """

    def __init__(self, may_open: bool) -> None:
        """`may_open` is whether the reply is at its start, where reasoning can begin."""
        self._thinking = ThinkSplitter(may_open)
        self._calls: CallScanner | None = None
        self._undecided: list[int] = []
        """The length of each piece of text that may yet be reasoning or the answer."""
        self._given = 0
        """How much of the text to come back is from before the reply."""
        self._closings = [closing for each in KNOWN_MARKERS for closing in each.closings]
        self._in_gap = False
        """Whether the text before the reply closed a thought, and only line breaks have come."""

    def note(self, event: Event) -> None:
        """Learn the model's markers from an event that comes before the first token."""
        if isinstance(event, ReasoningFormat):
            self._thinking.push(event)
            self._closings += (closing for each in event.own for closing in each.closings)
        elif isinstance(event, CallFormat):
            self._calls = CallScanner(event)
            self._thinking.also_close_at(event.after_reasoning)

    def go_on_from(self, text: str, may_reason: bool) -> None:
        """Read text that comes before the reply, and is not given back."""
        self._given += len(text)
        if text and may_reason:
            self.feed(text)
        else:
            self._not_given(self._without_calls(text))
        if text:
            self._in_gap = text.rstrip("\n").endswith(tuple(self._closings))

    def feed(self, text: str) -> str:
        """Take a token's text, and return as much more of the reply as is now decided."""
        self._undecided.append(len(text))
        return self._not_given(self._decide([*self._thinking.push(Token(text))]))

    def finish(self) -> str:
        """Return the rest, now that no more text will come."""
        text = self._decide([*self._thinking.flush()])
        return self._not_given(text + (_blanked(self._calls.finish()) if self._calls else ""))

    def _decide(self, events: list[Event]) -> str:
        texts = [event.text for event in events if isinstance(event, Token)]
        thoughts = sum(isinstance(event, PartDelta) for event in events)
        # Once the answer has begun, nothing is held back, and it ends the text so far.
        count, answer = len(self._undecided) if texts else thoughts, "".join(texts)
        length = sum(self._undecided[:count])
        del self._undecided[:count]
        if self._in_gap:
            answer = answer.lstrip("\n")
            self._in_gap = not answer
        return _HIDDEN * (length - len(answer)) + self._without_calls(answer)

    def _without_calls(self, text: str) -> str:
        return _blanked(self._calls.feed(text)) if self._calls else text

    def _not_given(self, text: str) -> str:
        skipped = min(self._given, len(text))
        self._given -= skipped
        return text[skipped:]


def _blanked(spans: list[Span]) -> str:
    return "".join(s.written if s.call is None else _HIDDEN * len(s.written) for s in spans)
