"""Work on tokens that local and remote providers share."""

import re
from bisect import bisect_left
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from dataclasses import replace
from itertools import accumulate

from playground.core.errors import ModelError
from playground.core.events import EndCause, Event, Finish, FinishReason, Token
from playground.core.request import Mode, Request
from playground.providers.answer_finder import AnswerFinder

RESPELT = "This model's tokenizer cannot spell the given text exactly. Its own spelling was used."
NO_CONTEXT = "Nothing comes before this token, so the model gives it no probability."
_STOP_INSIDE_A_TOKEN = "This stop sequence begins or ends inside a token, so it has no probability."
_BYTE_FALLBACK = re.compile(r"<0x([0-9A-Fa-f]{2})>")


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


def piece_text(piece: bytes) -> str:
    """Return an alternative's text. The bytes of part of a character are spelt as \\xNN."""
    return piece.decode("utf-8", "backslashreplace")


def is_whole_text(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


class StopMatcher:
    """Holds tokens back for as long as they might be the start of a stop sequence."""

    def __init__(self, stops: Iterable[str], finder: AnswerFinder | None = None) -> None:
        """With a `finder`, a stop counts only in the answer, and not in reasoning or a call."""
        self._stops = [stop for stop in stops if stop]
        self._finder = finder or AnswerFinder(may_open=False)
        self._held: list[Token] = []
        self._text = ""
        """The text of the held tokens, as far as the finder has given it back."""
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
        return self._match() or self._release(self._undecided_from(self._text))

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

    def _undecided_from(self, text: str) -> int:
        earliest = max(0, len(text) - max(map(len, self._stops)))
        for start in range(earliest, len(text)):
            if any(stop.startswith(text[start:]) for stop in self._stops):
                return start
        return len(text)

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

    Given the `request`, it passes over reasoning that comes between markers in the text.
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
