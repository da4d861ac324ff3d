"""Saved comparisons. Every method blocks, and raises `HistoryError` when the file is of no use."""

import random
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from playground.core.comparison import Comparison
from playground.core.errors import UsageError
from playground.core.reply import Reply
from playground.store import records, search
from playground.store.config import data_folder
from playground.store.database import Database
from playground.store.ledger import Change, Growth, Ledger, Stretch, Ticket, Words
from playground.store.search import rows_of

View = TypeVar("View", Stretch, Words)

_RECALLED, _LONGEST_RECALLED = 500, 100_000


class Entry(NamedTuple):
    id: int
    updated: float
    title: str
    models: list[str]
    match: str
    """The words around what was searched for."""


def history_path() -> Path:
    return data_folder() / "history.db"


class History:
    def __init__(self, path: Path) -> None:
        self.database = Database(path)

    def save(self, change: Change) -> Ticket | None:
        """None if the entry has been deleted, or written by another instance, since the ticket."""
        revision, now, models = random.getrandbits(62), time.time(), "\n".join(change.models)
        with self.database.transaction(write=True) as db:
            if change.ticket is None:
                values = (change.created, now, revision, change.name, change.title, models)
                (number,) = db.execute(
                    "INSERT INTO comparisons VALUES (NULL, ?, ?, ?, ?, ?, ?, ?) RETURNING id",
                    (*values, change.outline),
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

    def load(self, number: int) -> tuple[Comparison, Ledger]:
        with self.database.transaction() as db:
            revision, name, created, outline = _entry(db, number)
            try:
                ids = db.execute("SELECT id FROM replies WHERE id BETWEEN ? AND ?", _span(number))
                replies = [_read_reply(db, row) for (row,) in ids.fetchall()]
                read = msgspec.json.decode(outline, type=records.Outline)
                comparison = records.read_comparison(read, replies, name, created)
            except (msgspec.DecodeError, ValueError, LookupError, TypeError) as error:
                raise UsageError(f"Entry {number} of history is damaged ({error}).") from None
        return comparison, Ledger.of_saved(Ticket(number, revision), replies, outline)

    def find(self, query: str = "", limit: int = 100) -> list[Entry]:
        """The latest that have a word beginning with each word of `query`."""
        words = query.split()
        if words:
            self._index_unfinished()
        condition, arguments = search.condition(words)
        with self.database.transaction() as db:
            rows = db.execute(
                "SELECT id, updated, iif(name = '', title, name), models FROM comparisons"
                f" WHERE {condition} ORDER BY updated DESC LIMIT ?",
                (*arguments, limit),
            ).fetchall()
            return [
                Entry(number, updated, title, models.split("\n"), search.excerpt(db, number, words))
                for number, updated, title, models in rows
            ]

    def rename(self, number: int, name: str) -> None:
        with self.database.transaction(write=True) as db:
            _entry(db, number)
            db.execute("UPDATE comparisons SET name = ? WHERE id = ?", (name, number))
            search.index(db, rows_of(number).start, name)

    def delete(self, number: int) -> None:
        with self.database.transaction(write=True) as db:
            _entry(db, number)
            db.execute("DELETE FROM comparisons WHERE id = ?", (number,))
            db.execute("DELETE FROM stretches WHERE reply BETWEEN ? AND ?", _span(number))
            for table in ("replies", "requests", "words"):
                db.execute(f"DELETE FROM {table} WHERE rowid BETWEEN ? AND ?", _span(number))

    def prompts(self) -> list[str]:
        """Each once, the latest last."""
        with self.database.transaction() as db:
            rows = db.execute(
                "SELECT prompt FROM requests WHERE prompt != '' ORDER BY created DESC LIMIT ?",
                (_RECALLED,),
            )
            return list(dict.fromkeys(prompt for (prompt,) in rows))[::-1]

    def _index_unfinished(self) -> None:
        """A reply is indexed as it ends, which one that is running or was killed has not."""
        query = "SELECT id FROM replies WHERE NOT indexed"
        with self.database.transaction() as db:
            if db.execute(query).fetchone() is None:
                return
        with self.database.transaction(write=True) as db:
            for (row,) in db.execute(query).fetchall():
                _index(db, row)


def _entry(db: sqlite3.Connection, number: int) -> tuple[int, str, float, bytes]:
    query = "SELECT revision, name, created, outline FROM comparisons WHERE id = ?"
    if not 0 < number < 2**40 or (row := db.execute(query, (number,)).fetchone()) is None:
        raise UsageError(f"History has no entry {number}. playground history lists them.")
    return row  # type: ignore[no-any-return]


def _span(number: int) -> tuple[int, int]:
    return rows_of(number)[0], rows_of(number)[-1]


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
        _index(db, row)


def _index(db: sqlite3.Connection, row: int) -> None:
    asked, outcome = _read_ends(db, row)
    text, reasoning = [], []
    for stretch in _stretches(db, row, Words):
        text.append("".join(stretch.tokens.texts))
        reasoning.append(stretch.reasoning)
    system = [message.text for message in asked.messages if message.role == "system"]
    parts = (asked.messages[-1].text, asked.prefill + "".join(text), "".join(reasoning), *system)
    search.index(db, row, "\n".join((*parts, outcome.model)))
    db.execute("UPDATE replies SET indexed = 1 WHERE id = ?", (row,))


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
        token for stretch in _stretches(db, row, Stretch) for token in stretch.tokens.tokens()
    )
    reasoning, ids = "".join(t for t, _ in thoughts), [i for _, ids in thoughts for i in ids]
    return records.read_reply(*_read_ends(db, row), tokens, reasoning, ids)
