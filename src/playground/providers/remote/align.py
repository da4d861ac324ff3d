"""Matching logprob entries with a reply's text. The text is the authority.

Entries may come several to a chunk, before their text, after it, or as parts of a character.
Whatever happens, the tokens that come out join to exactly the text that went in, and text that
no entry accounts for has no probability.
"""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from playground.core.events import Alternative, Token
from playground.providers.thinking import KNOWN_CLOSINGS
from playground.providers.tokens import is_whole_text, join_tokens, vocabulary_bytes
from playground.wire.logprobs import Entry, piece_text, within_top

_LOST = "\ufffd"
_USUALLY_HELD, _MOST_HELD = 4, 64
_SHORT_WAIT_S, _LONG_WAIT_S = 0.1, 2.0

_SPACES = ("Ġ", "Ċ", "▁")
_LONGEST_SPLIT = 32


class Aligner:
    def __init__(self, top_n: int) -> None:
        self._top_n = top_n
        self._respeller = Respeller()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._parts: list[Token] = []
        self._entries: list[Token] = []
        self._chunks: list[str] = []
        self._unclaimed = ""
        """Text that went out without a probability, in case its entries still come."""
        self._expecting = top_n > 0
        self._lagging = False
        self._started = False
        self._keeps_spaces = False
        """Whether an entry has begun with a space. Some servers strip them from every entry."""

    @property
    def max_wait_s(self) -> float | None:
        """How long the text now held may wait for its entries before `release` is due."""
        if not self._chunks:
            return None
        return _LONG_WAIT_S if self._lagging or self._entries else _SHORT_WAIT_S

    def feed(self, text: str, entries: Sequence[Entry]) -> list[Token]:
        fresh = self._whole_characters(self._respeller.respell(text, entries))
        self._keeps_spaces = self._keeps_spaces or any(map(_has_spaces, fresh))
        if text and self._entries and not (self._started or self._chunks):
            self._drop_hidden_reasoning(text, fresh)
        waiting = bool(self._entries)
        if text and not (waiting or self._lagging) and "".join([t.text for t in fresh]) == text:
            released = self.release()
            self._expecting, self._started, self._unclaimed = True, True, ""
            return released + fresh

        if fresh:
            self._lagging |= bool(self._chunks and not waiting)
            self._expecting = True
            self._entries += self._drop_claims_on_released(fresh)
        if text:
            self._chunks.append(text)
        tokens = self._resolve()
        may_wait = _MOST_HELD if self._lagging or self._entries else _USUALLY_HELD * self._expecting
        if len(self._chunks) > may_wait:
            tokens += self.release()
        del self._entries[:-_MOST_HELD]
        return tokens

    def release(self) -> list[Token]:
        """Stop waiting, and return the held text without probabilities."""
        if not self._chunks:
            return []
        self._expecting = self._lagging = False
        self._entries.clear()
        tokens = self._skip(len(self._held))
        self._unclaimed = (self._unclaimed + "".join(token.text for token in tokens))[-4096:]
        return tokens

    def forget_early_entries(self) -> None:
        """Drop the entries that wait for text. Another part has come, so they were its own."""
        if not self._chunks:
            self._entries.clear()

    @property
    def early_entries(self) -> Sequence[Token]:
        """The entries that wait for text. At the end, they spell what the server held back."""
        return self._entries

    def finish(self) -> list[Token]:
        if self._chunks and self._entries and self._entries[0].text.startswith(self._held):
            return [self._take(1, len(self._held))]  # a stop sequence cut this token short
        return self.release()

    @property
    def _held(self) -> str:
        return "".join(self._chunks)

    def _whole_characters(self, entries: Sequence[Entry]) -> list[Token]:
        whole = []
        for piece, listed in entries:
            token = within_top(listed, self._top_n)
            if piece and not self._parts and token.text.encode() == piece:  # as most are
                whole.append(token)
                continue
            text = self._decoder.decode(piece)
            self._parts.append(token if text == token.text else replace(token, text=text))
            if self._parts[-1].text and not self._decoder.getstate()[0]:
                whole.append(join_tokens(self._parts))
                self._parts = []
        return whole

    def _drop_hidden_reasoning(self, text: str, fresh: Sequence[Token]) -> None:
        """Drop the entries of reasoning that a server rated, but sent no text of."""
        spelt = "".join(entry.text for entry in self._entries)
        ends = [spelt.rfind(mark) + len(mark) for mark in KNOWN_CLOSINGS if mark in spelt]
        is_their_text = self._match(0, text) or self._may_match(0, text)
        if ends and (not is_their_text or "".join(token.text for token in fresh) == text):
            lengths = accumulate(len(entry.text) for entry in self._entries)
            del self._entries[: sum(length <= max(ends) for length in lengths)]

    def _drop_claims_on_released(self, fresh: list[Token]) -> list[Token]:
        while fresh and self._unclaimed.startswith(fresh[0].text):
            self._unclaimed = self._unclaimed[len(fresh.pop(0).text) :]
            self._lagging = True
        return fresh

    def _resolve(self) -> list[Token]:
        tokens = []
        while self._chunks and self._entries:
            held = self._held
            if found := self._match(0, held):
                tokens.append(self._take(*found))
            elif self._may_match(0, held) or not (gap := self._find_gap(held)):
                break
            else:
                del self._entries[: gap[0]]
                tokens += self._skip(gap[1])
        return tokens

    def _match(self, first: int, text: str) -> tuple[int, int] | None:
        """Return how many entries from `first` on spell how many characters of `text`."""
        spelt = self._entries[first].text
        if text.startswith(spelt):
            return 1, len(spelt)
        if not self._started and (bare := spelt.lstrip()) and text.startswith(bare):
            return 1, len(bare)  # servers trim the start of a reply
        if not self._keeps_spaces and text.startswith(f" {spelt}"):
            return 1, len(spelt) + 1
        count, meant = _from_latin_1(self._entries, first)
        if count and text.startswith(meant):
            return count, len(meant)
        return self._match_lost(first, text)

    def _match_lost(self, first: int, text: str) -> tuple[int, int] | None:
        """Match entries whose bytes were lost to the next characters outside ASCII."""
        end = first
        while end < len(self._entries) and _LOST in self._entries[end].text:
            end += 1
        if end == first:
            return None
        known = re.split(f"{_LOST}+", "".join(e.text for e in self._entries[first:end]))
        if end < len(self._entries):
            gap, after = r"[^\x00-\x7f]+?", f"(?={re.escape(self._entries[end].text[0])}|\\Z)"
        else:
            gap, after = r"[^\x00-\x7f]+", ""
        match = re.match(gap.join(map(re.escape, known[:8])) + after, text)
        return (end - first, match.end()) if match and len(known) <= 8 else None

    def _may_match(self, first: int, text: str) -> bool:
        return self._entries[first].text.startswith(text)

    def _find_gap(self, held: str) -> tuple[int, int] | None:
        """Return the fewest entries and characters to pass over for the two to agree again."""
        starts = list(accumulate(map(len, self._chunks[:-1]), initial=0))
        for first, start in self._places(held, starts):
            if self._match(first, held[start:]) or self._may_match(first, held[start:]):
                return first, start
        return None

    def _places(self, held: str, starts: list[int]) -> Iterator[tuple[int, int]]:
        # A short token occurs in any text by chance, so a match must touch a chunk's edge.
        for first in range(min(len(self._entries), _MOST_HELD)):
            yield from ((first, start) for start in starts)
            rest = "".join(entry.text for entry in self._entries[first:])
            if held.endswith(rest):
                yield first, len(held) - len(rest)

    def _take(self, count: int, length: int) -> Token:
        token = join_tokens(self._entries[:count])
        del self._entries[:count]
        self._started, self._unclaimed = True, ""
        return _respelt_as(token, "".join(self._cut(length)))

    def _skip(self, length: int) -> list[Token]:
        return [Token(text) for text in self._cut(length)]

    def _cut(self, length: int) -> list[str]:
        taken = []
        while length:
            taken.append(self._chunks[0][:length])
            if rest := self._chunks[0][length:]:
                self._chunks[0] = rest
            else:
                del self._chunks[0]
            length -= len(taken[-1])
        return taken


