"""From the bytes of sampled tokens to entries of whole characters."""

import codecs
from dataclasses import replace

from playground.core.events import Token
from playground.providers.tokens import join_tokens


class Detokenizer:
    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held: list[Token] = []

    def push(self, piece: bytes, token: Token) -> list[Token]:
        """Give `token` its text. It waits for the next while a character is unfinished."""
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
        if not any(token.text for token in self._held):
            return []
        held, self._held = self._held, []
        return [join_tokens(held)]
