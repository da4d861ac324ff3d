"""The SQLite file: opening it, upgrading it, and what to do when it cannot be used."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from playground.core.errors import UsageError, reason
from playground.core.log import get_logger
from playground.storage.schema import MIGRATIONS, VERSION

_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_TIMEOUT_S = 5

_WORTH_SHRINKING = 0.25
_log = get_logger(__name__)


class HistoryError(UsageError):
    """History could not be read or written just now."""


class DamageError(HistoryError):
    """The file has been put aside, and the next try will start a new one."""


class Database:
    """The connection to history. One thread at a time may use it, and other processes its file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.on_upgrade: Callable[[], None] = lambda: None
        """Called before an older file is migrated, which can take seconds."""
        self._connection: sqlite3.Connection | None = None
        self._inode = 0

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            with (connection := self._connect()):
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                self._refuse_newer(_version(connection))  # it may have been upgraded meanwhile
                yield connection
        except (sqlite3.Error, OSError) as error:
            self.close()
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in _DAMAGE or str(error).startswith("no such table"):
                raise self._put_aside() from None
            raise HistoryError(f"Cannot use {self.path}: {reason(error)}.") from None

    def shrink(self) -> None:
        if self._connection:
            _shrink(self._connection)

    def close(self) -> None:
        if self._connection:
            with suppress(sqlite3.Error):
                self._connection.close()
        self._connection = None

    def _connect(self) -> sqlite3.Connection:
        # Another instance may have put the file aside, or the user deleted it.
        if not (self._connection and self.path.exists() and self._inode == self.path.stat().st_ino):
            self.close()
            connection = self._open()
            try:
                self._migrate(connection)
            except BaseException:
                connection.close()
                raise
            self._connection = connection
        return self._connection

    def _open(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        if not self.path.exists():
            self.path.touch(0o600)
        self._inode = self.path.stat().st_ino
        # An ordinary connection would leave its marks on a file that we may have to refuse.
        untouched = f"{self.path.absolute().as_uri()}?immutable=1"
        with suppress(sqlite3.Error), closing(sqlite3.connect(untouched, uri=True)) as probe:
            self._refuse_newer(_version(probe))
        return sqlite3.connect(self.path, _TIMEOUT_S, isolation_level=None, check_same_thread=False)

    def _migrate(self, connection: sqlite3.Connection) -> None:
        """Bring the file to the current version, in one transaction."""
        connection.execute("PRAGMA synchronous = NORMAL")  # with WAL, whole after any crash
        if (found := _version(connection)) >= VERSION:
            return
        if found:
            _log.info("upgrading %s from version %d to %d", self.path, found, VERSION)
            self.on_upgrade()
        _switch_to_wal(connection)
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            for version in range(_version(connection), VERSION):
                MIGRATIONS[version](connection)
                connection.execute(f"PRAGMA user_version = {version + 1}")
        if found:
            _shrink(connection)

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


def _shrink(connection: sqlite3.Connection) -> None:
    """Give back the room that has been freed. If that fails, later runs will use it."""
    with suppress(sqlite3.OperationalError):
        query = "SELECT * FROM pragma_freelist_count, pragma_page_count"
        free, pages = connection.execute(query).fetchone()
        if free > pages * _WORTH_SHRINKING:
            connection.execute("VACUUM")
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _switch_to_wal(connection: sqlite3.Connection) -> None:
    """Switch to write-ahead logging. SQLite does not wait for the lock here, so we do."""
    deadline = time.monotonic() + _TIMEOUT_S
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
