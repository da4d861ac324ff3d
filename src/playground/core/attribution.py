"""What cutting parts out of a prompt does to the probability of a reply.

History and the JSON export store these as they are: add fields with defaults, and change none.
"""

import math
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import TypeAlias

from msgspec import Struct, field

from playground.core.events import Status

Cut: TypeAlias = tuple[int, ...]
"""The numbers of some sources, in order, that are cut out together."""

# In nats. docs/why.md has the measurements behind it.
_LEAST_NOISE, _NOISE_OF_A_TOKEN = 0.1, 0.5
_SIDE = 3
REGIONS = (
    "top left", "top", "top right", "left", "centre", "right", "bottom left", "bottom",
    "bottom right",
)  # fmt: skip


class Unit(StrEnum):
    SENTENCE = "sentence"
    LINE = "line"
    PARAGRAPH = "paragraph"
    MESSAGE = "message"
    WORD = "word"
    TOKEN = "token"
    REGION = "region"
    """A ninth of an image. The text stays as it is."""

    @property
    def ends_with_the_question(self) -> bool:
        """Whether the last source is usually the whole question, and all the others its context."""
        return not self.is_fine and self is not Unit.REGION

    @property
    def is_fine(self) -> bool:
        """Whether it is a part of a sentence."""
        return self in (Unit.WORD, Unit.TOKEN)


class Source(Struct, frozen=True, omit_defaults=True):
    """Some characters of one part of a message, an image or a region of one, or else a tool."""

    message: int = -1
    part: int = 0
    start: int = 0
    end: int = 0
    tool: str = ""
    is_image: bool = False
    region: int | None = None
    """A place in `REGIONS`."""

    @property
    def box(self) -> tuple[float, float, float, float]:
        """A region's left, top, right and bottom, as shares of its image."""
        row, column = divmod(self.region or 0, _SIDE)
        return column / _SIDE, row / _SIDE, (column + 1) / _SIDE, (row + 1) / _SIDE


class ScoredToken(Struct, frozen=True, array_like=True):
    text: str
    """What the model reads, markers included."""
    logprob: float | None
    section: int


class Ablation(Struct, frozen=True, omit_defaults=True):
    cut: Cut
    logprobs: list[float | None]
    """The logprob of each of the reply's tokens without those sources."""
    rival: float | None = None
    """The logprob of the attribution's rival without them."""


class Rival(Struct):
    """A text that the model might have written in place of some tokens."""

    text: str
    tokens: tuple[int, int] | None = None
    """Their start and end, once the reply has been scored."""
    logprob: float | None = None
    token_logprobs: list[float] = field(default_factory=list)


class Attribution(Struct, omit_defaults=True):
    """One model's view of one reply. Any span of tokens has an effect for each cut."""

    model: str
    by: Unit
    sources: list[Source]
    groups: list[Cut]
    """Every source, in order, in the smallest runs that have been or are to be measured."""
    tokens: list[ScoredToken] = field(default_factory=list)
    fields: list[tuple[str, int, int]] = field(default_factory=list)
    """The name of each JSON field, and the start and end of its tokens."""
    ablations: list[Ablation] = field(default_factory=list)
    together: list[Cut] = field(default_factory=list)
    """Cuts of several sources that the user chose, or that the search found."""
    status: Status = Status.CANCELLED
    """Cancelled until all is measured."""
    error: str = ""
    notices: list[str] = field(default_factory=list)
    partial: bool = False
    """Whether it was read from a file that has the sources' texts, but not the whole prompt."""
    totals: list[tuple[Cut, float | None]] = field(default_factory=list)
    """The cuts for which such a file has the effect on the whole reply, but not on each token."""
    sentences: list[int] = field(default_factory=list)
    """Where the sources are words or tokens, the number of the first in each sentence."""
    selected: tuple[int, int] | None = None
    """The start and the end of the tokens that are explained, unless that is the whole reply."""
    rival: Rival | None = None
    """If there is one, an effect on its tokens is on their gap to it."""
    is_noisy: bool = False
    """Whether the model may be quantised or in half precision."""

    @property
    def span(self) -> range | None:
        return range(*self.selected) if self.selected else None

    def rival_at(self, span: range | None) -> Rival | None:
        is_there = self.rival and span and self.rival.tokens == (span.start, span.stop)
        return self.rival if is_there else None

    def gap(self, span: range | None) -> float | None:
        """Return how much likelier some tokens are than their rival, in nats."""
        return _less(self.logprob(span), rival.logprob) if (rival := self.rival_at(span)) else None

    @property
    def unit(self) -> str:
        """What to call one of its sources."""
        return "source" if self.partial else self.by

    @property
    def has_image(self) -> bool:
        return any(source.is_image for source in self.sources)

    def logprob(self, span: range | None = None) -> float | None:
        tokens = self.tokens if span is None else self.tokens[span.start : span.stop]
        return _total(token.logprob for token in tokens) if tokens else None

    def noise(self, span: range | None = None) -> float:
        """Return how far rounding alone can move an effect. It hardly moves a sure token."""
        tokens = self.tokens if span is None else self.tokens[span.start : span.stop]
        logprobs = [token.logprob for token in tokens]
        logprobs += rival.token_logprobs if (rival := self.rival_at(span)) else []
        doubts = (math.expm1(min(0, each or 0)) for each in logprobs)
        return _LEAST_NOISE + _NOISE_OF_A_TOKEN * math.hypot(*doubts) if self.is_noisy else 0.0

    def effects(self, span: range | None = None) -> dict[Cut, float | None]:
        """Return how much each cut lowers the logprob of some tokens, or of the whole reply."""
        whole, own = self.logprob(span), slice(span.start, span.stop) if span else slice(None)
        if self.rival_at(span):
            gaps = ((e.cut, _less(_total(e.logprobs[own]), e.rival)) for e in self.ablations)
            return {cut: _less(self.gap(span), gap) for cut, gap in gaps}
        totals = ((each.cut, _total(each.logprobs[own])) for each in self.ablations)
        return ({} if span else dict(self.totals)) | {
            cut: _less(whole, rest) for cut, rest in totals
        }

    def check(self) -> None:
        """Raise `ValueError` unless the parts of one that was read from a file fit together."""
        every = range(len(self.sources))
        chosen = filter(None, [self.selected, self.rival.tokens if self.rival else None])
        spans = [*(each[1:] for each in self.fields), *chosen]
        cuts: Sequence[Cut] = [*self.groups, *self.together, *(each.cut for each in self.ablations)]
        if (
            [at for group in self.groups for at in group] != list(every)
            or not all(cut and all(at in every for at in cut) for cut in cuts)
            or not all(at in every for cut, _ in self.totals for at in cut)
            or any(len(each.logprobs) != len(self.tokens) for each in self.ablations)
            or not all(0 <= start < end <= len(self.tokens) for start, end in spans)
            or not all(at in every for at in self.sentences)
        ):
            raise ValueError("an attribution does not fit its sources and tokens")


def _less(one: float | None, other: float | None) -> float | None:
    return None if one is None or other is None else one - other


def _total(logprobs: Iterable[float | None]) -> float | None:
    listed = list(logprobs)
    return None if None in listed else sum(filter(None, listed), 0.0)
