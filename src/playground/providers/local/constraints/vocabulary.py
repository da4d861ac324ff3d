"""Presents a backend's vocabulary to llguidance."""

from collections.abc import Generator, Iterable
from functools import cached_property

from llguidance import LLTokenizer, TokenizerWrapper

from playground.core.events import Event
from playground.providers.local.interface import Backend, kept_with_the_model

_TOKENS_A_TURN = 2048


class Vocabulary:
    """A model's tokens as bytes, of which only the end tokens are special to llguidance.

    A grammar sees any other control token as the text that spells it, as the client does when it
    splits a reply into parts.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._pieces: list[bytes] = []
        self._controls: list[int] = []
        self._tags: dict[bytes, int] = {}
        self._tokenizer: LLTokenizer | None = None
        self.end_ids = sorted(end for end in backend.end_ids if end < backend.size)

    def read(self) -> Generator[list[Event], object, None]:
        """Read the tokens' bytes, once. This takes seconds, so it lets other replies run."""
        while (start := len(self._pieces)) < self._backend.size:
            for token in range(start, min(start + _TOKENS_A_TURN, self._backend.size)):
                self._pieces.append(piece := self._backend.piece(token, False))
                if self._backend.is_special(token) and token not in self.end_ids:
                    self._controls.append(token)
                if piece.endswith((b">", b"]")):
                    self._tags[piece] = token
            yield []

    @property
    def tokenizer(self) -> LLTokenizer:
        if self._tokenizer is None:
            wrapper = TokenizerWrapper(_Tokens(self._backend, self._pieces, self.end_ids))
            self._tokenizer = LLTokenizer(wrapper, eos_token=self.end_ids or None)
        return self._tokenizer

    def piece(self, token: int) -> bytes:
        return self._pieces[token] if token < len(self._pieces) else b""

    def spelling(self, data: bytes) -> list[int]:
        """Return the tokens whose bytes are just these."""
        return self._by_piece.get(data, [])

    @cached_property
    def with_quote(self) -> list[int]:
        return [token for token, piece in enumerate(self._pieces) if b'"' in piece]

    @cached_property
    def _by_piece(self) -> dict[bytes, list[int]]:
        found: dict[bytes, list[int]] = {}
        for token, piece in enumerate(self._pieces):
            found.setdefault(piece, []).append(token)
        return found

    def token_of(self, tag: str) -> int | None:
        """Return the token that spells a whole tag, such as <tool_call>, if there is one."""
        return self._tags.get(tag.encode())

    def controls_outside(self, texts: Iterable[str]) -> list[int]:
        """Return the control tokens that none of `texts` holds, apart from the end tokens."""
        data = "\n".join(texts).encode()
        return [token for token in self._controls if self._pieces[token] not in data]


@kept_with_the_model
def vocabulary_of(backend: Backend) -> Vocabulary:
    return Vocabulary(backend)


class _Tokens:
    """What llguidance's `TokenizerWrapper` wraps."""

    bos_token_id = None

    def __init__(self, backend: Backend, pieces: list[bytes], end_ids: list[int]) -> None:
        self._backend = backend
        self.tokens = pieces
        self.special_token_ids = end_ids
        self.eos_token_id = end_ids[0] if end_ids else None

    def __call__(self, data: bytes) -> list[int]:
        return [piece.id for piece in self._backend.split(data.decode(), False)]
