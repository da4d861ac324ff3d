"""Splitting a reply's tool calls from its answer, token by token."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import count, groupby

from playground.core.call_format import CallFormat
from playground.core.events import Event, ForcedToken, PartDelta, Token
from playground.core.messages import Message, PartKind, ToolCallPart
from playground.providers.tool_calls.prompting import AS_WRITTEN, call_id, written_call
from playground.providers.tool_calls.scanner import CallScanner, Span


class CallSplitter:
    """Turns the tokens of each call into a part, with their figures.

    A token of the frame or of the name has no text there, and keeps what was written in `raw`. One
    that straddles two parts belongs to the last that it adds text to. The other gets its share of
    the text in an entry that has no figures.
    """

    def __init__(self, form: CallFormat, messages: Sequence[Message], begun: str = "") -> None:
        """`begun` is the text that the reply goes on from, whose tokens do not come again."""
        self._form = form
        self._scanner = CallScanner(form)
        self._new_ids = _unused_ids(messages)
        self._held: deque[Token | ForcedToken] = deque()
        self._spans: deque[Span] = deque()
        self._decided = 0
        """The length of what `_spans` cover."""
        self._unseen = len(begun)
        self._owed: dict[int, str] = {}
        """The arguments that `begun` holds of each call."""
        self._announced: set[int] = set()
        self._all: defaultdict[int, list[Span]] = defaultdict(list)
        self._last: int | None = None
        self._note(self._scanner.feed(begun))

    @property
    def ends_in_whole_calls(self) -> bool:
        return bool(self._announced) and not self._scanner.in_arguments

    def push(self, event: Event) -> Sequence[Event]:
        if not isinstance(event, Token | ForcedToken):
            return [event]
        self._held.append(event)
        self._note(self._scanner.feed(_token_of(event).text))
        return self._release()

    def flush(self) -> Sequence[Event]:
        """Return what was held back, now that the stream has ended."""
        self._note(self._scanner.finish())
        events = self._release()
        for call in sorted(self._announced) if self._form.in_content else ():
            spans = self._all.pop(call, [])
            written = "".join(span.written for span in spans).strip()
            part = ToolCallPart("".join(span.text for span in spans), self._scanner.names[call])
            if spans and written != written_call(part, self._form):
                data = {AS_WRITTEN: written}
                events.append(PartDelta(PartKind.TOOL_CALL, None, call, provider_data=data, span=0))
        return events

    def _note(self, spans: list[Span]) -> None:
        for span in spans:
            self._spans.append(span)
            self._decided += len(span.written)
            if span.call is not None:
                self._all[span.call].append(span)

    def _release(self) -> list[Event]:
        if self._unseen > self._decided:
            return []
        for call, text in self._shares(self._unseen) if self._unseen else ():
            if call is not None:
                self._owed[call] = text
        self._unseen = 0
        events: list[Event] = []
        while self._held and len(_token_of(self._held[0]).text) <= self._decided:
            events += self._place(self._held.popleft())
        return events

    def _place(self, event: Token | ForcedToken) -> Iterator[Event]:
        token = _token_of(event)
        shares = self._shares(len(token.text)) or [(self._last, "")]
        owner = max(range(len(shares)), key=lambda at: (bool(shares[at][1]), at))
        for at, (call, text) in enumerate(shares):
            self._last = call
            piece = token.with_text(text) if at == owner else _without_figures(text)
            if call is None:
                if piece:
                    yield ForcedToken(piece) if isinstance(event, ForcedToken) else piece
                continue
            if call not in self._announced:
                self._announced.add(call)
                owed, name = _without_figures(self._owed.get(call, "")), self._scanner.names[call]
                yield PartDelta(PartKind.TOOL_CALL, owed, call, next(self._new_ids), name, span=0)
            if piece:
                yield PartDelta(PartKind.TOOL_CALL, piece, call, span=piece.span)

    def _shares(self, length: int) -> list[tuple[int | None, str]]:
        """Remove the spans of the next `length` characters, and return their text by part."""
        self._decided -= length
        taken = []
        while self._spans and (length or not self._spans[0].written):
            span = self._spans.popleft()
            if len(span.written) > length:
                # Text that is not what was written goes with the first of its characters.
                cut = length if span.text == span.written else len(span.text)
                self._spans.appendleft(Span(span.written[length:], span.text[cut:], span.call))
                span = Span(span.written[:length], span.text[:cut], span.call)
            taken.append(span)
            length -= len(span.written)
        runs = groupby(taken, lambda span: span.call)
        return [(call, "".join(span.text for span in run)) for call, run in runs]


def _token_of(event: Token | ForcedToken) -> Token:
    return event.token if isinstance(event, ForcedToken) else event


def _without_figures(text: str) -> Token | None:
    return Token(text, span=0, raw="") if text else None


def _unused_ids(messages: Sequence[Message]) -> Iterator[str]:
    used = {call.id for message in messages for call in message.parts_of(ToolCallPart)}
    for number in count():
        if (new := call_id(f"{len(messages)}.{number}")) not in used:
            used.add(new)
            yield new
