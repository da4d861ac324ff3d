"""Drafts of a task, for the user to check, from a file's columns."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from itertools import islice
from typing import Any

from playground.core.errors import UsageError
from playground.importers.data import DataFile
from playground.importers.data.columns import DataError, find_column, variable_name
from playground.importers.data.reading import read_rows
from playground.runs.eval.record import Task
from playground.runs.eval.spool import located
from playground.runs.eval.templates import RowTemplate, cell_text

Cells = Mapping[str, Any]
_SAMPLED_ROWS, _MOST_LABELS = 200, 30
_EXPECTED = ("expected", "expect", "answer", "label", "gold", "target", "category", "class")


def sample_rows(data: DataFile) -> list[Cells]:
    try:
        with closing(read_rows(data, [], [])) as rows:
            return [row.cells for row in islice(rows, _SAMPLED_ROWS)]
    except DataError as error:
        raise UsageError(located(error, data, error.line)) from None


def column_names(sample: Sequence[Cells]) -> list[str]:
    return [*dict.fromkeys(filter(None, (variable_name(name) for row in sample for name in row)))]


def prompt_column(sample: Sequence[Cells]) -> str:
    """Return the column named for the prompt, or else the one with the most text."""
    names = column_names(sample) or ["prompt"]
    named = (name for name in ("prompt", "messages") if name in names)
    return next(named, None) or max(names, key=lambda name: len("".join(_values(sample, name))))


def guess_task(sample: Sequence[Cells]) -> Task:
    names, prompt = column_names(sample), prompt_column(sample)
    others = [name for name in names if name != prompt]
    recurring = (name for name in others if labels_in(sample, _placeholder(name)))
    expected = next((name for name in _EXPECTED if name in others), None) or next(recurring, "")
    return Task(
        prompt="" if prompt in ("prompt", "messages") else _placeholder(prompt),
        expect=_placeholder(expected) if expected else "",
    )


def labels_in(sample: Sequence[Cells], template: str) -> tuple[str, ...]:
    """Return what a template gives for the rows, if that is a few texts which recur."""
    with suppress(DataError, UsageError):
        filled = map(RowTemplate("", template).render, sample)
        labels = tuple(dict.fromkeys(filter(None, map(str.strip, filled))))
        return labels if 2 <= len(labels) <= min(_MOST_LABELS, len(sample) // 2) else ()
    return ()


def _placeholder(name: str) -> str:
    return f"{{{{ {name} }}}}"


def _values(sample: Sequence[Cells], name: str) -> list[str]:
    try:
        return [cell_text(row.get(find_column(name, row) or "")) for row in sample]
    except DataError:  # two columns share the name, which the run will say
        return [""] * len(sample)
