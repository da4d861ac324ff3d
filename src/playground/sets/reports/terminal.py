"""A summary for a terminal, as Rich draws it."""

from collections.abc import Iterator

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from playground.core.text import one_line, printable
from playground.sets.reports.tables import Table, summary_tables
from playground.sets.reports.words import run_words
from playground.sets.set_run import SetRun
from playground.sets.summary import Summary


def summary_view(run: SetRun, summary: Summary) -> Group:
    return Group(*_parts(run, summary))


def _parts(run: SetRun, summary: Summary) -> Iterator[RenderableType]:
    for at, table in enumerate(summary_tables(run, summary)):
        if at:
            yield Text()
        yield Text(printable(table.title or run_words(run)), "bold")
        yield _drawn(table)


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
