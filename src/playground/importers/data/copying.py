"""Copies some rows of a data file to a new one, exactly as they are in the old."""

import gzip
import io
import json
import re
from collections.abc import Callable, Container, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import IO, Any

from playground.config.files import encoding_of
from playground.importers.data import DataFile
from playground.importers.data.columns import DataError, Wanted
from playground.importers.data.reading import (
    GZIP,
    PARQUET,
    TABLE_ENDINGS,
    ZIP,
    format_of,
    read_rows,
)
from playground.wire.source import is_set

_BEFORE_LIST = re.compile(
    r'\ufeff?\s*(?:\{.*?"(?:data|rows|examples)"\s*:\s*)?\[\s*(?=[{["])', re.DOTALL
)
_BETWEEN = re.compile(r"\s*,?\s*")


def copy_rows(
    data: DataFile, wanted: Wanted, kept: Container[int], target: IO[bytes], name: str
) -> None:
    """Write the rows whose numbers, from 0, are `kept`. `name` is the new file's."""
    lines = [row.line for row in read_rows(data, wanted, [])]
    with _opened(Path(data.path).expanduser()) as source:
        start = source.peek(len(PARQUET))
        copy: Callable[..., None] = _copy_text
        if start.startswith((PARQUET, ZIP)):
            copy = _copy_parquet if start.startswith(PARQUET) else _copy_workbook
        if not name.lower().endswith(".gz"):
            return copy(source, data, wanted, lines, kept, target)
        with gzip.GzipFile(fileobj=target, mode="wb", filename="") as packed:
            return copy(source, data, wanted, lines, kept, packed)


def _opened(path: Path) -> Any:
    with path.open("rb") as file:
        is_packed = file.read(len(GZIP)) == GZIP
    return gzip.open(path) if is_packed else path.open("rb")


def _copy_text(
    source: Any,
    data: DataFile,
    wanted: Wanted,
    lines: Sequence[int],
    kept: Container[int],
    target: IO[bytes],
) -> None:
    codec = encoding_of(source.peek(3), data.encoding).codec_info.name
    text = io.TextIOWrapper(source, codec, newline="")
    head = [*_up_to_the_first_filled(text)]
    first = head[-1].lstrip("\ufeff \t")
    is_table = f".{format_of(data)}" in TABLE_ENDINGS
    is_one_value = first.startswith(("[", "{")) and not is_table and not _is_one_row(first, lines)
    whole = chain(head, text)
    for piece in (
        _items("".join(whole), len(lines), kept) if is_one_value else _lines(whole, lines, kept)
    ):
        target.write(piece.encode(codec))


def _up_to_the_first_filled(text: Iterator[str]) -> Iterator[str]:
    for line in text:
        yield line
        if line.strip("\ufeff \t\r\n"):
            return


def _is_one_row(line: str, lines: Sequence[int]) -> bool:
    try:
        value = json.loads(line)
    except ValueError:
        return False
    return lines[0] not in lines[1:2] and (len(lines) > 1 or isinstance(value, dict))


def _lines(text: Iterator[str], starts: Sequence[int], kept: Container[int]) -> Iterator[str]:
    """Yield what stands above the rows, and then each kept row's lines, up to the next row."""
    row = -1
    for number, line in enumerate(text, 1):
        if number == 1 and line.startswith("\ufeff"):
            yield "\ufeff"
            line = line[1:]
        row += row + 1 < len(starts) and starts[row + 1] == number
        if row < 0 or row in kept:
            yield line


def _items(text: str, count: int, kept: Container[int]) -> Iterator[str]:
    """Yield a JSON list, or values that follow each other, with only the kept items."""
    opening = _BEFORE_LIST.match(text)
    at = opening.end() if opening else len(text) - len(text.lstrip("\ufeff \t\r\n"))
    head, spans, decoder = text[:at], list[tuple[int, int]](), json.JSONDecoder()
    end = at
    while at < len(text) and text[at] != "]":
        value, end = decoder.raw_decode(text, at)
        spans += [(at, end)] * is_set(value)
        at = gap.end() if (gap := _BETWEEN.match(text, end)) else end
    if len(spans) != count:
        raise DataError("its rows are not a list, so none can be copied alone. Save it as JSONL")
    between = text[spans[0][1] : spans[1][0]] if count > 1 else ""
    yield (
        head
        + between.join(text[a:b] for row, (a, b) in enumerate(spans) if row in kept)
        + text[end:]
    )


def _copy_parquet(
    source: Any,
    data: DataFile,
    wanted: Wanted,
    lines: Sequence[int],
    kept: Container[int],
    target: IO[bytes],
) -> None:
    from pyarrow import parquet

    table, done = parquet.ParquetFile(source), 0
    with parquet.ParquetWriter(target, table.schema_arrow) as writer:
        for batch in table.iter_batches():
            writer.write_batch(batch.filter([done + at in kept for at in range(len(batch))]))
            done += len(batch)


def _copy_workbook(
    source: Any,
    data: DataFile,
    wanted: Wanted,
    lines: Sequence[int],
    kept: Container[int],
    target: IO[bytes],
) -> None:
    from playground.importers.data.workbook import copy_without

    copy_without(
        source, data.sheet, wanted, {n for row, n in enumerate(lines) if row not in kept}, target
    )
