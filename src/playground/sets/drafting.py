"""Drafts of a task, for the user to check: from a file's columns, or from an edited prompt."""

import re
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from itertools import islice
from typing import Any

from playground.core.errors import UsageError
from playground.core.prompt_set import Case, DataFile, Task
from playground.sets.files.columns import DataError, find_column, variable_name
from playground.sets.files.reading import read_rows
from playground.sets.spool import located
from playground.sets.templates import RowTemplate, cell_text

Cells = Mapping[str, Any]
_SAMPLED_ROWS, _MOST_LABELS = 200, 30
_EXPECTED = ("expected", "expect", "answer", "label", "gold", "target", "category", "class")
_JINJA = re.compile(r"\{[{%#]|\{\Z")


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


def template_after_edit(task: Task, case: Case, edited: str) -> str | None:
    """Return a template that gives `edited` for this row, if all of its cells are still in it."""
    template = task.prompt or _placeholder("prompt")
    uses = {
        name: len(re.findall(rf"\b{name}\b", template))
        for name in RowTemplate("", template).columns
    }
    names = {_values([case.cells], name)[0]: name for name in uses}
    if len(names) < len(uses) or not names or "" in names:
        return None
    pieces = re.split(f"({'|'.join(map(re.escape, sorted(names, key=len, reverse=True)))})", edited)
    if any(not 1 <= pieces[1::2].count(value) <= uses[name] for value, name in names.items()):
        return None
    pieces[::2] = (
        _JINJA.sub(lambda found: f"{{{{ '{found[0]}' }}}}", text) for text in pieces[::2]
    )
    pieces[1::2] = (_placeholder(names[value]) for value in pieces[1::2])
    return "".join(pieces)


def _placeholder(name: str) -> str:
    return f"{{{{ {name} }}}}"


def _values(sample: Sequence[Cells], name: str) -> list[str]:
    try:
        return [cell_text(row.get(find_column(name, row) or "")) for row in sample]
    except DataError:  # two columns share the name, which the run will say
        return [""] * len(sample)
