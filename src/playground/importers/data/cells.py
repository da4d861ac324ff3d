"""Reading a row's cells: by a column's name, or as a list."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from playground.importers.data.columns import DataError, find_column
from playground.wire.source import is_set

_PYTHON_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""


def cell_of(cells: Mapping[str, Any], name: str) -> Any:
    """Return the cell of the column that `name` means, or None if there is no such column."""
    column = find_column(name, cells)
    return None if column is None else cells[column]


def filled_cell(cells: Mapping[str, Any], *names: str) -> Any:
    """Return the first cell of these columns that is not blank, or None."""
    given = (cell_of(cells, name) for name in names)
    return next((c for c in given if is_set(c.strip() if isinstance(c, str) else c)), None)


def as_list(value: object, name: str) -> list[Any]:
    if (items := listed(value)) is None:
        raise DataError(f'the column "{name}" must hold a JSON list, such as ["a", "b"]')
    return items


def listed(value: object) -> list[Any] | None:
    """Return a cell's list, if it is one. In a table it is text: JSON, or as Python prints it."""
    for parse in (json.loads, _python_value):
        if isinstance(value, str):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                value = parse(value.strip())
    if isinstance(value, dict) and isinstance(value.get("text"), list):
        value = value["text"]  # as the Hugging Face hub keeps choices and answers
    return value if isinstance(value, list) else None


def _python_value(text: str) -> object:
    """Read a literal. NumPy prints ['a' 'b'] with no comma, which Python would read as ['ab']."""
    if re.fullmatch(rf"\[(?:\s*+(?:{_PYTHON_STRING}))++\]", text):
        return [*map(ast.literal_eval, re.findall(_PYTHON_STRING, text))]
    return ast.literal_eval(text)
