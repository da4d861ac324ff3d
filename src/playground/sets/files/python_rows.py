"""Rows that were given in Python: a list of mappings, or a data frame."""

import datetime
from collections.abc import Generator, Mapping
from typing import Any

import msgspec

from playground.sets.files.columns import DataError, Row
from playground.sets.files.json_rows import as_row


def given_rows(data: Any) -> Generator[Row, None, None]:
    """Yield the rows, numbered from 1."""
    if hasattr(data, "to_dicts"):  # a Polars frame
        data = data.to_dicts()
    elif hasattr(data, "iterrows"):  # a pandas frame, which would yield its columns' names
        # One blank has turned a column's whole numbers into floats, and this turns them back.
        data = data.convert_dtypes().to_dict("records")
    for number, value in enumerate(data, 1):
        if isinstance(value, Mapping):
            value = {str(name): _without_midnight(cell) for name, cell in value.items()}
        try:
            plain = msgspec.to_builtins(value, enc_hook=_plain, str_keys=True)
        except (TypeError, RecursionError) as error:
            raise DataError(str(error), number) from None
        yield as_row(number, list(plain) if isinstance(plain, tuple) else plain)


def _without_midnight(cell: object) -> object:
    """Return a date for one that is kept as its first moment, as a workbook's is read."""
    if isinstance(cell, datetime.datetime):
        text = cell.isoformat(" ").removesuffix(" 00:00:00")
        return None if text == "NaT" else text
    return cell


def _plain(value: Any) -> object:
    if hasattr(value, "tolist"):  # one of NumPy's numbers or arrays
        return value.tolist()
    if isinstance(value, str):
        return str.__str__(value)
    if type(value).__name__ == "NAType":
        return None
    raise TypeError(f"a cell holds a {type(value).__name__}. Make it text, a number or a list")
