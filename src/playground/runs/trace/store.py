"""Traces in history. A step keeps only what its request adds, and quotes its messages.

The trace of calls that `serve` grouped holds nothing itself: its steps name those calls' entries.
"""

import json
import sqlite3
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from playground.core.events import Status
from playground.core.messages import Message
from playground.core.reply import Reply
from playground.core.secrets import keys_in, mask_keys
from playground.core.token_list import Columns
from playground.history import records, run_rows
from playground.history.database import Database
from playground.history.entries import decoding, no_entry
from playground.history.masking import mask_tokens
from playground.history.quoting import QuotedText, quote, unquote
from playground.history.search import rows_of
from playground.runs.calls.store import CallSummary
from playground.runs.trace.bodies import Body
from playground.runs.trace.records import StepRecord, TraceRecord, read_step_reply
from playground.runs.trace.steps import Step, Trace
from playground.runs.trace.summary import format_headline

KIND = "trace"


class _Outline(TraceRecord, kw_only=True):
    headline: str = ""


class _StepRow(StepRecord, kw_only=True):
    request: QuotedText
    response: QuotedText
    replies: int


class _ReplyUpdate(NamedTuple):
    outcome: records.Outcome
    parts: list[tuple[records.PartHeader, Columns]]

    @classmethod
    def of(cls, reply: Reply) -> "_ReplyUpdate":
        parts = [(records.header_of(p), p.columns(0, p.token_count)) for p in reply.parts]
        return cls(records.outcome_of(reply), parts)


class StepUpdate(NamedTuple):
    """A step as it is now. It shares nothing that can still change, so any thread may write it."""

    fields: dict[str, Any]
    body: Body
    base: Body | None
    response: dict[str, Any] | None
    replies: list[_ReplyUpdate]
    said: list[Message]

    @classmethod
    def of(cls, step: Step) -> "StepUpdate":
        replies = [step.reply, *filter(None, [step.withheld])]
        return cls(
            StepRecord.fields_of(step),
            step.body,
            step.base.body if step.base else None,
            step.saved_response,
            [*map(_ReplyUpdate.of, replies)],
            [step.reply.message] if step.reply.parts and not step.reply.running else [],
        )


class TraceUpdate(NamedTuple):
    name: str
    outline: _Outline
    models: list[str]
    steps: list[StepUpdate]

    @classmethod
    def of(cls, trace: Trace, steps: Sequence[Step]) -> "TraceUpdate":
        outline = _Outline(**TraceRecord.fields_of(trace), headline=format_headline(trace))
        return cls(trace.name, outline, trace.models, [*map(StepUpdate.of, steps)])


def save_trace(database: Database, number: int | None, update: TraceUpdate) -> int | None:
    """Write an update, and return the trace's ID, or None if it has been deleted meanwhile."""
    with database.transaction(write=True) as db:
        number = _write_run(db, number, update.name, update.outline, update.models)
        if number is not None:
            messages = run_rows.MessageRows(db)
            for step in update.steps:
                _write_step(db, messages, number, step)
    return number


def group_calls(
    db: sqlite3.Connection, earlier: int, call: int, title: str, model: str, name: str
) -> None:
    """Add a served call to the trace of an earlier one, which is begun if there is none."""
    query = "SELECT created, models FROM runs WHERE id = ? AND kind = 'call'"
    if not (first := db.execute(query, (earlier,)).fetchone()):
        return
    query = "SELECT run, models FROM steps JOIN runs ON id = run WHERE call = ?"
    if found := db.execute(query, (earlier,)).fetchone():
        number, models = found
    else:
        outline, models = _Outline(title=title, created=first[0]), first[1]
        number = _write_run(db, None, name, outline, [models])
        db.execute("INSERT INTO steps VALUES (?, 1, ?, NULL)", (number, earlier))
    query = "INSERT INTO steps SELECT run, max(step) + 1, ?, NULL FROM steps WHERE run = ?"
    db.execute(query, (call, number))
    models = "\n".join(dict.fromkeys([*models.split("\n"), model]))
    db.execute(
        "UPDATE runs SET updated = ?, models = ? WHERE id = ?", (time.time(), models, number)
    )


def saved_headline(database: Database, number: int) -> str:
    query = "SELECT outline, (SELECT count(*) FROM steps WHERE run = id) FROM runs WHERE id = ?"
    with database.transaction() as db, decoding(number):
        outline, count = db.execute(query, (number,)).fetchone()
        return msgspec.json.decode(outline, type=_Outline).headline or f"{count:,} served calls"


