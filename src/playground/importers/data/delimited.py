"""CSV and TSV, with any of the usual separators."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from playground.core.limits import LONGEST_PROMPT
from playground.importers.data.columns import (
    LOOK_AHEAD,
    DataError,
    Record,
    Row,
    Wanted,
    first_line,
    header_merit,
    with_header,
)

_SEPARATORS = ",\t;|"
_ONE_COLUMN = "\x1f"
_DECLARED = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
SAMPLED_LINES = 500


class Dialect(NamedTuple):
    separator: str
    spaced: bool = False
    """Whether a space follows every separator of the header, and so is no part of a cell."""
    quoted: bool = True
    """Whether quotes enclose cells. In TSV that was joined by hand, they are only text."""


def read_delimited(lines: Iterator[str], wanted: Wanted, notices: list[str]) -> Iterator[Row]:
    csv.field_size_limit(max(LONGEST_PROMPT, csv.field_size_limit()))
    _, lines = first_line(lines)
    sample = list(islice(lines, SAMPLED_LINES))
    dialect = find_dialect(sample, wanted)
    if sample and _DECLARED.fullmatch(sample[0]):
        sample[0] = "\n"
    return with_header(read_records(chain(sample, lines), dialect), wanted, notices)


def find_dialect(sample: list[str], wanted: Wanted) -> Dialect:
    """Choose the separator under which a header has the wanted columns, and the most of them."""
    if sample and (declared := _DECLARED.fullmatch(sample[0])):
        return Dialect(declared[1])
    best: tuple[tuple[int, int, int], str, list[str]] | None = None
    for separator in _SEPARATORS:
        for record in _first_records(sample, separator):
            merit = (*header_merit(record, wanted), len(record.values))
            if best is None or merit > best[0]:
                best = merit, separator, record.values
    if best is None or len(best[2]) == 1:
        return Dialect(_ONE_COLUMN)  # whose cells hold commas with no quotes around them
    _, separator, header = best
    spaced = all(name[:1] in ("", " ") for name in header[1:])
    quoted = separator != "\t" or not _has_bare_quotes(sample)
    return Dialect(separator, spaced and header[1][:1] == " ", quoted)


def read_records(lines: Iterable[str], dialect: Dialect, strict: bool = True) -> Iterator[Record]:
    separator, spaced, quoted = dialect
    reader = csv.reader(
        lines,
        delimiter=separator,
        skipinitialspace=spaced,
        strict=strict,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    line = 1
    try:
        for values in reader:
            if strict and separator == "\t" and _spans_rows(values):
                problem = "a quote here makes one cell of several lines that each look like a row"
                raise DataError(f"{problem}. Take it out, or save the file as JSONL", line)
            yield Record(line, values)
            line = reader.line_num + 1
    except csv.Error as error:
        problem = 'a quote here is never closed, or has text after it. Write "" for one in a cell'
        if "limit" in str(error):
            problem = f"a cell is over the limit of {LONGEST_PROMPT >> 20} MiB"
        raise DataError(problem, line) from None


def _first_records(sample: list[str], separator: str) -> list[Record]:
    with suppress(DataError):
        records = read_records(sample, Dialect(separator), strict=False)
        return list(islice((record for record in records if record.filled), LOOK_AHEAD))
    return []


def _spans_rows(values: list[str]) -> bool:
    """Return whether a record is lines that each have a row's tabs, and are not just indented."""
    first, *others = "\t".join(values).split("\n")
    tabs = {line.lstrip("\t").count("\t") for line in others}
    return tabs == {len(values) - 1} == {first.count("\t")}


def _has_bare_quotes(sample: list[str]) -> bool:
    """Return whether every line has as many tabs, and the quotes cannot be enclosing cells."""
    if len({line.count("\t") for line in sample if line.strip()}) != 1:
        return False
    try:
        deque(csv.reader(sample, delimiter="\t", strict=True), 0)
    except csv.Error as error:  # a cell may be closed past the sample's end
        return len(sample) < SAMPLED_LINES or "end of data" not in str(error)
    return False
