"""A reply's tokens, kept in columns: as objects, a long reply takes five times the memory."""

import math
from array import array
from collections.abc import Iterator

from playground.core.events import Alternative, Token

_UNKNOWN = -1


class TokenList:
    def __init__(self) -> None:
        self.texts: list[str] = []
        self._logprobs = array("d")
        self._entropies = array("d")
        self._ranks = array("q")
        self._ids = array("q")
        self._spans = array("q")
        self._notes: dict[int, str] = {}
        self._top_bounds = array("Q", [0])
        self._top_texts: list[str] = []
        self._top_logprobs = array("d")
        self._shared_texts: dict[str, str] = {}

    def append(self, token: Token) -> None:
        share = self._shared_texts.setdefault
        if token.note:
            self._notes[len(self)] = token.note
        self.texts.append(share(token.text, token.text))
        self._logprobs.append(math.nan if token.logprob is None else token.logprob)
        self._entropies.append(math.nan if token.entropy is None else token.entropy)
        self._ranks.append(_UNKNOWN if token.rank is None else token.rank)
        self._ids.append(_UNKNOWN if token.id is None else token.id)
        self._spans.append(_UNKNOWN if token.span is None else token.span)
        for text, logprob in token.top:
            self._top_texts.append(share(text, text))
            self._top_logprobs.append(logprob)
        self._top_bounds.append(len(self._top_texts))

    def logprob(self, index: int) -> float | None:
        return _known_float(self._logprobs[index])

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, index: int) -> Token:
        index = range(len(self))[index]
        top = slice(self._top_bounds[index], self._top_bounds[index + 1])
        return Token(
            text=self.texts[index],
            logprob=self.logprob(index),
            top=tuple(map(Alternative, self._top_texts[top], self._top_logprobs[top])),
            rank=_known_int(self._ranks[index]),
            entropy=_known_float(self._entropies[index]),
            id=_known_int(self._ids[index]),
            span=_known_int(self._spans[index]),
            note=self._notes.get(index, ""),
        )

    def __iter__(self) -> Iterator[Token]:
        return (self[index] for index in range(len(self)))


def _known_float(value: float) -> float | None:
    return None if math.isnan(value) else value


def _known_int(value: int) -> int | None:
    return None if value == _UNKNOWN else value
