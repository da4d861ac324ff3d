"""A comparison as rows of the history's tables, and back. The caller holds the transaction."""

import random
import sqlite3
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TypeVar

import msgspec

from playground.core.comparison import Comparison
from playground.core.errors import UsageError
from playground.core.reply import Reply
from playground.storage import records, search
from playground.storage.save_tracker import Change, Growth, SaveTracker, Ticket, TokenChunk, Words
from playground.storage.search import rows_of, span_of

View = TypeVar("View", TokenChunk, Words)

_LONGEST_RECALLED = 100_000


def write(db: sqlite3.Connection, change: Change) -> Ticket | None:
    revision, now, models = random.getrandbits(62), time.time(), "\n".join(change.models)
    if change.ticket is None:
        (number,) = db.execute(
            "INSERT INTO comparisons VALUES (NULL, ?, ?, ?, ?, ?, ?, ?) RETURNING id",
            (change.created, now, revision, change.name, change.title, models, change.outline),
        ).fetchone()
        search.index(db, rows_of(number).start, change.name)
    elif db.execute(
        "UPDATE comparisons SET revision = ?, models = ?, outline = ?,"
        " updated = iif(?, ?, updated) WHERE id = ? AND revision = ?",
        (revision, models, change.outline, bool(change.growth), now, *change.ticket),
    ).rowcount:
        number = change.ticket.id
    else:
        return None
    for growth in change.growth:
        _grow(db, rows_of(number)[growth.number + 1], growth)
    return Ticket(number, revision)


def read(db: sqlite3.Connection, number: int) -> tuple[Comparison, SaveTracker]:
    query = "SELECT revision, name, created, outline FROM comparisons WHERE id = ?"
    revision, name, created, outline = db.execute(query, (number,)).fetchone()
    try:
        ids = db.execute("SELECT id FROM replies WHERE id BETWEEN ? AND ?", span_of(number))
        replies = [_read_reply(db, row) for (row,) in ids.fetchall()]
        decoded = msgspec.json.decode(outline, type=records.Outline)
        comparison = records.read_comparison(decoded, replies, name, created)
    except (msgspec.DecodeError, ValueError, LookupError, TypeError) as error:
        raise UsageError(f"Entry {number} of history is damaged ({error}).") from None
    return comparison, SaveTracker.of_saved(Ticket(number, revision), replies, outline)


def _grow(db: sqlite3.Connection, row: int, growth: Growth) -> None:
    if asked := growth.asked:
        prompt = asked.messages[-1].text
        recalled = prompt if len(prompt) <= _LONGEST_RECALLED and not asked.start else ""
        values = (row, asked.created, recalled, msgspec.json.encode(asked))
        db.execute("REPLACE INTO requests VALUES (?, ?, ?, ?)", values)
    db.execute("REPLACE INTO replies VALUES (?, 0, ?)", (row, msgspec.json.encode(growth.outcome)))
    stretches = ((row, msgspec.msgpack.encode(stretch)) for stretch in growth.stretches)
    db.executemany("INSERT INTO stretches VALUES (NULL, ?, ?)", stretches)
    if growth.ended:
        index(db, row)


def index(db: sqlite3.Connection, row: int) -> None:
    with suppress(msgspec.DecodeError):  # opening it will say so, and the others can still be found
        search.index(db, row, _searchable(db, row))
    db.execute("UPDATE replies SET indexed = 1 WHERE id = ?", (row,))


def _searchable(db: sqlite3.Connection, row: int) -> str:
    asked, outcome = _read_ends(db, row)
    text, reasoning = [], []
    for stretch in _stretches(db, row, Words):
        text.append("".join(stretch.tokens.texts))
        reasoning.append(stretch.reasoning)
    system = [message.text for message in asked.messages if message.role == "system"]
    parts = (asked.messages[-1].text, asked.prefill + "".join(text), "".join(reasoning), *system)
    return "\n".join((*parts, outcome.model))


def _read_ends(db: sqlite3.Connection, row: int) -> tuple[records.Asked, records.Outcome]:
    query = "SELECT asked, outcome FROM requests JOIN replies USING (id) WHERE id = ?"
    asked, outcome = db.execute(query, (row,)).fetchone()
    decode = msgspec.json.decode
    return decode(asked, type=records.Asked), decode(outcome, type=records.Outcome)


def _stretches(db: sqlite3.Connection, row: int, view: type[View]) -> Iterator[View]:
    for (data,) in db.execute("SELECT data FROM stretches WHERE reply = ? ORDER BY id", (row,)):
        yield msgspec.msgpack.decode(data, type=view)


def _read_reply(db: sqlite3.Connection, row: int) -> Reply:
    thoughts = [(s.reasoning, s.reasoning_ids) for s in _stretches(db, row, Words)]
    tokens = (
        token for stretch in _stretches(db, row, TokenChunk) for token in stretch.tokens.tokens()
    )
    reasoning, ids = "".join(t for t, _ in thoughts), [i for _, ids in thoughts for i in ids]
    return records.read_reply(*_read_ends(db, row), tokens, reasoning, ids)
