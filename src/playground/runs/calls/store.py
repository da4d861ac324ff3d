"""Served calls in history. Each is a run of its replies, with a row that sums it up for a list."""

import sqlite3
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from playground.core.comparison import Comparison, comparison_of
from playground.core.conversation_tree import Turn
from playground.core.errors import UsageError
from playground.core.events import Status
from playground.history import run_rows, search
from playground.history.database import Database
from playground.history.entries import decoding, no_entry
from playground.history.run_rows import add_run
from playground.history.save_tracker import RunUpdate, RunVersion
from playground.wire.body import parsed

KIND = "call"
_SILENT_S = 15
"""A running call is saved far more often than this, unless its server has been killed."""


class CallSummary(NamedTuple):
    route: str
    model: str
    """The name that the client asked for."""
    status: str
    http_status: int | None
    answer: str
    """The start of the answer, or of the error."""
    seconds: float
    prompt_tokens: int | None
    completion_tokens: int | None
    dollars: float | None


class CallUpdate(NamedTuple):
    version: RunVersion | None
    title: str
    summary: CallSummary
    replies: RunUpdate | None
    name: str


class ListedCall(NamedTuple):
    id: int
    created: float
    title: str
    summary: CallSummary


def save_calls(database: Database, updates: Sequence[CallUpdate]) -> list[RunVersion | None]:
    """Write updates in one transaction. A call that has been deleted meanwhile gets None."""
    with database.transaction(write=True) as db:
        return [_save(db, update) for update in updates]


def list_calls(
    database: Database, words: Sequence[str], failed: bool, limit: int
) -> list[ListedCall]:
    """Return the latest calls that have all the words, with the newest last."""
    condition, arguments = search.condition(words)
    query = (
        "SELECT created, updated, iif(name = '', title, name || ' · ' || title), calls.*"
        f" FROM calls CROSS JOIN runs ON id = run WHERE {condition}"
        " AND (NOT ? OR status = 'failed') ORDER BY run DESC LIMIT ?"
    )
    with database.transaction() as db:
        rows = db.execute(query, (*arguments, failed, limit)).fetchall()
    return [
        ListedCall(number, created, title, _summary(updated, fields))
        for created, updated, title, number, *fields in reversed(rows)
    ]


def call_summary(database: Database, number: int) -> CallSummary:
    with database.transaction() as db:
        query = "SELECT updated, calls.* FROM calls JOIN runs ON id = run WHERE run = ?"
        if not (found := db.execute(query, (number,)).fetchone()):
            raise no_entry(number, KIND)
    return _summary(found[0], found[2:])


def _summary(updated: float, fields: Sequence[Any]) -> CallSummary:
    summary = CallSummary(*fields)
    is_dead = summary.status == Status.STREAMING and time.time() - updated > _SILENT_S
    return summary._replace(status=Status.CANCELLED) if is_dead else summary


def load_call(database: Database, number: int) -> Comparison:
    """Return a call as one pane, whose settings are those that the client sent."""
    summary = call_summary(database, number)
    with database.transaction() as db, decoding(number):
        run = run_rows.read(db, number, with_outline=False)
    if not run.replies:
        raise UsageError(f"Call {number} has no tokens to open. {summary.answer}")
    return replace(call_comparison([*map(Turn.of, run.replies)]), name=run.name)


def trace_of_call(database: Database, number: int) -> int:
    with database.transaction() as db:
        found = db.execute("SELECT run FROM steps WHERE call = ?", (number,)).fetchone()
    if not found:
        raise UsageError(f"Call {number} shares no history with another, so it is in no trace.")
    return int(found[0])


def call_comparison(turns: Sequence[Turn]) -> Comparison:
    comparison = comparison_of(turns)
    if logged := turns[-1].reply.request.logged:  # another model may take what this one left out
        body = parsed(logged)
        params = {**body.params, **comparison.lineup.params}
        lineup = replace(comparison.lineup, params=params, tools=body.functions)  # type: ignore[arg-type]
        comparison = replace(comparison, lineup=lineup)
    return comparison


def _save(db: sqlite3.Connection, update: CallUpdate) -> RunVersion | None:
    version, summary = update.version, update.summary
    if update.replies:
        version = run_rows.write(db, update.replies)
    elif version is None:
        number = add_run(db, KIND, update.title, [summary.model], b"", summary.answer, update.name)
        version = RunVersion(number, 0)
    query = "UPDATE runs SET updated = ? WHERE id = ?"
    if version is None or not db.execute(query, (time.time(), version.id)).rowcount:
        return None
    db.execute(f"REPLACE INTO calls VALUES (?{', ?' * len(summary)})", (version.id, *summary))
    return version
