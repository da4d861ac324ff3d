"""Matching logprob entries with the parts that a server has split from a reply.

A server's parser drops the markers around reasoning and calls, and may send a part's text long
after its entries. So entries wait here until a text shows whose they are. Those that spell no
part's text are kept as tokens with none, and `Token.raw` says what the model wrote.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

from playground.core.events import PartDelta, Token
from playground.core.messages import PartKind
from playground.providers.thinking import ANY_CLOSING
from playground.providers.tokens import is_whole_text, join_tokens
from playground.wire.logprobs import LOST, Entry, within_top

_CLOSING = re.compile(rf"{ANY_CLOSING}|</[^<>\s]+>|\[/[^\[\]\s]+\]".encode())
_JSON_LEAF = re.compile(r'"((?:[^"\\]|\\.)*)"|([^\s"{}\[\],:]+)')
_OBJECT = re.compile(r"\{.*\}", re.DOTALL)
_MOST_UNMATCHED = 256
_MOST_OBJECTS_TRIED = _LONGEST_SPLIT = 8


class PartAligner:
    """Attaches logprobs to the tokens of reasoning, tool calls and refusals."""

    def __init__(self, top_n: int) -> None:
        self._top_n = top_n
        self._waiting: list[Entry] = []
        self._fresh = 0
        """How many bytes of the waiting entries came with the latest chunk."""
        self._part: PartDelta | None = None
        """The part that is being written, unless that is the answer."""
        self._name = ""
        """The name of a call whose arguments have not begun."""
        self._in_step = False
        """Whether the part's text so far ends just where the waiting entries begin."""

    @property
    def idle(self) -> bool:
        return not (self._waiting or self._part)

    def add(self, entries: Sequence[Entry]) -> None:
        self._waiting += entries
        self._fresh = sum(len(entry.piece) for entry in entries)

    def align(self, delta: PartDelta, whole: bool = False) -> Iterator[PartDelta]:
        """Yield a delta as tokens. A `whole` one is a call whose spelling is ours to choose."""
        part = PartDelta(delta.kind, None, delta.index)
        if part != self._part and (delta.token or delta.name):
            yield from self._close()
            self._part, self._name, self._in_step = part, delta.name, False
        if not (delta.token and self._waiting):
            self._in_step &= not delta.token
            yield delta
            return
        text = delta.token.text
        if whole and (own := self._as_written(text)):
            tokens = own
        elif self._name and _OBJECT.fullmatch(text) and self._find(text.encode()) < 0:
            tokens = self._leaf_by_leaf(text)
        else:
            tokens = self._next_text(text)
        for token in tokens:
            yield replace(delta, token=token)

    def before_answer(self, text: str) -> tuple[list[PartDelta], list[Entry]]:
        """Return the tokens that close the last part, and the entries that are the answer's."""
        closing: list[PartDelta] = []
        if self._part:
            closing += self._close()
            if (start := self._find(text.encode())) > 0:
                closing += self._as_deltas(self._markers(start))
        entries, self._waiting, self._part = self._waiting, [], None
        return closing, entries

    def finish(self) -> tuple[list[PartDelta], list[Entry]]:
        """Return the tokens that close the last part, or else the entries left after the answer."""
        if self._part is None:
            return self.before_answer("")
        return self._as_deltas(self._markers(len(self._written))), []

    @property
    def _written(self) -> bytes:
        return b"".join(entry.piece for entry in self._waiting)

    def _close(self) -> list[PartDelta]:
        """Return the waiting tokens up to a closing marker, which belong to the part that ends."""
        closing = _CLOSING.search(self._written) if self._part else None
        if closing and self._part and (self._in_step or self._part.kind is PartKind.REASONING):
            return self._as_deltas(self._markers(closing.end()))
        return []

    def _as_deltas(self, tokens: Sequence[Token]) -> list[PartDelta]:
        return [replace(self._part, token=token) for token in tokens] if self._part else []

    def _next_text(self, text: str) -> list[Token]:
        sought, unrated = text.encode(), b""
        if (start := self._find(sought)) < 0:
            # llama-server sends no entry for a token whose text it held back.
            written = self._written
            start = max(0, len(written) - self._fresh)
            lengths = range(min(len(sought), len(written) - start), 0, -1)
            shared = next((n for n in lengths if sought.endswith(written[start : start + n])), 0)
            unrated, sought = sought[: len(sought) - shared], sought[len(sought) - shared :]
        self._in_step = bool(sought) and is_whole_text(sought)
        if not self._in_step:
            # A call's JSON may be the server's own, and its entries still wait for their values.
            # Any other text is the model's, so these entries spelt it in a way that we cannot read.
            in_call = self._part and self._part.kind is PartKind.TOOL_CALL
            readable = [entry for entry in self._waiting if LOST not in entry.piece]
            self._waiting = readable[-_MOST_UNMATCHED:] if in_call else []
            return [Token(text)]
        self._name = ""
        markers, own = self._take(start, start + len(sought))
        return [*markers, *([Token(unrated.decode())] if unrated else []), *own]

    def _as_written(self, arguments: str) -> list[Token]:
        """Return a whole call's tokens as the model wrote them, if it wrote them as JSON."""
        written, at = self._written, self._after_name()
        own = _own_spelling(arguments, written[at:].decode(errors="replace")).encode()
        if not own or (start := written.find(own, at)) < 0:
            return []
        self._in_step, self._name = True, ""
        return [*chain(*self._take(start, start + len(own)))]

    def _leaf_by_leaf(self, arguments: str) -> list[Token]:
        """Return the tokens of a call that the server wrote anew, with figures for its leaves."""
        tokens, done, at = [], 0, self._after_name()
        self._in_step, self._name = True, ""
        for leaf in _JSON_LEAF.finditer(arguments):
            start, end = leaf.span(leaf.lastindex or 0)
            if start < end and (found := _word(arguments[start:end]).search(self._written, at)):
                markers, spelling = self._take(*found.span())
                tokens += [*markers, Token(arguments[done:start]), *spelling]
                done, at = end, 0
        tokens.append(Token(arguments[done:]))
        return [token for token in tokens if token.text or token.raw]

    def _find(self, sought: bytes) -> int:
        """Return where the waiting entries spell a text, or -1. The newest are the likeliest to."""
        written, after_name = self._written, self._after_name()
        if self._in_step and written.startswith(sought):
            return 0
        start = written.find(sought, max(after_name, len(written) - self._fresh))
        return start if start >= 0 else written.find(sought, after_name)

    def _after_name(self) -> int:
        found = _word(self._name).search(self._written) if self._name else None
        return found.end() if found else 0

    def _markers(self, end: int) -> list[Token]:
        return self._take(end, end)[0]

    def _take(self, start: int, end: int) -> tuple[list[Token], list[Token]]:
        """Remove and return the tokens before byte `start`, and those from there up to `end`."""
        markers, own, at, used = [], [], 0, 0
        rest: list[Entry] = []
        for count, (piece, token) in _whole_characters(self._waiting):
            if at >= end or (start == end < at + len(piece)):
                break
            token = within_top(token, self._top_n)
            if text := piece[max(0, start - at) : end - at]:
                own.append(token.with_text(text.decode(errors="replace")))
            elif token.as_written:
                markers.append(token.with_text(""))
            if unused := piece[end - at :]:  # its figures have gone with its first characters
                rest = [Entry(unused, Token(unused.decode(errors="replace"), span=0, raw=""))]
            at, used = at + len(piece), used + count
        self._waiting[:used] = rest
        return markers, own


def _whole_characters(entries: Iterable[Entry]) -> Iterator[tuple[int, Entry]]:
    """Join the entries that split a character, and yield how many each result stands for."""
    piece, tokens = b"", []
    for entry in entries:
        piece += entry.piece
        tokens.append(entry.token)
        if piece and (is_whole_text(piece) or len(tokens) >= _LONGEST_SPLIT):
            joined = replace(join_tokens(tokens), text=piece.decode(errors="replace"))
            yield len(tokens), Entry(piece, joined)
            piece, tokens = b"", []


def _word(text: str) -> re.Pattern[bytes]:
    return re.compile(rb"(?<!\w)%b(?!\w)" % re.escape(text.encode()))


def _own_spelling(arguments: str, written: str) -> str:
    """Return the JSON in what the model wrote that has the value of `arguments`, if any has."""
    for brace in islice(re.finditer("{", written), _MOST_OBJECTS_TRIED):
        with suppress(ValueError, RecursionError):
            value, end = json.JSONDecoder().raw_decode(written, brace.start())
            if value == json.loads(arguments):
                return written[brace.start() : end]
    return ""
