"""Token handling that local and remote providers share: bytes, stop sequences and bias notices."""

import codecs
import json
import re
from bisect import bisect_left
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from itertools import accumulate

from playground.core.call_format import CallFormat
from playground.core.errors import ModelError
from playground.core.events import (
    EndCause,
    Event,
    Finish,
    FinishReason,
    PartDelta,
    ReasoningFormat,
    Token,
)
from playground.core.notices import Code, Notice
from playground.core.request import Mode, Request
from playground.providers.thinking import KNOWN_CLOSINGS, ThinkSplitter
from playground.providers.tool_calls.patterns import undecided_from
from playground.providers.tool_calls.scanner import CallScanner, Span
from playground.sampling.bias import BiasTarget, Spell, bias_target
from playground.wire.logprobs import piece_text

RESPELT = Notice(
    Code.TOKENIZATION,
    "This model's tokenizer cannot spell the given text exactly. Its own spelling was used.",
)
NO_CONTEXT = "Nothing comes before this token, so the model gives it no probability."
_STOP_INSIDE_A_TOKEN = "This stop sequence begins or ends inside a token, so it has no probability."
_BYTE_FALLBACK = re.compile(r"<0x([0-9A-Fa-f]{2})>")
# Half of a surrogate pair, which no text from a user has, and so no stop sequence.
_HIDDEN = "\ud800"
_MOST_NAMED = 6


def _byte_level_alphabet() -> dict[str, int]:
    """Byte-level BPE spells a visible byte as itself, and the others from U+0100 upwards."""
    visible = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    hidden = [byte for byte in range(256) if byte not in visible]
    return {chr(b): b for b in visible} | {chr(0x100 + at): b for at, b in enumerate(hidden)}


_BYTE_LEVEL = _byte_level_alphabet()


def vocabulary_bytes(spelling: str, byte_level: bool = True) -> bytes:
    """Return the bytes of a token as a vocabulary spells it: "Ġfox", "▁fox" or "<0x0A>"."""
    if byte := _BYTE_FALLBACK.fullmatch(spelling):
        return bytes.fromhex(byte[1])
    if byte_level and all(character in _BYTE_LEVEL for character in spelling):
        return bytes(_BYTE_LEVEL[character] for character in spelling)
    return spelling.replace("▁", " ").encode()


def join_tokens(parts: Sequence[Token]) -> Token:
    """Join tokens into one entry, with their joint logprob, and the first one's alternatives."""
    if len(parts) == 1:
        return parts[0]
    logprobs = [part.logprob for part in parts if part.logprob is not None]
    spans = [part.span for part in parts if part.span is not None]
    return replace(
        parts[0],
        text="".join(part.text for part in parts),
        logprob=sum(logprobs) if len(logprobs) == len(parts) else None,
        span=sum(spans) if len(spans) == len(parts) else None,
        note=next((part.note for part in parts if part.note), ""),
        forced=any(part.forced for part in parts),
        more_ids=tuple(token for part in parts for token in part.ids)[1:],
    )


