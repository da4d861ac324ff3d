"""The `record` in a set's JSON export, from which the set opens again, and reading that export.

Users keep these files, so add fields with defaults and change none.
"""

import math
import os
from array import array
from collections.abc import Iterable, Iterator
from itertools import starmap
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct, structs

from playground.checks import NoVerdict
from playground.config.files import decode_lines
from playground.config.lineups import read_lineup
from playground.config.validation import Location, Section
from playground.core.errors import UsageError, reason
from playground.core.limits import LARGEST_IMPORT, MOST_CELLS, MOST_PANES
from playground.core.messages import Message
from playground.core.text import excerpt
from playground.history.database import TemporaryDatabase
from playground.history.records import Count
from playground.importers.data import DataFile
from playground.importers.large_json import encode, read_large_json
from playground.runs import EXPORT_VERSION
from playground.runs.compare.document import ReplyJson, read_reply_json
from playground.runs.eval.baseline import pack_scores
from playground.runs.eval.packing import holds_a_key, pack
from playground.runs.eval.record import Case, Cell, Failure, Result, SetOutline, Task
from playground.runs.eval.row_checks import task_checks
from playground.runs.eval.scoreboard import RowFilter
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.store import SavedCase, SetStore
from playground.runs.eval.summary import StatedFigures
from playground.runs.eval.variants import variants_of

_MOST_REPLY_BYTES = LARGEST_IMPORT // 4
_LISTS = ("rows", "record.cases", "record.results", "record.replies", "record.packed")
_DO_NOT_FIT = "its results do not fit its rows and variants"
_NO_RECORD = "This file is from an earlier release, so it has no tokens and no row's votes."
# Scores in a baseline that make a row count as fixed, or as broken.
_BEFORE: dict[str | None, tuple[float | None, float | None]] = {
    "fixed": (0, 0),
    "broke": (1, 1),
    None: (None, None),
}


_SavedCase = tuple[Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)], Case]
"""A row, after the hash that finds it in another run."""


class _Record(Struct):
    """All of a record but its long lists, which are read an item at a time.

    Those are `cases`, `results` and `packed`. An earlier release had `replies` for `packed`,
    and kept `before` here, outside the outline.
    """

    title: str
    outline: SetOutline
    votes: dict[Count, Count | None] = {}
    before: list[list[tuple[float | None, float | None]]] | None = None
    names_before: dict[Count, str] = {}
    stated: list[dict[str, Any]] = []


class _Choice(Struct):
    text: str
    logprob: float | None


class _Row(Struct):
    """One of an export's `rows`, which are all that an earlier release wrote of the results."""

    row: Count
    variant: Count
    repeat: Count
    line: int
    prompt: str
    expected: str | None
    status: Literal["pending", "failed", "completed"]
    answer: str | None
    correct: bool | None
    logprob: float | None
    confidence: float | None
    choices: list[_Choice]
    change: Literal["fixed", "broke"] | None
    cut_off: bool
    seconds: float | None
    prompt_tokens: int | None
    completion_tokens: int | None
    dollars: float | None
    error: Failure | None
    notices: tuple[str, ...]
    data: dict[str, Any]
    accepted: tuple[str, ...] = ()
    no_verdict: NoVerdict | None = None
    notice_codes: tuple[str, ...] = ()


class _Document(Struct):
    baseline: int | None
    data: str | None
    mode: str
    task: Task
    notices: tuple[str, ...]
    variants: Annotated[list[dict[str, Any]], Meta(min_length=1, max_length=MOST_PANES)]
    record: _Record | None = None


def json_list(items: Iterable[str]) -> Iterator[str]:
    """Yield a JSON list in pieces, with an item on each line."""
    yield "["
    yield from ((",\n" if at else "\n") + item for at, item in enumerate(items))
    yield "\n]"


def write_record(run: SetRun) -> Iterator[str]:
    """Yield the JSON of a `_Record` in pieces, so that a large set is never all in memory."""
    scores = b"" if run.before is None else pack_scores(run.before)
    outline = structs.replace(run.outline, before=scores, names_before=run.names_before)
    head = {"title": run.title, "outline": outline, "votes": run.votes, "stated": run.stated}
    store, keys = run.store, np.fromiter(run.store.keys(), np.int64)
    yield _json(head).removesuffix("}") + ', "cases": '
    yield from json_list(map(_json, zip(map(int, keys), run.cases(), strict=False)))
    yield ', "results": '
    yield from json_list(_json(each) for rows in run.pages() for each in store.results(rows))
    yield ', "packed": '
    yield from json_list(map(_json, _packed(run)))
    yield "}"


