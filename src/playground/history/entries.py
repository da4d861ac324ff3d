"""Saved runs. Every method blocks, and raises `HistoryError` when the file is of no use.

The records of replies are imported only when needed: that takes longer than a search.
"""

import sqlite3
import time
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from playground.config.folders import data_folder
from playground.core.errors import UsageError
from playground.history import search
from playground.history.database import Database
from playground.history.search import rows_of, span_of

if TYPE_CHECKING:
    from playground.core.comparison import Comparison
    from playground.history.save_tracker import RunUpdate, RunVersion, SaveTracker

KINDS = ("comparison", "set", "diff", "call")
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

    def save(self, update: "RunUpdate") -> "RunVersion | None":
        """Write an update. Return None if another instance has changed or deleted the run since."""
        from playground.history import run_rows

        with self.database.transaction(write=True) as db:
            return run_rows.write(db, update)

    def load(self, number: int) -> "tuple[Comparison, SaveTracker]":
        import msgspec

        from playground.history import run_rows
        from playground.history.outline import Outline, read_comparison
        from playground.history.save_tracker import SaveTracker

        with self.database.transaction() as db:
            _check_exists(db, number, "comparisons")
            try:
                run = run_rows.read(db, number)
                outline = msgspec.json.decode(run.outline, type=Outline)
                comparison = read_comparison(outline, run.replies, run.name, run.created)
            except (msgspec.DecodeError, ValueError, LookupError, TypeError) as error:
                raise UsageError(f"Entry {number} of history is damaged ({error}).") from None
        return comparison, SaveTracker.of_saved(run.version, run.replies, run.outline)

    def find(self, query: str = "", limit: int = 100, kind: str = "comparison") -> list[Entry]:
        """Return the latest runs that have a word beginning with each word of `query`."""
        words = query.split()
        if words:
            self._index_unfinished()
        condition, arguments = search.condition(words)
        with self.database.transaction() as db:
            rows = db.execute(
                "SELECT id, updated, iif(name = '', title, name), models FROM runs"
                f" WHERE kind = ? AND {condition} ORDER BY updated DESC LIMIT ?",
                (kind, *arguments, limit),
            ).fetchall()
            return [
                Entry(number, updated, title, models.split("\n"), search.excerpt(db, number, words))
                for number, updated, title, models in rows
            ]

    def kind_of(self, number: int) -> str:
        """Return one of `KINDS`."""
        with self.database.transaction() as db:
            _check_exists(db, number)
            return str(db.execute("SELECT kind FROM runs WHERE id = ?", (number,)).fetchone()[0])

    def rename(self, number: int, name: str) -> None:
        """Name a run. Any name that it had goes from the disk."""
        with self.database.transaction() as db:
            _check_exists(db, number)
            (old,) = db.execute("SELECT name FROM runs WHERE id = ?", (number,)).fetchone()
        with self.database.erasing() if old else self.database.transaction(write=True) as db:
            _check_exists(db, number)
            db.execute("UPDATE runs SET name = ? WHERE id = ?", (name, number))
            search.index(db, rows_of(number).start, name)

    def delete(self, number: int) -> None:
        """Take a run off the disk, with those of its messages that no other run holds."""
        with self.database.erasing() as db:
            _check_exists(db, number)
            _delete(db, [number])

    def prune(self, kind: str, before: float) -> int:
        """Delete the runs of a kind that have no name, and were last changed before a time."""
        query = "SELECT id FROM runs WHERE kind = ? AND name = '' AND updated < ?"
        with self.database.erasing() as db:
            numbers = [number for (number,) in db.execute(query, (kind, before))]
            _delete(db, numbers)
        return len(numbers)

    def prompts(self) -> list[str]:
        """Return the latest prompts that were typed, each once, with the newest last."""
        with self.database.transaction() as db:
            query = (
                "SELECT prompt FROM requests WHERE in_prompt_history ORDER BY created DESC LIMIT ?"
            )
            messages = dict.fromkeys(prompt for (prompt,) in db.execute(query, (_RECALLED,)))
            return [search.message_text(db, message) for message in reversed(messages)]

    def _index_unfinished(self) -> None:
        """Index the replies that are running or were killed. The others were as they ended."""
        query = "SELECT id FROM replies WHERE NOT indexed"
        with self.database.transaction() as db:
            if db.execute(query).fetchone() is None:
                return
        from playground.history import run_rows

        with self.database.transaction(write=True) as db:
            for (row,) in db.execute(query).fetchall():
                run_rows.index(db, row)


def add_run(
    db: sqlite3.Connection,
    kind: str,
    title: str,
    models: list[str],
    outline: bytes,
    words: str = "",
) -> int:
    """Add a run that has no replies of its own, and return its id. A search finds `words` too."""
    now = time.time()
    (number,) = db.execute(
        "INSERT INTO runs (kind, created, updated, revision, name, title, models, outline)"
        " VALUES (?, ?, ?, 0, '', ?, ?, ?) RETURNING id",
        (kind, now, now, title, "\n".join(models), outline),
    ).fetchone()
    search.index(db, rows_of(number)[1], "\n".join([title, *models, words]))
    return int(number)


def _check_exists(db: sqlite3.Connection, number: int, among: str = "runs") -> None:
    query = f"SELECT 1 FROM {among} WHERE id = ?"
    if not 0 < number < 2**40 or db.execute(query, (number,)).fetchone() is None:
        raise UsageError(f"History has no entry {number}. playground history lists them.")


def _delete(db: sqlite3.Connection, numbers: list[int]) -> None:
    from playground.history.sessions import SessionTexts

    sessions = SessionTexts(db)
    for number in numbers:
        sessions.forget_run(number)
        db.execute("DELETE FROM runs WHERE id = ?", (number,))
        db.execute("DELETE FROM token_chunks WHERE reply BETWEEN ? AND ?", span_of(number))
        for table in ("replies", "requests", "words"):
            db.execute(f"DELETE FROM {table} WHERE rowid BETWEEN ? AND ?", span_of(number))
        for table in ("set_rows", "set_results", "set_votes", "calls"):
            db.execute(f"DELETE FROM {table} WHERE run = ?", (number,))
        query = "DELETE FROM run_messages WHERE run = ? RETURNING message"
        for (message,) in db.execute(query, (number,)).fetchall():
            if not db.execute(
                "SELECT 1 FROM run_messages WHERE message = ?", (message,)
            ).fetchone():
                sessions.forget_text(search.message_text(db, message))
                search.unindex_message(db, message)
                db.execute("DELETE FROM message_parts WHERE message = ?", (message,))
                db.execute("DELETE FROM messages WHERE id = ?", (message,))