class Respeller:
    """Respells a stream's entries as in its text, once the stream has shown that they need it.

    Until then nothing is changed, because Ġ is also a letter.
    """

    def __init__(self) -> None:
        self._byte_level: bool | None = None
        """Whether the vocabulary is byte-level BPE or SentencePiece, or None if neither showed."""

    def respell(self, text: str, entries: Sequence[Entry]) -> Sequence[Entry]:
        if self._byte_level is None and entries and (sign := _sign_of_vocabulary(text, entries)):
            self._byte_level = "▁" not in sign and "<0x" not in sign
        if self._byte_level is None:
            return entries
        return [_respelt(entry, self._byte_level) for entry in entries]


def _has_spaces(token: Token) -> bool:
    """Return whether a token or one of its alternatives begins with a space."""
    return token.text.startswith(" ") or any(text.startswith(" ") for text, _ in token.top)


def _from_latin_1(tokens: Sequence[Token], first: int) -> tuple[int, str]:
    """Return how many tokens from `first` on are parts of characters, and what they spell.

    SGLang's completions spell such a part with one Latin-1 character for each byte.
    """
    data = b""
    for count, token in enumerate(tokens[first : first + _LONGEST_SPLIT], 1):
        if not (part := _fragment(token.text)):
            break
        if is_whole_text(data := data + part):
            return count, data.decode()
    return 0, ""


