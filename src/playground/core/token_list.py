"""A reply's tokens, kept in columns: as objects, a long reply takes five times the memory."""

import math
from array import array
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from playground.core.events import Alternative, Token

_UNKNOWN = -1
_TOKENS_AT_ONCE = 1024


class Marks(NamedTuple):
    """The fields that few tokens have."""

    raw: str | None = None
    forced: bool = False
    ruled_out: tuple[int, ...] = ()


_UNMARKED = Marks()
_NO_MARKS: Mapping[int, Marks] = {}


class Columns(NamedTuple):
    """Consecutive tokens, as history stores them. -1 and NaN stand for what is unknown."""

    texts: list[str]
    logprobs: list[float]
    entropies: list[float]
    ranks: list[int]
    ids: list[int]
    spans: list[int]
    notes: dict[int, str]
    more_ids: dict[int, tuple[int, ...]]
    top_bounds: list[int]
    top_ids: list[int]
    top_texts: list[str]
    top_logprobs: list[float]
    marks: Mapping[int, Marks] = _NO_MARKS

    def tokens(self) -> Iterator[Token]:
        for index, text in enumerate(self.texts):
            top = slice(self.top_bounds[index], self.top_bounds[index + 1])
            yield Token(
                text,
                _known_float(self.logprobs[index]),
                tuple(map(Alternative, self.top_texts[top], self.top_logprobs[top])),
                _known_int(self.ranks[index]),
                _known_float(self.entropies[index]),
                _known_int(self.ids[index]),
                _known_int(self.spans[index]),
                self.notes.get(index, ""),
                self.more_ids.get(index, ()),
                () if _UNKNOWN in self.top_ids[top] else tuple(self.top_ids[top]),
                *self.marks.get(index, _UNMARKED),
            )


