"""Which tokens of a reply are explained, and which sources are chosen."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from playground.core.attribution import Attribution, Cut, ScoredToken
from playground.runs.why.report import ranked, step_floors


class Excerpt(NamedTuple):
    """Some of a reply as a model wrote it, which another may have tokenized differently."""

    section: int
    offset: int
    text: str

    @classmethod
    def of(cls, section: int, texts: Sequence[str], span: range) -> "Excerpt":
        return cls(
            section, sum(map(len, texts[: span.start])), "".join(texts[span.start : span.stop])
        )

    def among(self, tokens: Sequence[ScoredToken]) -> range | None:
        """Return the tokens that spell it, at the nearest place where they do."""
        places = [at for at, token in enumerate(tokens) if token.section == self.section]
        texts = [tokens[at].text for at in places]
        whole, ends = "".join(texts), list(accumulate(map(len, texts)))
        for sought in filter(None, (self.text, self.text.strip())):
            near = (
                whole.find(sought, self.offset),
                whole.rfind(sought, 0, self.offset + len(sought)),
            )
            if found := [at for at in near if at >= 0]:
                start = min(found, key=lambda at: abs(at - self.offset))
                first, last = bisect_right(ends, start), bisect_left(ends, start + len(sought))
                return range(places[first], places[last] + 1)
        return None


class Selection:
    def __init__(self, attribution: Attribution) -> None:
        self.attribution = attribution
        self.span: range | None = None
        """The tokens that are explained, or None for the whole reply."""
        self.marked: set[int] = set()
        self.cursor = self._anchor = 0
        self._chosen: Cut | None = None
        self.update()

    @property
    def chosen(self) -> Cut:
        """The cut that the user went to, or else the strongest source."""
        if self._chosen and self._chosen in self.ranking:
            return self._chosen
        return next(cut for cut in self.ranking if self.group_of[cut[0]] == cut)

    @property
    def to_cut(self) -> Cut:
        return tuple(sorted(self.marked)) or self.chosen

    @property
    def excerpt(self) -> Excerpt | None:
        if self.span is None:
            return None
        tokens = self.attribution.tokens
        section = tokens[self.span.start].section
        texts = [token.text if token.section == section else "" for token in tokens]
        return Excerpt.of(section, texts, self.span)

    def update(self) -> None:
        """Work the effects out again, from what has been measured."""
        attribution = self.attribution
        self.effects = attribution.effects(self.span)
        self.ranking = ranked(attribution, self.effects)
        self.floors = step_floors(attribution, self.effects)
        self.group_of = [group for group in attribution.groups for _ in group]

    def select(self, span: range | None) -> None:
        self.span, self._chosen = span, None
        if span:
            self._anchor, self.cursor = span[0], span[-1]
        self.update()

    def go_to(self, token: int, extends: bool) -> None:
        cursor = max(0, min(token, len(self.attribution.tokens) - 1))
        anchor = self._anchor if extends and self.span else cursor
        self.select(range(min(anchor, cursor), max(anchor, cursor) + 1))
        self._anchor, self.cursor = anchor, cursor

    def choose(self, cut: Cut) -> None:
        self._chosen = cut

    def toggle_mark(self) -> None:
        chosen = set(self.chosen)
        self.marked = self.marked - chosen if chosen <= self.marked else self.marked | chosen
