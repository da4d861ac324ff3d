"""From the bytes of sampled tokens to entries of whole characters."""

import codecs
from dataclasses import replace

from playground.core.events import Token
from playground.providers.tokens import is_whole_text, join_tokens, piece_text


class Detokenizer:
    def __init__(self, joins: bool = True) -> None:
        """An entry that is not whole characters keeps its bytes in `raw`."""
        self._joins = joins
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held: list[Token] = []
        self._pieces: list[bytes] = []

    def push(self, piece: bytes, token: Token) -> list[Token]:
        """Give `token` its text. It waits for the next while a character is unfinished."""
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