def _packed(run: SetRun) -> Iterator[tuple[Cell, bytes]]:
    """Yield the replies of as many rows as fit, the wrong ones before the others."""
    room, wrong = _MOST_REPLY_BYTES, run.rows_where(RowFilter.WRONG)
    for chosen in (wrong, ~wrong):
        for rows in (rows for rows in run.pages() if chosen[rows.start : rows.stop].any()):
            for cell, replies in run.store.packed(rows).items():
                if chosen[cell.row] and not holds_a_key(replies):
                    if (room := room - len(replies)) < 0:
                        return
                    yield cell, replies


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def open_set(source: int | str | os.PathLike[str]) -> SetRun:
    """Open the set that an ID of history or the path of a JSON report names."""
    if isinstance(source, int) or (isinstance(source, str) and source.isdecimal()):
        return SetRun.open(int(str(source)[:20]))
    path = Path(source)
    try:
        with path.expanduser().open("rb") as file:
            return read_set(decode_lines(file, longest=2**16), path.name)
    except UsageError:
        raise
    except (OSError, RuntimeError) as error:
        cure = "Write it first, with -o" if isinstance(error, FileNotFoundError) else "Name another"
        problem = "it is nested too deeply" if isinstance(error, RecursionError) else reason(error)
        raise UsageError(f"Cannot open {path}: {problem}. {cure}.") from None
    except (ValueError, OverflowError, msgspec.DecodeError) as error:
        raise UsageError(
            f"Cannot open {path}: {str(error).rstrip('.')}. Name a report that eval wrote with "
            "-o FILE.json."
        ) from None


def read_set(pieces: Iterable[str], name: str) -> SetRun:
    """Open an export as a run in a temporary file, or raise `ValueError` if it is not whole."""
    with read_large_json(pieces, _LISTS) as (outer, lists):
        if not isinstance(outer, dict) or "variants" not in outer:
            raise ValueError("it is not the JSON of a set")
        if msgspec.convert(outer.get("version"), int) > EXPORT_VERSION:
            raise ValueError("a newer version wrote it. Upgrade playground to read it")
        document = msgspec.json.decode(encode(outer), type=_Document)
        if not 0 < (cells := len(lists["rows"])) <= MOST_CELLS:
            raise ValueError(_DO_NOT_FIT)
        if record := document.record:
            cases = lists["record.cases"].read(_SavedCase)
            results = lists["record.results"].read(tuple[Cell, Result])
        else:
            record, cases, results = _record_from_rows(document, lists["rows"].read(_Row))
        store = _store(record, cells, cases, results, name)
        store.restore((), lists["record.packed"].read(tuple[Cell, bytes]))
        if older := lists["record.replies"]:
            store.restore((), _repacked(store, older.read(tuple[Cell, list[ReplyJson]])))
    run = SetRun(store, saved=False)
    run.stated, run.names_before = record.stated, record.names_before or run.names_before
    if record.before is not None:
        run.before = np.array(record.before, np.float64).reshape(*run.board.states.shape[:2], 2)
    return run


def _store(
    record: _Record,
    cells: int,
    cases: Iterable[tuple[int, Case]],
    results: Iterable[tuple[Cell, Result]],
    name: str,
) -> SetStore:
    """Raise `ValueError` unless the parts fit. Each cell has a row, which bounds the memory."""
    outline, choices = record.outline, array("q")
    variants = len(read_lineup(Section(outline.lineup, Location("its line-up"))).panes)
    shape, labels = (outline.rows, variants, outline.task.repeat), len(outline.labels)

    def saved(key: int, case: Case) -> SavedCase:
        _check(bool(case.messages))
        choices.append(len(case.choices))
        return SavedCase(key, msgspec.json.encode(case))

    def checked(cell: Cell, result: Result) -> tuple[Cell, Result]:
        _check(all(0 <= place < size for place, size in zip(cell, shape, strict=True)))
        _check(len(result.logprobs) in (0, choices[cell.row]))
        _check(all(-1 <= label < labels > 0 for label in result.labels or ()))
        return cell, result

    try:
        task_checks(outline.task)
    except UsageError as error:
        raise ValueError(str(error)) from None
    _check(math.prod(shape) == cells and outline.task.repeat > 0)
    _check(len(msgspec.convert(record.stated, list[StatedFigures])) in (0, variants))
    _check(all(row < outline.rows and (won or 0) < variants for row, won in record.votes.items()))
    store = SetStore.create(TemporaryDatabase(), record.title, [], outline, starmap(saved, cases))
    _check(len(choices) == outline.rows)
    store.file = name
    store.restore(starmap(checked, results), ())
    for row, winner in record.votes.items():
        store.vote(row, winner)
    return store


