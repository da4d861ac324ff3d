"""The `record` in a set's JSON export, from which the set opens again, and reading that export.

Users keep these files, so add fields with defaults and change none.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct, structs

from playground.config.lineups import read_lineup
from playground.config.validation import Location, Section
from playground.core.limits import MOST_CELLS, MOST_PANES
from playground.core.messages import Message
from playground.core.text import excerpt
from playground.history.database import TemporaryDatabase
from playground.history.records import Count
from playground.importers.data import DataFile
from playground.runs.compare.document import ReplyJson, compact_reply_json, read_reply_json
from playground.runs.eval.record import Case, Cell, Failure, NoVerdict, Result, SetOutline, Task
from playground.runs.eval.scoreboard import RowFilter
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.store import Answered, SavedCase, SetStore
from playground.runs.eval.summary import StatedFigures
from playground.runs.eval.variants import variants_of

_MOST_REPLY_CHARACTERS = 16 * 2**20
_NO_RECORD = "This file is from an earlier release, so it has no tokens and no row's votes."
# Scores in a baseline that make a row count as fixed, or as broken.
_BEFORE: dict[str | None, tuple[float | None, float | None]] = {
    "fixed": (0, 0),
    "broke": (1, 1),
    None: (None, None),
}


class _Record(Struct):
    title: str
    outline: SetOutline
    cases: list[tuple[Annotated[int, Meta(ge=-(2**63))], Case]]
    """Each row, after the hash that finds it in another run."""
    results: list[tuple[Cell, Result]]
    replies: list[tuple[Cell, msgspec.Raw]] = []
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
    rows: Annotated[list[msgspec.Raw], Meta(min_length=1, max_length=MOST_CELLS)]
    record: _Record | None = None


def json_list(items: Iterable[str]) -> Iterator[str]:
    """Yield a JSON list in pieces, with an item on each line."""
    yield "["
    yield from ((",\n" if at else "\n") + item for at, item in enumerate(items))
    yield "\n]"


def write_record(run: SetRun) -> Iterator[str]:
    """Yield the JSON of a `_Record` in pieces, so that a large set is never all in memory."""
    head = {
        "title": run.title,
        "outline": structs.replace(run.outline, identities={}),
        "votes": run.votes,
        "before": None if run.before is None else run.before.tolist(),
        "names_before": run.names_before,
        "stated": run.stated,
    }
    store, keys = run.store, list(run.store.keys())
    cases = (case for rows in run.pages() for case in store.cases(rows))
    yield _json(head).removesuffix("}") + ', "cases": '
    yield from json_list(map(_json, zip(keys, cases, strict=False)))
    yield ', "results": '
    yield from json_list(_json(each) for rows in run.pages() for each in store.results(rows))
    yield ', "replies": '
    yield from json_list(_replies(run))
    yield "}"


def _replies(run: SetRun) -> Iterator[str]:
    """Yield the replies of as many rows as fit, the wrong ones before the others."""
    room = _MOST_REPLY_CHARACTERS
    for row in np.argsort(~run.rows_where(RowFilter.WRONG), kind="stable").tolist():
        for read in run.read(range(row, row + 1)):
            for cell in read.results:
                replies = run.store.replies(cell, run.variants[cell.variant].asked(read.case))
                text = f"[{_json(cell)},[{','.join(map(compact_reply_json, replies))}]]"
                if (room := room - len(text)) < 0:
                    return
                if replies:
                    yield text


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def read_set(text: str) -> SetRun:
    """Open an export as a run in a temporary file, or raise `ValueError` if it is not whole."""
    document = msgspec.json.decode(text, type=_Document)
    record = document.record or _record_from_rows(document)
    _check(record, len(document.rows))
    cases = (SavedCase(key, msgspec.json.encode(case)) for key, case in record.cases)
    store = SetStore.create(TemporaryDatabase(), record.title, [], record.outline, cases)
    store.is_from_file = True
    variants, saved_replies = SetRun(store, saved=False).variants, dict(record.replies)

    def answers() -> Iterator[Answered]:
        for cell, result in record.results:
            case = record.cases[cell.row][1]
            saved = msgspec.json.decode(saved_replies.get(cell, b"[]"), type=list[ReplyJson])
            if len(saved) > max(1, len(case.choices)):
                raise ValueError("a result has more replies than its row has choices")
            replies = [*map(read_reply_json, saved)]
            yield Answered(cell, result, replies, variants[cell.variant].asked(case))

    store.save(answers())
    for row, winner in record.votes.items():
        store.vote(row, winner)
    run = SetRun(store, saved=False)
    run.stated, run.names_before = record.stated, record.names_before
    if record.before is not None:
        run.before = np.array(record.before, np.float64).reshape(*run.board.states.shape[:2], 2)
    return run


def _check(record: _Record, cells: int) -> None:
    """Raise `ValueError` unless the parts fit. Each cell has a row, which bounds the memory."""
    outline, cases = record.outline, [case for _, case in record.cases]
    variants = len(read_lineup(Section(outline.lineup, Location("its line-up"))).panes)
    shape, labels = (outline.rows, variants, outline.task.repeat), len(outline.labels)
    if not (
        len(cases) == outline.rows
        and outline.rows * variants * outline.task.repeat == cells
        and all(case.messages for case in cases)
        and len(msgspec.convert(record.stated, list[StatedFigures])) in (0, variants)
        and all(row < len(cases) and (won or 0) < variants for row, won in record.votes.items())
        and all(
            all(0 <= place < size for place, size in zip(cell, shape, strict=True))
            and len(result.logprobs) in (0, len(cases[cell.row].choices))
            and all(-1 <= label < labels > 0 for label in result.labels or ())
            for cell, result in record.results
        )
    ):
        raise ValueError("its results do not fit its rows and variants")


def _record_from_rows(document: _Document) -> _Record:
    cases, results, changes = dict[int, Case](), [], {}
    for row in (msgspec.json.decode(raw, type=_Row) for raw in document.rows):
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
    return _Record(
        Path(document.data or "").name or f"{len(cases):,} rows",
        outline,
        sorted(cases.items()),
        results,
        before=before if any(each.changes for each in stated) else None,
        stated=document.variants,
    )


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
        label = str(stated.get("label", "")).removesuffix(variant.label or str(variant.model))
        pane["label"] = label.removesuffix(" · ")
    return table
