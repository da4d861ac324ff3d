"""From the bytes of sampled tokens to entries of whole characters."""

import codecs
from dataclasses import replace

from playground.core.events import Token
from playground.providers.tokens import is_whole_text, join_tokens, piece_text


class Detokenizer:
    def __init__(self, joins: bool = True) -> None:
        """Unless it `joins` them, the parts of a character keep their bytes in `raw`."""
        self._joins = joins
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held: list[Token] = []

    def push(self, piece: bytes, token: Token) -> list[Token]:
        """Give `token` its text. It waits for the next while a character is unfinished."""
        if not (self._joins or is_whole_text(piece)):
            token = replace(token, raw=piece_text(piece))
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
        held, self._held = self._held, []
        return [join_tokens(held)] if self._joins else held
