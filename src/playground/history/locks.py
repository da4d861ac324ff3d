"""Locks between processes. SQLite's lock on a file works everywhere, and ends with its process."""

import sqlite3

from playground.history.database import Database, HistoryError, TemporaryDatabase


def try_lock(database: Database, name: str) -> sqlite3.Connection | None:
    """Return a lock beside the database, to close when done, or None if another holds it."""
    if isinstance(database, TemporaryDatabase):  # no other process can reach it
        return sqlite3.connect(":memory:", check_same_thread=False)
    path, lock = database.path.with_name(f"{name}.lock"), None
    try:
        lock = sqlite3.connect(path, 0, isolation_level=None, check_same_thread=False)
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        if lock:
            lock.close()
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise HistoryError(f"Cannot use {path}: {error}.") from None
        return None
    return lock
