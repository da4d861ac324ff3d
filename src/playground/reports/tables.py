"""Tables of text, which the terminal, the app and a page each draw."""

from collections.abc import Iterable
from typing import NamedTuple

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from playground.core.text import one_line, printable


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    words: tuple[int, ...] = (0,)
    """The columns that hold words. The others hold figures."""


def tables_view(tables: Iterable[Table]) -> Group:
    parts: list[RenderableType] = []
    for table in tables:
        parts += [Text(), Text(printable(table.title), "bold"), _drawn(table)]
    return Group(*parts[1:])


def _drawn(table: Table) -> RichTable:
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    drawn.header_style = drawn.border_style = "dim"
    for at, heading in enumerate(table.header):
        # A name or a heading folds on a narrow screen, since a figure that is cut would mislead.
        is_figure = at not in table.words
        widest = max((len(row[at]) for row in table.rows), default=1) if is_figure else None
        drawn.add_column(
            Text(one_line(heading)),
            justify="right" if is_figure else "left",
            overflow="fold",
            min_width=widest,
        )
    for row in table.rows:
        drawn.add_row(*(Text(one_line(cell)) for cell in row))
    return drawn