def is_whole_text(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


class AnswerFinder:
    """Masks all of a streaming reply but its answer, so that stop sequences match only there.

    It splits reasoning and tool calls off just as the client does, so its output can lag a little.
    """

    def __init__(self, may_open: bool) -> None:
        """`may_open` is whether the reply is at its start, where reasoning can begin."""
        self._thinking = ThinkSplitter(may_open)
        self._calls: CallScanner | None = None
        self._undecided: list[int] = []
        """The length of each piece of text that may yet be reasoning or the answer."""
        self._given = 0
        """How many of the characters still to be returned came before the reply."""
        self._closings = list(KNOWN_CLOSINGS)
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
        """Read text that precedes the reply, such as a prefill. It is not returned."""
        self._given += len(text)
        if text and may_reason:
            self.feed(text)
        else:
            self._not_given(self._without_calls(text))
        if text:
            self._in_gap = text.rstrip("\n").endswith(tuple(self._closings))

    def feed(self, text: str) -> str:
        """Take a token's text, and return any more of the reply that can now be classified."""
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


class StopMatcher:
    """Holds tokens back for as long as they might be the start of a stop sequence."""

    def __init__(self, stops: Iterable[str], finder: AnswerFinder | None = None) -> None:
        """With a `finder`, a stop counts only in the answer, and not in reasoning or a call."""
        self._stops = [stop for stop in stops if stop]
        self._finder = finder or AnswerFinder(may_open=False)
        self._held: list[Token] = []
        self._text = ""
        """The text of the held tokens, as far as the finder has classified it."""
        self.finish: Finish | None = None
        """The reply's end, once a stop sequence has come."""

    @property
    def stopped(self) -> bool:
        return self.finish is not None

    def push(self, token: Token) -> list[Token]:
        """Take a token, and return those now known to be part of the reply."""
        if self.stopped:
            return []
        if not self._stops:
            return [token]
        self._held.append(token)
        self._text += self._finder.feed(token.text)
        return self._match() or self._release(undecided_from(self._text, self._stops))

    def flush(self) -> list[Token]:
        """Return what was held, now that the reply has ended. A stop may be among it."""
        if self.stopped or not self._stops:
            return []
        self._text += self._finder.finish()
        return self._match() or self._release(len(self._text))

    def _match(self) -> list[Token]:
        """If a stop sequence has come, end the reply, and return its last tokens."""
        if not (found := [(at, s) for s in self._stops if (at := self._text.find(s)) >= 0]):
            return []
        at, stop = min(found)
        released = self._release(at)
        at -= sum(len(token.text) for token in released)
        ends = list(accumulate(len(token.text) for token in self._held))
        covering = self._held[: bisect_left(ends, len(stop)) + 1]
        if at or (end := join_tokens(covering)).text != stop:
            end = Token(stop, note=_STOP_INSIDE_A_TOKEN)
        self.finish = Finish(FinishReason.STOP, EndCause.STOP_SEQUENCE, end)
        if at:
            # A logprob is the whole token's. Without one, this may be any chunk of a stream.
            cut = self._held[0].with_text(self._held[0].text[:at])
            released.append(replace(cut, raw=None) if cut.logprob is None else cut)
        self._held.clear()
        return released

    def _release(self, length: int) -> list[Token]:
        """Remove and return the held tokens that lie within the first `length` characters."""
        released = []
        while self._held and (size := len(self._held[0].text)) <= length:
            length, self._text = length - size, self._text[size:]
            released.append(self._held.pop(0))
        return released


async def cut_at_stops(
    events: AsyncGenerator[Event, None],
    stops: Iterable[str],
    stops_itself: bool = False,
    request: Request | None = None,
) -> AsyncGenerator[Event, None]:
    """End a stream before its first stop sequence, for a provider that does not do so itself.

    If `request` is given, a stop sequence inside reasoning, such as <think>…</think>, is ignored.
    """
    finder = AnswerFinder(bool(request and request.mode is Mode.CHAT and request.may_be_split))
    finder.go_on_from(request.prefill if request else "", may_reason=True)
    matcher = StopMatcher(stops, finder)
    finish: Finish | None = None
    failure: ModelError | None = None
    try:
        async with aclosing(events):
            async for event in events:
                if isinstance(event, Finish):
                    finish = event
                    continue
                finder.note(event)
                for passed in matcher.push(event) if isinstance(event, Token) else [event]:
                    yield passed
                if matcher.stopped and not stops_itself:  # if it does, its usage is still to come
                    break
    except ModelError as error:
        failure = error
    for token in matcher.flush():
        yield token
    if failure:
        raise failure
    if finish := matcher.finish or finish:
        yield finish


class Detokenizer:
    """Decodes tokens' bytes into text, joining the tokens that together spell one character."""

    def __init__(self, joins: bool = True) -> None:
        """Without `joins`, such tokens stay apart, and each keeps its bytes in `raw`."""
        self._joins = joins
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held: list[Token] = []
        self._pieces: list[bytes] = []

    def push(self, piece: bytes, token: Token) -> list[Token]:
        """Give `token` its text. If it ends inside a character, hold it until the next token."""
        self._pieces.append(piece)
        self._held.append(replace(token, text=self._decoder.decode(piece)))
        unfinished, _ = self._decoder.getstate()
        return [] if unfinished else self._release()

    def flush(self) -> list[Token]:
        """Return what is held as the reply ends. An unfinished character becomes U+FFFD."""
        if self._held:
            last = self._held[-1]
            self._held[-1] = replace(last, text=last.text + self._decoder.decode(b"", final=True))
        return self._release()

    def _release(self) -> list[Token]:
        if self._joins and not any(token.text for token in self._held):
            return []
        held, pieces, self._held, self._pieces = self._held, self._pieces, [], []
        if self._joins:
            held, pieces = [join_tokens(held)], [b"".join(pieces)]
        return [
            token if is_whole_text(piece) else replace(token, raw=piece_text(piece))
            for token, piece in zip(held, pieces, strict=True)
        ]


def bias_notices(
    biases: Mapping[str, float], spell: Spell, piece: Callable[[int], bytes]
) -> Iterator[Notice]:
    for text in biases:
        yield from _target_notices(text, bias_target(text, biases, spell), piece)


def _target_notices(
    text: str, target: BiasTarget, piece: Callable[[int], bytes]
) -> Iterator[Notice]:
    bias, spaced = f"The text bias on {_quoted(text)}", _quoted(f" {text}")
    if not target.ids:
        yield Notice(
            Code.TEXT_BIAS, f"{bias} was left out, since this model has no token that begins it."
        )
    if len(target.spelling) > 1:
        names = [_quoted(piece_text(piece(t))) for t in target.spelling]
        listed = " ".join(names[:_MOST_NAMED]) + (" …" if len(names) > _MOST_NAMED else "")
        yield Notice(
            Code.TEXT_BIAS,
            f"{bias} applies to every {names[0]}, the first of its tokens: {listed}.",
        )
    if target.takes_spaced and target.spelling:
        yield Notice(
            Code.TEXT_BIAS,
            f"{bias} also applies to {spaced}, with a leading space. {spaced}=0 prevents that.",
        )
    elif target.takes_spaced:
        yield Notice(
            Code.TEXT_BIAS,
            f"{bias} applies to {spaced}: this model has the word only with a leading space.",
        )
    elif target.spaced is not None:
        yield Notice(
            Code.TEXT_BIAS,
            f"{bias} does not apply to {spaced}, with a leading space, which is another token.",
        )


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
