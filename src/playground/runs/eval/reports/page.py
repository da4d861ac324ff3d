"""A run as one HTML page: its summary, its grid, and the tokens of as many cells as fit."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from playground.core.reply import Reply
from playground.reports.page import fill_page
from playground.runs.eval.record import Case, Cell
from playground.runs.eval.reports.tables import Setting, findings, listed_settings, summary_tables
from playground.runs.eval.reports.text import (
    MARKS,
    format_cell,
    format_finding,
    format_no_verdict,
    format_run,
    format_verdict,
    lists_checks,
)
from playground.runs.eval.scoreboard import RowFilter, State, state_of
from playground.runs.eval.set_run import RowResults, SetRun
from playground.runs.eval.summary import Summary

# A browser is slow with more.
_MOST_ROWS, _MOST_TOKENS = 5000, 60_000


class _Cell(NamedTuple):
    state: str
    mark: str
    answer: str
    figure: str
    change: str
    why: str
    """Why it has no verdict, if it has none."""
    checks: list[str]
    replies: list[Reply]
    prompt: str
    """The prompt that this variant sent, if it is not the one that the row shows."""


class _Row(NamedTuple):
    number: int
    kinds: str
    case: Case
    cells: list[_Cell]


def write_page(run: SetRun, summary: Summary) -> Iterator[str]:
    masks = {kind: run.rows_where(kind) for kind in RowFilter}
    wrong_first = np.argsort(~(masks[RowFilter.WRONG] | masks[RowFilter.FAILED]), kind="stable")
    shown = wrong_first[:_MOST_ROWS]
    tokens = np.cumsum([_token_count(run.read_row(row)) for row in shown])
    opened = set(shown[tokens <= _MOST_TOKENS].tolist())
    notes = [*run.outline.notices, *findings(run, summary)]
    for count, what in ((len(shown), "The grid has"), (len(opened), "Tokens are kept for")):
        if count < run.outline.rows:
            notes.append(f"{what} {count:,} of the rows, the wrong ones before the others.")

    def rows() -> Iterator[_Row]:
        for row in sorted(shown.tolist()):
            read, kinds = run.read_row(row), " ".join(k for k, mask in masks.items() if mask[row])
            cells = [_cell(run, read, at, row in opened) for at in range(len(run.variants))]
            yield _Row(row, kinds, read.case, cells)

    return fill_page(
        Path(__file__).with_name("report.html"),
        title=format_run(run),
        finding=format_finding(run, summary),
        tables=summary_tables(run, summary),
        notes=notes,
        settings=_settings(run),
        variants=run.variants,
        filters={kind: count for kind, mask in masks.items() if (count := int(mask[shown].sum()))},
        rows=rows(),
    )


def _settings(run: SetRun) -> Iterator[Setting]:
    """Yield the task and the variants' settings, with each value as text."""
    task = {"mode": run.lineup.mode.value, **msgspec.to_builtins(run.outline.task)}
    for variants, name, value in (
        *(("all", *each) for each in task.items()),
        *listed_settings(run),
    ):
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        yield Setting(variants, name.replace("_", " "), text)


def _token_count(read: RowResults) -> int:
    return sum(each.completion_tokens or len(each.answer) // 3 for each in read.results.values())


def _cell(run: SetRun, read: RowResults, variant: int, opened: bool) -> _Cell:
    repeats = run.outline.task.repeat
    results = read.repeats(variant, repeats)
    state, answer, figure = format_cell(results)
    cells = (Cell(read.row, variant, repeat) for repeat in range(repeats if opened else 0))
    replies = [reply for cell in cells for reply in run.replies(cell, read.case)]
    mark = "" if state is State.UNJUDGED else MARKS[state]
    change, why = run.change(read.row, variant), format_no_verdict(results)
    worst = min(results, key=state_of)
    checks = (
        [*map(format_verdict, worst.checks)] if worst and lists_checks(run.outline.task) else []
    )
    prompt = run.variants[variant].prompt(read.case)
    own = "" if prompt == read.case.prompt else prompt
    return _Cell(state.name.lower(), mark, answer, figure, change, why, checks, replies, own)
