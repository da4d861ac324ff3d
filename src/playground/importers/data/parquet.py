"""A Parquet file, read a batch at a time. This needs pyarrow, which is in an extra."""

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from playground.core.limits import LARGEST_DATA
from playground.importers.data.columns import DataError, Row, TooManyRowsError, Wanted
from playground.importers.data.huggingface import leave_out, media_columns, with_label_names
from playground.importers.data.images import as_urls, is_image_column
from playground.importers.data.python_rows import plain_row, without_absent_keys
from playground.wire.images import media_type_of
from playground.wire.json_text import decoded

_BATCH_ROWS, _BUFFER = 128, 2**20


def read_parquet(
    file: io.BufferedReader, wanted: Wanted, notices: list[str], most: int | None
) -> Iterator[Row]:
    """Yield the rows, numbered from 1."""
    try:
        source = file if file.seekable() else io.BytesIO(file.read(LARGEST_DATA))
        table = ParquetFile(source, buffer_size=_BUFFER, pre_buffer=False)
        if most and table.metadata.num_rows > most:
            raise TooManyRowsError
        names, features = table.schema_arrow.names, _features(table.schema_arrow)
        if len(set(names)) < len(names):
            raise DataError("two of its columns have the same name. Rename one")
        media = [each for each in media_columns(features) if not is_image_column(each, wanted)]
        for column in media:
            leave_out(column, wanted, notices)
        yield from with_label_names(_rows(table, media, wanted, notices), features)
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        problem = f"it is no Parquet file that can be read ({str(error).strip().rstrip('.')})"
        raise DataError(f"{problem}. Download it again, or save it as JSONL") from None


def _features(schema: Any) -> dict[str, Any]:
    """Return what Hugging Face's `datasets` wrote about the columns that the file still has."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: each for name, each in features.items() if name in schema.names}
    return {}


def _rows(table: Any, media: list[str], wanted: Wanted, notices: list[str]) -> Iterator[Row]:
    columns = [name for name in table.schema_arrow.names if name not in media]
    number = size = 0
    for batch in table.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
        if (size := size + batch.nbytes) > LARGEST_DATA:
            raise DataError(f"unpacked, it is over the limit of {LARGEST_DATA >> 20} MiB")
        kinds = dict(zip(batch.schema.names, batch.schema.types, strict=True))
        for record in batch.to_pylist():
            cells, unread = {}, [*media]
            for name, value in record.items():
                try:
                    is_image = is_image_column(name, wanted)
                    cells[name] = as_urls(value) if is_image else _value(value, kinds[name])
                except UnicodeDecodeError:
                    leave_out(name, wanted, notices)
                    unread += [name] * _is_media(value)
            row = plain_row(number := number + 1, without_absent_keys(cells))
            yield row._replace(unread_media=tuple(unread))


def _is_media(value: object) -> bool:
    """Return whether bytes are an image or a file's contents, and not a hash or the like."""
    if isinstance(value, list):
        return any(map(_is_media, value))
    if isinstance(value, dict):
        return "bytes" in value
    return isinstance(value, bytes) and bool(media_type_of(value))


def _value(value: Any, kind: Any) -> object:
    """Return a value as a text file would have it. `kind` is its Arrow type."""
    match value:
        case float() if value != value:
            return None
        case float() if pa.types.is_float32(kind):
            return np.float32(value)
        case Decimal():
            return f"{value:f}"
        case bytes():
            return value.decode()
        case str() if getattr(kind, "extension_name", "") == "arrow.json":
            return decoded(value)
        case list() if pa.types.is_map(kind):
            return {_value(key, kind.key_type): _value(item, kind.item_type) for key, item in value}
        case list() if hasattr(kind, "value_type"):
            return [_value(item, kind.value_type) for item in value]
        case dict() if pa.types.is_struct(kind):
            return {field.name: _value(value[field.name], field.type) for field in kind}
    return value
