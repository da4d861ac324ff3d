"""Which tokens of a reply are explained, and which sources are chosen."""

from playground.core.attribution import Attribution, Cut
from playground.runs.why.focus import Excerpt
from playground.runs.why.report import ranked, step_floors


class Selection:
    def __init__(self, attribution: Attribution) -> None:
        self.attribution = attribution
        self.marked: set[int] = set()
        self.cursor = self._anchor = 0
        self._chosen: Cut | None = None
        self.update()

    @property
    def span(self) -> range | None:
        """The tokens that are explained, or None for the whole reply."""
        return self.attribution.span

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
        self.attribution.selected, self._chosen = (span.start, span.stop) if span else None, None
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
