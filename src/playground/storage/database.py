"""The SQLite file: opening it, its schema, and what to do when it cannot be used."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from playground.core.errors import UsageError, reason

_MAGIC = b"SQLite format 3\0"
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_PATIENCE_S = 5

# Step N leads from version N to N + 1. Add steps; never change a released one.
_MIGRATIONS = (
    (
        """CREATE TABLE comparisons (
            id INTEGER PRIMARY KEY AUTOINCREMENT, created REAL NOT NULL, updated REAL NOT NULL,
            revision INTEGER NOT NULL, name TEXT NOT NULL, title TEXT NOT NULL,
            models TEXT NOT NULL, outline BLOB NOT NULL)""",
        "CREATE INDEX newest ON comparisons (updated)",
        """CREATE TABLE replies (
            id INTEGER PRIMARY KEY, indexed INTEGER NOT NULL, outcome BLOB NOT NULL)""",
        "CREATE INDEX unindexed ON replies (id) WHERE NOT indexed",
        """CREATE TABLE requests (
            id INTEGER PRIMARY KEY, created REAL NOT NULL, prompt TEXT NOT NULL,
            asked BLOB NOT NULL)""",
        "CREATE INDEX latest ON requests (created)",
        """CREATE TABLE stretches (
            id INTEGER PRIMARY KEY, reply INTEGER NOT NULL, data BLOB NOT NULL)""",
        "CREATE INDEX by_reply ON stretches (reply)",
        """CREATE VIRTUAL TABLE words USING fts5 (
            text, tokenize = 'unicode61 remove_diacritics 2', prefix = '1 2')""",
        """CREATE TABLE desks (
            id INTEGER PRIMARY KEY, updated REAL NOT NULL, tidy INTEGER NOT NULL,
            comparison INTEGER, lineup BLOB NOT NULL, draft TEXT NOT NULL)""",
    ),
)
VERSION = len(_MIGRATIONS)


class HistoryError(UsageError):
    """History could not be read or written just now."""


class DamageError(HistoryError):
    """The file has been put aside, and the next try will start a new one."""


class Database:
    """One thread at a time may use it. Other processes may use the same file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._inode = 0

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            with (connection := self._connect()):
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield connection
        except (sqlite3.Error, OSError) as error:
            self.close()
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in _DAMAGE or str(error).startswith("no such table"):
                raise self._put_aside() from None
            raise HistoryError(f"Cannot use {self.path}: {reason(error)}.") from None

    def close(self) -> None:
        if self._connection:
            with suppress(sqlite3.Error):
                self._connection.close()
        self._connection = None

    def _connect(self) -> sqlite3.Connection:
        # Another instance may have put the file aside, or the user deleted it.
        if not (self._connection and self.path.exists() and self._inode == self.path.stat().st_ino):
            self.close()
            self._connection = self._open()
            self._migrate(self._connection)
        self._refuse_newer(_version(self._connection))
        return self._connection

    def _open(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        if not self.path.exists():
            self.path.touch(0o600)
        self._inode = self.path.stat().st_ino
        with self.path.open("rb") as file:  # SQLite itself would leave its marks on the file
            header = file.read(64)
        if header.startswith(_MAGIC):
            self._refuse_newer(int.from_bytes(header[60:]))
        return sqlite3.connect(
            self.path, _PATIENCE_S, isolation_level=None, check_same_thread=False
        )

    def _migrate(self, connection: sqlite3.Connection) -> None:
        connection.execute("PRAGMA synchronous = NORMAL")  # with WAL, whole after any crash
        if _version(connection) >= VERSION:
            return
        _switch_to_wal(connection)
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            for version in range(_version(connection), VERSION):
                for statement in _MIGRATIONS[version]:
                    connection.execute(statement)
                connection.execute(f"PRAGMA user_version = {version + 1}")

    def _refuse_newer(self, version: int) -> None:
        if version > VERSION:
            raise HistoryError(
                f"{self.path} is from a newer playground, and was left as it is. Upgrade to use it."
            )

    def _put_aside(self) -> HistoryError:
        kept = self.path.with_stem(f"{self.path.stem}.damaged-{time.strftime('%Y%m%d-%H%M%S')}")
        try:
            if self.path.stat().st_ino == self._inode:  # unless another instance was first
                for ending in ("-wal", "-shm", ""):
                    with suppress(FileNotFoundError):
                        Path(f"{self.path}{ending}").rename(f"{kept}{ending}")
        except OSError as error:
            return HistoryError(f"{self.path} is damaged, and cannot be moved: {reason(error)}.")
        return DamageError(f"History was damaged, so a new one was begun. The old one is {kept}.")


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _switch_to_wal(connection: sqlite3.Connection) -> None:
    """This alone does not wait its turn when two instances start together."""
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
