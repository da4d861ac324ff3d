"""Logprob entries that are not spelt as the text is, such as "Ġfox" or "fox" for " fox"."""

from collections.abc import Sequence
from dataclasses import replace

from playground.core.events import Alternative, Token
from playground.providers.remote.logprobs import Entry
from playground.providers.tokens import is_whole_text, piece_text, vocabulary_bytes

_SPACES = ("Ġ", "Ċ", "▁")
_LONGEST_SPLIT = 32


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


def has_spaces(token: Token) -> bool:
    """Return whether a token or one of its alternatives begins with a space."""
    return token.text.startswith(" ") or any(text.startswith(" ") for text, _ in token.top)


def from_latin_1(tokens: Sequence[Token], first: int) -> tuple[int, str]:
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


def respelt_as(token: Token, text: str) -> Token:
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