def _respelt_as(token: Token, text: str) -> Token:
    """Return a token with the text that it was matched to, and its alternatives spelt alike."""
    top = token.top
    if text == f" {token.text}":  # of the others, we cannot know which had a space
        own = (token.text, token.logprob)
        top = tuple(each._replace(text=text) if each == own else each for each in top)
    elif text != token.text and text.encode() == token.text.encode("latin-1", "replace"):
        top = tuple(
            each._replace(text=piece_text(part)) if (part := _fragment(each.text)) else each
            for each in top
        )
    return replace(token, text=text, top=top)


def _fragment(text: str) -> bytes:
    """Return the bytes that a text stands for in Latin-1, if those are no whole characters."""
    data = text.encode("latin-1", "ignore")
    return data if len(data) == len(text) and not is_whole_text(data) else b""


def _sign_of_vocabulary(text: str, entries: Sequence[Entry]) -> str:
    """Return a token's spelling that can only be the vocabulary's, if there is one."""
    written = "".join([entry.token.text for entry in entries])
    if written not in text:
        meant = b"".join(vocabulary_bytes(each.token.text, "▁" not in written) for each in entries)
        ahead = not text and written.startswith(_SPACES) and len(written) > 1 and meant.isascii()
        fits = text and meant.strip() in text.encode()
        if ahead or (fits and meant != written.encode()):
            return written
    # A token that is spelt the same either way can still have alternatives that are not.
    marked = [other for other, _ in entries[0].token.top if other.startswith(_SPACES)]
    return marked[0] if len(marked) > 1 and not any(space in text for space in _SPACES) else ""


def _respelt(entry: Entry, byte_level: bool) -> Entry:
    token = entry.token
    piece = vocabulary_bytes(token.text, byte_level) if token.text else entry.piece
    top = (Alternative(piece_text(vocabulary_bytes(t, byte_level)), p) for t, p in token.top)
    return Entry(piece, replace(token, text=piece_text(piece), top=tuple(top)))