def _check(fits: bool) -> None:
    if not fits:
        raise ValueError(_DO_NOT_FIT)


def _repacked(
    store: SetStore, replies: Iterable[tuple[Cell, list[ReplyJson]]]
) -> list[tuple[Cell, bytes]]:
    """Pack the replies of an earlier release's export, which had few enough to hold at once."""
    run, packed = SetRun(store, saved=False), []
    for cell, saved in replies:
        _check(0 <= cell.row < run.outline.rows and 0 <= cell.variant < len(run.variants))
        (case,) = store.cases(range(cell.row, cell.row + 1))
        if len(saved) > max(1, len(case.choices)):
            raise ValueError("a result has more replies than its row has choices")
        asked = run.variants[cell.variant].asked(case)
        packed.append((cell, pack([*map(read_reply_json, saved)], asked)))
    return packed


def _record_from_rows(
    document: _Document, rows: Iterable[_Row]
) -> tuple[_Record, Iterator[tuple[int, Case]], Iterator[tuple[Cell, Result]]]:
    cases, results, changes = dict[int, Case](), [], {}
    for row in rows:
        cases[row.row] = Case(
            row.line,
            row.data,
            (Message.of("user", row.prompt),),
            row.expected,
            tuple(choice.text for choice in row.choices),
            gist=excerpt(row.prompt, 200),
            accepted=row.accepted,
        )
        changes[row.row, row.variant] = row.change
        if row.status != "pending":
            results.append((Cell(row.row, row.variant, row.repeat), _result(row)))
    variants, stated = (
        range(len(document.variants)),
        msgspec.convert(document.variants, list[StatedFigures]),
    )
    before = [[_BEFORE[changes.get((row, at))] for at in variants] for row in range(len(cases))]
    outline = SetOutline(
        _lineup(document),
        document.task,
        DataFile(document.data or ""),
        len(cases),
        digest="",
        labels=tuple(
            dict.fromkeys(
                label
                for each in stated
                for c in each.confusion
                for label in (c.expected, c.answer)
                if label
            )
        ),
        notices=(*document.notices, _NO_RECORD),
        baseline=document.baseline,
    )
    record = _Record(
        Path(document.data or "").name or f"{len(cases):,} rows",
        outline,
        before=before if any(each.changes for each in stated) else None,
        stated=document.variants,
    )
    return record, iter(sorted(cases.items())), iter(results)


def _result(row: _Row) -> Result:
    shared = {name: getattr(row, name) for name in _Row.__struct_fields__ if hasattr(Result, name)}
    logprobs = tuple(each.logprob for each in row.choices if each.logprob is not None)
    shared.update(answer=row.answer or "", logprobs=logprobs)
    return Result(**shared)


def _lineup(document: _Document) -> dict[str, Any]:
    """Return the table of a line-up that has the settings which the export lists."""
    first = document.variants[0]
    table: dict[str, Any] = {
        "mode": document.mode,
        **{name: first[name] for name in ("tool_choice", "truncate") if first.get(name)},
        **{name: _json(first[name]) for name in ("tools", "schema") if first.get(name)},
        "panes": [
            {
                name: each[name]
                for name in ("model", "system", "prefill", "params")
                if each.get(name)
            }
            for each in document.variants
        ],
    }
    # A variant's label ends with how it differs from the others, which is worked out again.
    unlabelled = variants_of(read_lineup(Section(table, Location("its variants"))))
    for pane, stated, variant in zip(table["panes"], document.variants, unlabelled, strict=True):
        label = str(stated.get("label", "")).removesuffix(variant.reported_label)
        pane["label"] = label.removesuffix(" · ")
    return table
