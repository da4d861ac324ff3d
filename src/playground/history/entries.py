"""Listing, searching, loading and deleting the entries of history.

Every method blocks, and raises `HistoryError` if the file cannot be used. The code that reads
replies is imported only when it is needed, since importing it takes longer than a search.
"""

import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from playground.config.folders import data_folder
from playground.core.errors import UsageError
from playground.history import search
from playground.history.database import Database, HistoryError
from playground.history.search import rows_of, span_of

if TYPE_CHECKING:
    from playground.core.comparison import Comparison
    from playground.history.save_tracker import RunUpdate, RunVersion, SaveTracker

FOLDED_KIND = "call"
"""A server saves thousands, so these are left out of a listing and come last in a search."""
_UNFOLDED = "kind != 'call'"  # word for word as in the index `unfolded`
_STATE = "updated || ' ' || revision"
_RECALLED = 500


class Entry(NamedTuple):
    id: int
    updated: float
    title: str
    models: list[str]
    match: str
    """The words around what was searched for."""
    kind: str
    headline: str | None
    """The run's main result, or None until `runs.list_runs` has worked it out."""
    state: str
    """A value that changes whenever the run does, and so outdates its headline."""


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
            with decoding(number):
                run = run_rows.read(db, number)
                outline = msgspec.json.decode(run.outline, type=Outline)
                comparison = read_comparison(outline, run.replies, run.name, run.created)
        return comparison, SaveTracker.of_saved(run.version, run.replies, run.outline)

    def find(
        self, query: str = "", limit: int = 100, kind: str = "", number: int | None = None
    ) -> list[Entry]:
        """Return the latest runs that have a word beginning with each word of `query`.

        A run matches the kind that it is listed as, and also the kind that it is stored as.
        With `number`, only that entry can match.
        """
        words = query.split()
        if words:
            self._index_unfinished()
        condition, arguments = search.condition(words)
        with self.database.transaction() as db:
            if number is not None:
                condition += f" AND id = {number:d}"
            if kind:  # one column at a time, so that its index gives the order
                is_stored = db.execute("SELECT 1 FROM runs WHERE kind = ?", (kind,)).fetchone()
                condition += " AND kind = ?" if is_stored else " AND listed_as = ?"
                arguments.append(kind)
            is_narrowed = kind or number is not None
            groups = ["1"] if is_narrowed else [_UNFOLDED, "kind = 'call'"][: 1 + bool(words)]
            rows: list[Any] = []
            for group in groups:
                rows += db.execute(
                    "SELECT id, updated, iif(name = '', title, name), models,"
                    f" ifnull(listed_as, kind), iif(headline_state = {_STATE}, headline, NULL),"
                    f" {_STATE} FROM runs WHERE {group} AND {condition}"
                    " ORDER BY updated DESC LIMIT ?",
                    (*arguments, limit - len(rows)),
                )
            return [
                Entry(run, when, title, models.split("\n"), search.excerpt(db, run, words), *rest)
                for run, when, title, models, *rest in rows
            ]

    def count_folded(self) -> int:
        """Return how many entries a listing leaves out when it has no kind and no words."""
        query = (
            "SELECT (SELECT count(*) FROM runs)"
            f" - (SELECT count(*) FROM runs INDEXED BY unfolded WHERE {_UNFOLDED})"
        )
        with self.database.transaction() as db:
            return int(db.execute(query).fetchone()[0])

    def keep_headlines(self, entries: Sequence[Entry]) -> None:
        """Store headlines for later listings, unless that would mean waiting for a lock."""
        if entries:
            query = "UPDATE runs SET headline = ?, headline_state = ? WHERE id = ?"
            with suppress(HistoryError), self.database.transaction(True, patience_s=0) as db:
                db.executemany(query, ((each.headline, each.state, each.id) for each in entries))

    def kinds_of(self, number: int) -> tuple[str, str]:
        """Return the kind that an entry is listed as, and the kind that it is stored as."""
        with self.database.transaction() as db:
            _check_exists(db, number)
            query = "SELECT ifnull(listed_as, kind), kind FROM runs WHERE id = ?"
            listed, stored = db.execute(query, (number,)).fetchone()
        return listed, stored

    def rename(self, number: int, name: str) -> None:
        """Name a run, and erase any earlier name from the disk."""
        with self.database.transaction() as db:
            _check_exists(db, number)
            (old,) = db.execute("SELECT name FROM runs WHERE id = ?", (number,)).fetchone()
        with self.database.erasing() if old else self.database.transaction(write=True) as db:
            _check_exists(db, number)
            db.execute("UPDATE runs SET name = ? WHERE id = ?", (name, number))
            search.index(db, rows_of(number).start, name)

    def delete(self, number: int) -> None:
        """Erase a run from the disk, with those of its messages that no other run holds."""
        with self.database.erasing() as db:
            _check_exists(db, number)
            _delete(db, [number])

    def prune(self, kind: str, before: float) -> int:
        """Delete the runs of a kind that have no name, and were last changed before a time."""
        query = (
            "SELECT id FROM runs WHERE ? IN (kind, listed_as) AND name = '' AND updated < ?"
            " AND id NOT IN (SELECT call FROM steps JOIN runs ON id = run"
            " WHERE call IS NOT NULL AND name != '')"
        )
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
        """Index the replies that are running or were killed. The rest were indexed on ending."""
        query = "SELECT id FROM replies WHERE NOT indexed"
        with self.database.transaction() as db:
            if db.execute(query).fetchone() is None:
                return
        from playground.history import run_rows

        with self.database.transaction(write=True) as db:
            for (row,) in db.execute(query).fetchall():
                run_rows.index(db, row)


def no_entry(number: int, kind: str = "entry") -> UsageError:
    return UsageError(f"History has no {kind} {number}. playground history lists them.")


@contextmanager
def decoding(source: int | str) -> Iterator[None]:
    """Turn a failure to decode an entry, or a named file, into an error that says it is damaged."""
    import msgspec

    try:
        yield
    except UsageError:
        raise
    except (
        msgspec.DecodeError,
        zlib.error,
        ValueError,
        LookupError,
        TypeError,
        OverflowError,
    ) as error:
        name = source if isinstance(source, str) else f"Entry {source} of history"
        raise UsageError(f"{name} is damaged ({error}).") from None


def _check_exists(db: sqlite3.Connection, number: int, among: str = "runs") -> None:
    query = f"SELECT 1 FROM {among} WHERE id = ?"
    if not 0 < number < 2**40 or db.execute(query, (number,)).fetchone() is None:
        raise no_entry(number)


def _delete(db: sqlite3.Connection, numbers: list[int]) -> None:
    from playground.history.sessions import SessionTexts

    sessions = SessionTexts(db)
    query = "SELECT run FROM steps WHERE call = ?"  # a trace of served calls needs them all
    traces = {run for number in numbers for (run,) in db.execute(query, (number,))}
    for number in (*numbers, *traces):
        sessions.forget_run(number)
        db.execute("DELETE FROM runs WHERE id = ?", (number,))
        db.execute("DELETE FROM token_chunks WHERE reply BETWEEN ? AND ?", span_of(number))
        for table in ("replies", "requests", "words"):
            db.execute(f"DELETE FROM {table} WHERE rowid BETWEEN ? AND ?", span_of(number))
        for table in ("set_rows", "set_results", "set_votes", "calls", "steps"):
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
