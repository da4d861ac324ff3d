"""Rows that were given in Python: a list of mappings, a data frame or a Hugging Face data set."""

import datetime
from collections.abc import Generator, Mapping, Sized
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

import numpy as np

from playground.importers.data.columns import DataError, Row, Wanted
from playground.importers.data.huggingface import leave_out, media_columns, with_label_names
from playground.importers.data.images import as_urls, is_image_column
from playground.importers.data.json_rows import as_row
from playground.wire.images import media_type_of

_ROWS = (Mapping, list, tuple, str)


class GivenRows:
    """A spool's source of rows, which knows how many there are if they have a length."""

    def __init__(self, data: Any) -> None:
        if isinstance(data, Mapping):
            if data and all(map(_is_dataset, data.values())):
                names = ", ".join(f'"{name}"' for name in data)
                raise TypeError(
                    f'The data has the splits {names}. Give one, as in data["{[*data][-1]}"].'
                )
            raise TypeError("The rows are a list, with a mapping of columns for each.")
        self._data = data
        self.count = len(data) if isinstance(data, Sized) else 0

    def __call__(self, wanted: Wanted, notices: list[str]) -> Generator[Row, None, None]:
        if _is_dataset(self._data):
            return _dataset_rows(self._data, wanted, notices)
        return given_rows(self._data)


def _is_dataset(data: object) -> bool:
    return hasattr(type(data), "features") and hasattr(data, "with_format")


def _dataset_rows(data: Any, wanted: Wanted, notices: list[str]) -> Generator[Row, None, None]:
    """Yield the rows of a `datasets.Dataset` or `IterableDataset`, whatever its format is."""
    features = data.features.to_dict() if data.features else {}
    for column in (media := [c for c in media_columns(features) if not is_image_column(c, wanted)]):
        leave_out(column, wanted, notices)
    data = data.remove_columns(media) if media else data
    if getattr(data, "format", {}).get("type") != "custom":  # a transform makes the rows
        data = data.with_format(None)
    narrow = [
        name for name, each in features.items() if "dtype" in each and each["dtype"] == "float32"
    ]
    rows = (
        row | {name: np.float32(row[name]) for name in narrow if isinstance(row.get(name), float)}
        for row in map(without_absent_keys, data)
    )
    for row in with_label_names(given_rows(rows), features):
        yield row._replace(unread_media=tuple(media))


def without_absent_keys(value: Any, in_list: bool = False) -> Any:
    """Drop the nulls of objects in a list, where Arrow adds each key that any other one has."""
    if isinstance(value, dict):
        kept = ((key, item) for key, item in value.items() if item is not None or not in_list)
        return {key: without_absent_keys(item, in_list) for key, item in kept}
    return [without_absent_keys(item, True) for item in value] if isinstance(value, list) else value


def given_rows(data: Any) -> Generator[Row, None, None]:
    """Yield the rows, numbered from 1."""
    if hasattr(data, "to_dicts"):  # a Polars frame
        data = data.to_dicts()
    elif hasattr(data, "iterrows"):  # a pandas frame, which would yield its columns' names
        if not data.columns.is_unique:
            raise DataError("two of its columns have the same name. Rename one")
        # One blank has turned a column's whole numbers into floats, and this turns them back.
        columns, records = data.columns, data.convert_dtypes().itertuples(index=False, name=None)
        data = (dict(zip(columns, record, strict=True)) for record in records)
    for number, value in enumerate(data, 1):
        yield plain_row(number, value)


def plain_row(number: int, value: object) -> Row:
    try:
        plain = _plain(value) if isinstance(value, _ROWS) or is_dataclass(value) else None
    except RecursionError:
        raise DataError("this row is nested too deeply", number) from None
    return as_row(number, plain)


def _plain(value: Any) -> object:
    """Return a value as JSON can hold it. One that it has no type for is as Python prints it."""
    match value:
        case _ if hasattr(value, "getexif") or (isinstance(value, bytes) and media_type_of(value)):
            return as_urls(value)
        case np.datetime64():
            return _plain(value.astype("datetime64[us]").item())
        case np.floating():  # as printed: widening 0.1 in 32 bits gives 0.10000000149011612
            return float(str(value))
        case np.generic() | np.ndarray() if not value.ndim:
            return _plain(value.item())
        case Enum():
            return _plain(value.value)
        case _ if is_dataclass(value):
            return {each.name: _plain(getattr(value, each.name)) for each in fields(value)}
        case None | bool() | int() | float() | str():
            return value
        case Mapping():
            return {str(name): _plain(cell) for name, cell in value.items()}
        case list() | tuple() | np.ndarray():
            return [*map(_plain, value)]
        case set() | frozenset():  # whose own order changes with each start of Python
            return sorted(map(_plain, value), key=str)
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    if isinstance(value, datetime.datetime):  # a date is kept as its first moment
        text = text.removesuffix(" 00:00:00")
    return None if text in ("NaT", "<NA>") else text
