"""Rows, and finding their columns by the names that templates use."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple, TypeAlias

from playground.core.errors import did_you_mean, suggest
from playground.core.messages import ImagePart
from playground.core.text import excerpt

LOOK_AHEAD = 50
"""How many rows may stand above the header."""
_MOST_NAMED, _MOST_TITLES = 20, 3

CONVERSATION_COLUMNS = ("messages", "conversations", "conversation")
PROMPT_COLUMNS = ("prompt", *CONVERSATION_COLUMNS, "instruction", "input")
"""The columns of which a row needs one, unless there is a template. The first that it has wins."""
EMPTY_PROMPT = "the prompt is empty. Fill the row in, or remove it"
_READ_UNASKED = re.compile(r"__\w+|target|ideal|output|choices|history|system|tools")

Wanted: TypeAlias = Sequence[tuple[str, ...]]
"""The columns that the templates use. Each is a tuple of names, of which any one will do."""


class DataError(Exception):
    """The rows cannot be used. The message is a clause, to follow the file's name."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(problem)
        self.line = line


class TooManyRowsError(DataError):
    """There are more rows than the reader was allowed. The caller reports the limit."""

    def __init__(self) -> None:
        super().__init__("it has too many rows")


class Row(NamedTuple):
    line: int
    """The line of the file on which it begins, from 1."""
    cells: dict[str, Any]
    in_full: Mapping[str, str] = {}
    """The numbers that a workbook shows rounded, with all their digits."""
    class_labels: tuple[str, ...] = ()
    """The columns whose numbers stand for the names of classes."""
    images: tuple[ImagePart, ...] = ()
    unread_media: tuple[str, ...] = ()
    """The columns that hold images, audio or the like, and so are not among the cells."""


class TableCells(dict[str, Any]):
    """The cells of a table's row. They are all text, so a list has to be written as text."""


class Record(NamedTuple):
    """A row of a table whose header is not known yet."""

    line: int
    values: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, map(str.strip, self.values)))


@lru_cache(4096)
def variable_name(column: str) -> str:
    """Return the name that a template knows a column by: ticket_text for " Ticket Text".

    Two leading underscores are kept, so that promptfoo's `__expected` is not `expected`.
    """
    name = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", column).casefold()).strip("_")
    if name and column.lstrip().startswith("__"):
        return f"__{name}"
    return f"_{name}" if name[:1].isdigit() else name


def find_column(name: str, columns: Iterable[str]) -> str | None:
    """Return the column that `name` means. Its exact spelling tells two alike apart."""
    alike = [column for column in columns if variable_name(column) == variable_name(name)]
    if len(alike) > 1 and len(alike := [c for c in alike if c.strip() == name] or alike) > 1:
        both = " and ".join(f'"{column}"' for column in alike[:2])
        raise DataError(f'the columns {both} could each be "{name}". Rename one')
    return alike[0] if alike else None


def lacking(wanted: Wanted, columns: Iterable[str]) -> list[str]:
    have = {variable_name(column) for column in columns}
    return [names[0] for names in wanted if have.isdisjoint(map(variable_name, names))]


def no_column(name: str, columns: Iterable[str]) -> str:
    """Describe a missing column, and list the columns that exist."""
    names = [excerpt(each, 30) for each in map(variable_name, columns) if each][:_MOST_NAMED]
    hint = suggest(name, names) if names else "It has none."
    if did_you_mean(name, names):
        hint += f" The columns are: {', '.join(names)}."
    if name == "prompt" and names:
        example = f"--prompt '{{{{ {names[0]} }}}}'"
        others = ", ".join(PROMPT_COLUMNS[1:-1])
        hint = (
            f"Nor is there one of {others} or {PROMPT_COLUMNS[-1]}. The columns are: "
            f"{', '.join(names)}. Give a template, as in {example}"
        )
    return f'there is no column "{name}". {hint.removesuffix(".")}'


def first_line(lines: Iterator[str]) -> tuple[str, Iterator[str]]:
    """Return the first line that is not blank, and all the lines. Refuse a Markdown fence."""
    head = [""]
    for line in lines:
        head.append(line)
        if line.strip():
            break
    if head[-1].lstrip().startswith("```"):
        problem = "it begins with a Markdown fence. Remove the lines of backticks"
        raise DataError(problem, len(head) - 1)
    return head[-1], chain(head[1:], lines)


def header_merit(record: Record, wanted: Wanted) -> tuple[int, int]:
    """Score a row as a possible header: first by the wanted columns in it, then by its width."""
    return -len(lacking(wanted, record.values)), record.filled


def _folded(names: Iterable[str]) -> list[str]:
    return [name.strip().casefold() for name in names]


def with_header(records: Iterable[Record], wanted: Wanted, notices: list[str]) -> Iterator[Row]:
    """Find a table's header, and yield the rows under it. Empty ones are passed over."""
    rest = (record for record in records if "".join(record.values).strip())
    if not (first := list(islice(rest, LOOK_AHEAD))):
        return
    header = max(first, key=lambda record: header_merit(record, wanted))
    if missing := lacking(wanted, header.values):
        raise DataError(no_column(missing[0], header.values), header.line)
    try:
        for name in chain(*wanted, filter(_READ_UNASKED.fullmatch, map(str.strip, header.values))):
            find_column(name, header.values)
    except DataError as error:
        raise DataError(str(error), header.line) from None
    above = first.index(header)
    if above >= _MOST_TITLES and all(each.filled >= header.filled > 1 for each in first[:above]):
        problem = "the header is here, and the lines above it look like rows. Move it to the top"
        raise DataError(f"{problem}, or remove them", header.line)
    if above:
        notices.append(f"The header is on line {header.line}, and what is above it was left out.")
    names = header.values
    width = max(at for at, name in enumerate(names, 1) if name.strip())
    folded = _folded(names)
    for line, values in chain(first[above + 1 :], rest):
        may_be_header = width > 1 and values[0].strip().casefold() in folded
        if may_be_header and sorted(again := _folded(values)) == sorted(folded):
            if again != folded:
                problem = "this is the header in another order, so the rows under it would be mixed"
                raise DataError(f"{problem} up. Put their columns in the first order", line)
            notices.append(f"Line {line} repeats the header, and was left out.")
        elif len(values) < width or "".join(values[len(names) :]).strip():
            problem = f"this row has {len(values)} cell{'s' * (len(values) > 1)}"
            raise DataError(
                f"{problem}, and the header on line {header.line} has {width}. Give it one for "
                "each column, with quotes around any that holds the separator or a line break",
                line,
            )
        elif "".join(values[width:]).strip():
            problem = "this row has a cell past the header's last name. Name that column"
            raise DataError(f"{problem}, or put quotes around a cell with the separator", line)
        else:
            named = zip(names, values, strict=False)
            yield Row(line, TableCells({name: value for name, value in named if name.strip()}))
