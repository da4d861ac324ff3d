"""Saved comparisons. Every method blocks, and raises `HistoryError` when the file is of no use.

The records of replies are imported only when needed: that takes longer than a search.
"""

import sqlite3
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from playground.config.folders import data_folder
from playground.core.errors import UsageError
from playground.storage import search
from playground.storage.database import Database
from playground.storage.search import rows_of, span_of

if TYPE_CHECKING:
    from playground.core.comparison import Comparison
    from playground.storage.save_tracker import Change, SaveTracker, Ticket

_RECALLED = 500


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

    def save(self, change: "Change") -> "Ticket | None":
        """None if the entry has been deleted, or written by another instance, since the ticket."""
        from playground.storage import run_rows

        with self.database.transaction(write=True) as db:
            return run_rows.write(db, change)

    def load(self, number: int) -> "tuple[Comparison, SaveTracker]":
        from playground.storage import run_rows

        with self.database.transaction() as db:
            _check_exists(db, number)
            return run_rows.read(db, number)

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
            _check_exists(db, number)
            db.execute("UPDATE comparisons SET name = ? WHERE id = ?", (name, number))
            search.index(db, rows_of(number).start, name)

    def delete(self, number: int) -> None:
        with self.database.transaction(write=True) as db:
            _check_exists(db, number)
            db.execute("DELETE FROM comparisons WHERE id = ?", (number,))
            db.execute("DELETE FROM stretches WHERE reply BETWEEN ? AND ?", span_of(number))
            for table in ("replies", "requests", "words"):
                db.execute(f"DELETE FROM {table} WHERE rowid BETWEEN ? AND ?", span_of(number))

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
        from playground.storage import run_rows

        with self.database.transaction(write=True) as db:
            for (row,) in db.execute(query).fetchall():
                run_rows.index(db, row)


def _check_exists(db: sqlite3.Connection, number: int) -> None:
    query = "SELECT 1 FROM comparisons WHERE id = ?"
    if not 0 < number < 2**40 or db.execute(query, (number,)).fetchone() is None:
        raise UsageError(f"History has no entry {number}. playground history lists them.")
