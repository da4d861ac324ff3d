"""A widget that paints its own rows and needs none of CSS's borders, padding or opacity."""

from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget


class Canvas(Widget):
    """The base class of widgets that draw each row in `render_line`."""

    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self.auto_links = False  # or every move of the mouse would repaint it

    def render_lines(self, crop: Region) -> list[Strip]:
        # Textual's version copies each row several times, which is most of a frame's cost.
        rows = [self.render_line(y) for y in crop.line_range]
        return [
            row if row.cell_length == crop.width else row.crop(*crop.column_span) for row in rows
        ]
