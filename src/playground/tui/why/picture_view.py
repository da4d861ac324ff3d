"""The image whose regions are being covered, in place of the prompt's text."""

from collections.abc import Callable, Mapping, Sequence

from textual import events
from textual.strip import Strip

from playground.core.attribution import Cut
from playground.runs.why.picture import Picture
from playground.tui.bar import Canvas
from playground.tui.state import AppState


class PictureView(Canvas):
    def __init__(self, state: AppState, on_point: Callable[[int, bool], None]) -> None:
        """`on_point` is given the source under a click."""
        super().__init__()
        self.pictures: Sequence[Picture] = ()
        self._state, self._on_point = state, on_point
        self._shown: tuple[Mapping[Cut, float | None], Cut] = {}, ()
        self._rows: list[Strip] = []

    @property
    def _picture(self) -> Picture | None:
        """The image that has the chosen region."""
        chosen = self._shown[1]
        return next((each for each in self.pictures if chosen and chosen[0] in each.regions), None)

    def show(self, effects: Mapping[Cut, float | None], chosen: Cut) -> None:
        self._shown = effects, chosen
        if self.size.area and (picture := self._picture):
            self._rows = [*map(Strip, picture.rows(effects, *self.size, chosen))]
        self.refresh()

    def on_resize(self) -> None:
        self.show(*self._shown)

    def render_line(self, y: int) -> Strip:
        row = self._rows[y] if y < len(self._rows) else Strip([])
        return row.adjust_cell_length(self.size.width, self._state.styles.text)

    def on_click(self, event: events.Click) -> None:
        if (picture := self._picture) and self._rows:
            x, y = event.x / self._rows[0].cell_length, event.y / len(self._rows)
            for at, source in picture.regions.items():
                left, top, right, bottom = source.box
                if left <= x < right and top <= y < bottom:
                    self._on_point(at, False)
