"""Rows that were given in Python: a list of mappings, or a data frame."""

import datetime
from collections.abc import Generator, Mapping, Sized
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

import numpy as np

from playground.importers.data.columns import DataError, Row
from playground.importers.data.json_rows import as_row

_ROWS = (Mapping, list, tuple, str)


class GivenRows:
    """A spool's source of rows, which knows how many there are if they have a length."""

    def __init__(self, data: Any) -> None:
        self._data = data
        self.count = len(data) if isinstance(data, Sized) else 0

    def __call__(self, *_: object) -> Generator[Row, None, None]:
        return given_rows(self._data)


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
        try:
            plain = _plain(value) if isinstance(value, _ROWS) or is_dataclass(value) else None
        except RecursionError:
            raise DataError("this row is nested too deeply", number) from None
        yield as_row(number, plain)


def _plain(value: Any) -> object:
    """Return a value as JSON can hold it. One that it has no type for is as Python prints it."""
    match value:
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