def load_trace(database: Database, number: int) -> Trace:
    with database.transaction() as db, decoding(number):
        query = "SELECT name, outline FROM runs WHERE id = ? AND kind = ?"
        if not 0 < number < 2**40 or not (found := db.execute(query, (number, KIND)).fetchone()):
            raise no_entry(number, KIND)
        trace = msgspec.json.decode(found[1], type=_Outline).empty_trace(found[0])
        messages, bodies = run_rows.MessageRows(db), dict[int | None, Body]()
        query = "SELECT call, record FROM steps WHERE run = ? ORDER BY step < 0, call, abs(step)"
        for call, record in db.execute(query, (number,)).fetchall():
            if call is None:
                row = msgspec.json.decode(record, type=_StepRow)
                trace.add_ended(_read_step(db, messages, number, row, trace, bodies))
            else:
                trace.add_ended(_read_call(db, call, trace))
    return trace


def _write_run(
    db: sqlite3.Connection, number: int | None, name: str, outline: _Outline, models: list[str]
) -> int | None:
    data = mask_keys(msgspec.json.encode(outline).decode()).encode()
    if number is None:
        return run_rows.add_run(db, KIND, mask_keys(outline.title), models, data, name=name)
    query = "UPDATE runs SET updated = ?, models = ?, outline = ? WHERE id = ? AND kind = ?"
    values = (time.time(), "\n".join(models), data, number, KIND)
    return number if db.execute(query, values).rowcount else None


def _reply_row(run: int, step: int, index: int) -> int:
    """A step has two rows, and so has a count, whose number is negative."""
    return rows_of(run)[4 * abs(step) + 2 * (step < 0) + index]


def _write_step(
    db: sqlite3.Connection, messages: run_rows.MessageRows, run: int, update: StepUpdate
) -> None:
    known = {entry.key for entry in update.base.entries} if update.base else set()
    added = [entry.message for entry in update.body.entries if entry.key not in known]

    def quoted(value: object, sources: Sequence[Message]) -> QuotedText:
        text = mask_keys(msgspec.json.encode(value).decode())
        return quote(text, messages.sources(messages.add(run, sources)), in_json=True)

    row = _StepRow(
        **update.fields,
        request=quoted(update.body.delta(update.base), added),
        response=quoted(update.response, update.said),
        replies=len(update.replies),
    )
    db.execute(
        "REPLACE INTO steps VALUES (?, ?, NULL, ?)", (run, row.step, msgspec.json.encode(row))
    )
    for index, (outcome, parts) in enumerate(update.replies):
        reply = _reply_row(run, row.step, index)
        # A search finds its text among the messages.
        run_rows.write_outcome(db, reply, outcome, [header for header, _ in parts], indexed=True)
        db.execute("DELETE FROM token_chunks WHERE reply = ?", (reply,))
        for number, (_, tokens) in enumerate(parts):
            masked = mask_tokens([tokens])[0] if keys_in("".join(tokens.texts)) else tokens
            run_rows.write_tokens(db, reply, number, masked)


def _read_step(
    db: sqlite3.Connection,
    messages: run_rows.MessageRows,
    run: int,
    row: _StepRow,
    trace: Trace,
    bodies: dict[int | None, Body],
) -> Step:
    request, response = (
        msgspec.json.decode(unquote(each, messages.content_of))
        for each in (row.request, row.response)
    )
    body = row.read_body(trace, request, bodies)
    replies = [
        read_step_reply(
            body, *run_rows.read_outcome_and_parts(db, _reply_row(run, row.step, index))
        )
        for index in range(row.replies)
    ]
    return row.read_step(body, replies, response)


def _read_call(db: sqlite3.Connection, call: int, trace: Trace) -> Step:
    run = run_rows.read(db, call, with_outline=False)
    summary = CallSummary(*db.execute("SELECT * FROM calls WHERE run = ?", (call,)).fetchone()[1:])
    reply = next(each for each in run.replies if not each.is_score)
    if (logged := reply.request.logged) is None:
        raise ValueError(f"call {call} has no body")
    body = trace.bodies.read(summary.route, logged.api, json.loads(logged.text), logged.headers)
    return Step(
        len(trace.steps) + 1,
        body,
        reply,
        created=run.created,
        seconds=summary.seconds,
        dollars=summary.dollars,
        is_cut_off=reply.status is Status.CANCELLED,
    )
