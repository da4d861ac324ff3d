"""Draws an image in a terminal's half blocks, with the regions that did not matter dimmed."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from rich.color import Color
from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment
from rich.style import Style

from playground.core.attribution import Attribution, Cut, Source
from playground.core.messages import ImagePart
from playground.core.request import BaseRequest
from playground.runs.why.report import format_effect

if TYPE_CHECKING:
    from PIL.Image import Image

_LARGEST, _DIMMEST, _ROWS_PRINTED = 400, 0.3, 18
_LABEL, _CHOSEN = Style.parse("bold white on black"), Style.parse("bold black on white")


class Picture(NamedTuple):
    image: "Image"
    regions: Mapping[int, Source]
    """Each of its regions, by its number among the sources."""

    def rows(
        self, effects: Mapping[Cut, float | None], width: int, height: int, chosen: Cut = ()
    ) -> Iterator[list[Segment]]:
        """Yield the rows of the picture, as large as fits, with each region's effect in it."""
        scale = min(width / self.image.width, 2 * height / self.image.height)
        columns, rows = (
            max(1, int(self.image.width * scale)),
            max(1, int(self.image.height * scale) // 2),
        )
        pixels = self.image.resize((columns, 2 * rows)).tobytes()
        largest = max(1, *(effects.get((at,)) or 0 for at in self.regions))
        light = [[1.0] * columns for _ in range(rows)]
        labels: dict[tuple[int, int], Segment] = {}
        for at, source in self.regions.items():
            left, top, right, bottom = (
                round(a * b) for a, b in zip(source.box, (columns, rows) * 2, strict=True)
            )
            effect = effects.get((at,))
            for row in light[top:bottom]:
                row[left:right] = [_DIMMEST + (1 - _DIMMEST) * max(0, effect or 0) / largest] * (
                    right - left
                )
            if top < bottom and len(label := format_effect(effect)) <= right - left:
                style = _CHOSEN if at in chosen else _LABEL
                labels |= {(top, left + n): Segment(c, style) for n, c in enumerate(label)}

        def colour(y: int, x: int) -> Color:
            start = 3 * (y * columns + x)
            return Color.from_rgb(*(each * light[y // 2][x] for each in pixels[start : start + 3]))

        for y in range(rows):
            yield [
                labels.get((y, x))
                or Segment("▀", Style.from_color(colour(2 * y, x), colour(2 * y + 1, x)))
                for x in range(columns)
            ]


def pictures_of(request: BaseRequest, attribution: Attribution) -> list[Picture]:
    """Return each image whose regions are sources. This decodes them, which takes a moment."""
    from playground.analysis.pictures import decode

    regions: dict[tuple[int, int], dict[int, Source]] = {}
    for at, source in enumerate(attribution.sources):
        if source.region is not None:
            regions.setdefault((source.message, source.part), {})[at] = source
    pictures = []
    for (message, place), own in regions.items():
        part = request.messages[message].parts[place]
        assert isinstance(part, ImagePart)
        (image := decode(part)).thumbnail((_LARGEST, _LARGEST))
        pictures.append(Picture(image, own))
    return pictures


class PictureView(NamedTuple):
    """A picture for Rich, which prints nothing where there are no colours."""

    picture: Picture
    effects: Mapping[Cut, float | None]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if console.color_system and not console.no_color:
            for row in self.picture.rows(self.effects, options.max_width, _ROWS_PRINTED):
                yield from (*row, Segment.line())