class TokenList:
    def __init__(self, tokens: Iterable[Token] = ()) -> None:
        self.texts: list[str] = []
        self._logprobs = array("d")
        self._entropies = array("d")
        self._ranks = array("q")
        self._ids = array("q")
        self._spans = array("q")
        self._notes: dict[int, str] = {}
        self._more_ids: dict[int, tuple[int, ...]] = {}
        self._marks: dict[int, Marks] = {}
        self._top_bounds = array("Q", [0])
        self._top_ids = array("i")
        self._top_texts: list[str] = []
        self._top_logprobs = array("d")
        self._shared_texts: dict[str, str] = {}
        for token in tokens:
            self.append(token)

    def append(self, token: Token) -> None:
        share = self._shared_texts.setdefault
        if token.note:
            self._notes[len(self)] = token.note
        if token.more_ids:
            self._more_ids[len(self)] = token.more_ids
        if token.raw is not None or token.forced or token.ruled_out:
            self._marks[len(self)] = Marks(token.raw, token.forced, token.ruled_out)
        self._logprobs.append(math.nan if token.logprob is None else token.logprob)
        self._entropies.append(math.nan if token.entropy is None else token.entropy)
        self._ranks.append(_UNKNOWN if token.rank is None else token.rank)
        self._ids.append(_UNKNOWN if token.id is None else token.id)
        self._spans.append(_UNKNOWN if token.span is None else token.span)
        for text, logprob in token.top:
            self._top_texts.append(share(text, text))
            self._top_logprobs.append(logprob)
        if token.top_ids:  # most servers give none, so the column is filled only when needed
            self._top_ids.extend([_UNKNOWN] * (self._top_bounds[-1] - len(self._top_ids)))
            self._top_ids.extend(token.top_ids[: len(token.top)])
        self._top_bounds.append(len(self._top_texts))
        self.texts.append(share(token.text, token.text))  # last: other threads count these

    def extend(self, columns: Columns) -> None:
        """Add saved tokens, far quicker than one by one. Raise `ValueError` if they do not fit."""
        figures = columns.logprobs, columns.entropies, columns.ranks, columns.ids, columns.spans
        bounds, start, first = columns.top_bounds, len(self), self._top_bounds[-1]
        if not (
            all(len(each) == len(columns.texts) for each in (*figures, bounds[1:]))
            and bounds[0] == 0
            and bounds == sorted(bounds)
            and len(columns.top_ids) <= bounds[-1]
            and len(columns.top_texts) == len(columns.top_logprobs) == bounds[-1]
        ):
            raise ValueError("the columns of its tokens do not fit each other")
        self._logprobs.fromlist(columns.logprobs)
        self._entropies.fromlist(columns.entropies)
        self._ranks.fromlist(columns.ranks)
        self._ids.fromlist(columns.ids)
        self._spans.fromlist(columns.spans)
        self._notes |= {start + at: note for at, note in columns.notes.items()}
        self._more_ids |= {start + at: ids for at, ids in columns.more_ids.items()}
        self._marks |= {start + at: marks for at, marks in columns.marks.items()}
        if columns.top_ids:
            self._top_ids.extend([_UNKNOWN] * (first - len(self._top_ids)) + columns.top_ids)
        self._top_texts += columns.top_texts
        self._top_logprobs.fromlist(columns.top_logprobs)
        self._top_bounds.extend(first + bound for bound in bounds[1:])
        self.texts += columns.texts

    def logprob(self, index: int) -> float | None:
        return _known_float(self._logprobs[index])

    def entropy(self, index: int) -> float | None:
        return _known_float(self._entropies[index])

    def rank(self, index: int) -> int | None:
        return _known_int(self._ranks[index])

    def is_forced(self, index: int) -> bool:
        return self._marks.get(index, _UNMARKED).forced

    @property
    def forced_count(self) -> int:
        return sum(marks.forced for marks in list(self._marks.values()))

    def raw(self, index: int) -> str | None:
        return self._marks.get(index, _UNMARKED).raw

    def least_rank(self, index: int) -> int | None:
        """Return the token's rank, or the lower bound N + 1 if it is outside its top N."""
        listed = self._top_bounds[index + 1] - self._top_bounds[index]
        return self.rank(index) or (listed + 1 if listed and self.logprob(index) else None)

    def ids_before(self, end: int) -> list[int] | None:
        """Return the ids of the tokens before `end`, or None unless all are known."""
        ids: list[int] = []
        for index in range(end):
            own = (self._ids[index], *self._more_ids.get(index, ()))
            if own[0] == _UNKNOWN or len(own) != self._spans[index]:
                return None
            ids += own
        return ids

    def columns(self, start: int, end: int) -> Columns:
        own, first = slice(start, end), self._top_bounds[start]
        top = slice(first, self._top_bounds[end])
        return Columns(
            self.texts[own],
            self._logprobs[own].tolist(),
            self._entropies[own].tolist(),
            self._ranks[own].tolist(),
            self._ids[own].tolist(),
            self._spans[own].tolist(),
            {at - start: self._notes[at] for at in range(start, end) if at in self._notes},
            {at - start: self._more_ids[at] for at in range(start, end) if at in self._more_ids},
            [bound - first for bound in self._top_bounds[start : end + 1]],
            self._top_ids[top].tolist(),
            self._top_texts[top],
            self._top_logprobs[top].tolist(),
            {at - start: self._marks[at] for at in range(start, end) if at in self._marks},
        )

    def between(self, start: int, end: int) -> Iterator[Token]:
        for at in range(start, end, _TOKENS_AT_ONCE):
            yield from self.columns(at, min(end, at + _TOKENS_AT_ONCE)).tokens()

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, index: int) -> Token:
        index = range(len(self))[index]
        return next(self.columns(index, index + 1).tokens())

    def __iter__(self) -> Iterator[Token]:
        return self.between(0, len(self))


def _known_float(value: float) -> float | None:
    return None if math.isnan(value) else value


def _known_int(value: int) -> int | None:
    return None if value == _UNKNOWN else value
