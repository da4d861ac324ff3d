"""The SQLite file: opening, upgrading and locking it, and what to do when it cannot be used."""

import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from playground.core.errors import UsageError, reason
from playground.core.log import get_logger
from playground.history import search
from playground.history.schema import MIGRATIONS, VERSION

Value = TypeVar("Value")

LOCK_PATIENCE_S, DISK_PATIENCE_S = 60, 10
"""How long a command that would otherwise end waits for another's lock, and for room."""
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)  # a quota gives the second
_POLL_S, _SILENT_S = 0.1, 2

_WORTH_SHRINKING = 0.25
_log = get_logger(__name__)


class HistoryError(UsageError):
    """History could not be read or written."""


class UnavailableError(HistoryError):
    """Nothing was changed, and the same work may succeed later."""

    def __init__(self, message: str, patience_s: float = 0) -> None:
        super().__init__(message)
        self.patience_s = patience_s
        """How long this is worth waiting out, for a command that would otherwise end."""


class DamageError(HistoryError):
    """The file has been put aside, and the next try will start a new one."""


class _BusyError(sqlite3.OperationalError):
    """A lock that SQLite reported as a result, and not as an error."""

    sqlite_errorcode = sqlite3.SQLITE_BUSY


class Database:
    """The connection to history. One thread at a time may use it, and other processes its file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.patience_s: float = LOCK_PATIENCE_S
        """How long to wait for a lock. A writer that tries again by itself shortens it."""
        self.on_upgrade: Callable[[], None] = lambda: None
        """Called before an older file is migrated, which can take seconds."""
        self.on_wait: Callable[[str], None] = lambda _: None
        """Called with a message once a wait for a lock has lasted long enough to notice."""
        self._connection: sqlite3.Connection | None = None
        self._inode = 0

    @contextmanager
    def transaction(
        self, write: bool = False, patience_s: float | None = None
    ) -> Iterator[sqlite3.Connection]:
        begin = partial(self._begin, write)
        with self._plain_errors(), self._when_unlocked(begin, patience_s) as connection:
            yield connection

    @contextmanager
    def erasing(self) -> Iterator[sqlite3.Connection]:
        """Yield a transaction, and then erase from the disk everything that has been deleted.

        A marker file stays until that is done, so that the next use can finish it after a kill.
        """
        with self.transaction(write=True) as db:
            changes = db.total_changes
            yield db
            if db.total_changes == changes and not self._erase_mark.exists():
                return
            self._erase_mark.touch(0o600)
        try:
            with self._plain_errors():
                self._when_unlocked(lambda: self._erase(db))
        except UnavailableError as error:
            raise HistoryError(
                f"It is out of history, but its words may still be in the file. {error} "
                "They are erased the next time that history is opened."
            ) from None

    def close(self) -> None:
        if self._connection:
            with suppress(sqlite3.Error):
                self._connection.close()
        self._connection = None

    @property
    def _erase_mark(self) -> Path:
        return self.path.with_suffix(".erase")

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            code, problem = _code(error), f"Cannot use {self.path}: {reason(error)}."
            if code == sqlite3.SQLITE_BUSY:
                problem = f"Another program has locked {self.path}."
                raise UnavailableError(problem, LOCK_PATIENCE_S) from None
            if code in _NO_ROOM:  # the connection stays, since a new one needs room to read
                raise UnavailableError(
                    f"{problem} Make room on its disk.", DISK_PATIENCE_S
                ) from None
            self.close()
            if code in _DAMAGE or str(error).startswith("no such table"):
                raise self._put_aside() from None
            passes = isinstance(error, sqlite3.OperationalError | OSError)
            raise (UnavailableError if passes else HistoryError)(problem) from None

    def _when_unlocked(self, work: Callable[[], Value], patience_s: float | None = None) -> Value:
        """Wait for a lock here, since SQLite's own wait ignores Ctrl+C and is often skipped."""
        patience_s = self.patience_s if patience_s is None else patience_s
        began, is_told = time.monotonic(), False
        while True:
            try:
                return work()
            except sqlite3.OperationalError as error:
                waited_s = time.monotonic() - began
                if _code(error) != sqlite3.SQLITE_BUSY or waited_s >= patience_s:
                    raise
            if waited_s > _SILENT_S and not is_told:
                is_told = True
                self.on_wait(f"Waiting for another program, which has locked {self.path}.")
            time.sleep(0.01)

    def _begin(self, write: bool) -> sqlite3.Connection:
        connection = self._connect()
        try:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            self._refuse_newer(_version(connection))  # it may have been upgraded meanwhile
        except BaseException:
            connection.rollback()
            raise
        return connection

    def _connect(self) -> sqlite3.Connection:
        # Another instance may have put the file aside, or the user deleted it.
        if not (self._connection and self.path.exists() and self._inode == self.path.stat().st_ino):
            self.close()
            connection = self._open()
            try:
                self._migrate(connection)
                with suppress(sqlite3.OperationalError):  # the mark stays for a later try
                    if self._erase_mark.exists():
                        self._erase(connection)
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
        for ending in ("", "-wal", "-shm"):  # one that was copied back from a backup may be open
            with suppress(OSError):
                if (mode := (file := Path(f"{self.path}{ending}")).stat().st_mode) & 0o077:
                    file.chmod(mode & 0o700)
        return sqlite3.connect(self.path, _POLL_S, isolation_level=None, check_same_thread=False)

    def _migrate(self, connection: sqlite3.Connection) -> None:
        """Bring the file to the current version, in one transaction."""
        connection.execute("PRAGMA synchronous = NORMAL")  # with WAL, whole after any crash
        connection.execute("PRAGMA secure_delete = ON")
        if _version(connection) >= VERSION:
            return
        connection.execute("PRAGMA journal_mode = WAL")
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if 0 < (found := _version(connection)) < VERSION:
                _log.info("upgrading %s from version %d to %d", self.path, found, VERSION)
                self.on_upgrade()
            for version in range(found, VERSION):
                for step in MIGRATIONS[version]:
                    connection.execute(step) if isinstance(step, str) else step(connection)
                connection.execute(f"PRAGMA user_version = {version + 1}")
        if found:
            _shrink(connection)

    def _erase(self, connection: sqlite3.Connection) -> None:
        """Rebuild the search index and the file, and empty the write-ahead log."""
        _empty_log(connection)  # first, so that a blocking reader is found before the slow part
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            search.drop_deleted_words(connection)
        # Overwriting what is deleted misses the copies that moved rows leave in their old pages.
        try:
            connection.execute("VACUUM")
        finally:  # a copy that found no room must not go on taking what there is
            _empty_log(connection)
        self._erase_mark.unlink(missing_ok=True)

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


class TemporaryDatabase(Database):
    """History's tables in a file that has no name, so that not even a kill leaves it behind.

    Any thread may use it. It cannot be opened twice, so it lasts until its last reference goes.
    """

    def __init__(self) -> None:
        super().__init__(Path("a temporary file"))
        self._turn = threading.RLock()

    @contextmanager
    def transaction(
        self, write: bool = False, patience_s: float | None = None
    ) -> Iterator[sqlite3.Connection]:
        with self._turn, super().transaction(write) as connection:
            yield connection

    def close(self) -> None:
        pass

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            connection = sqlite3.connect("", isolation_level=None, check_same_thread=False)
            weakref.finalize(self, connection.close).atexit = False
            self._migrate(connection)
            self._connection = connection
        return self._connection


def _code(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _empty_log(connection: sqlite3.Connection) -> None:
    if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        raise _BusyError


def _shrink(connection: sqlite3.Connection) -> None:
    """Return freed pages to the disk. If that fails, later runs will reuse them."""
    with suppress(sqlite3.OperationalError):
        query = "SELECT * FROM pragma_freelist_count, pragma_page_count"
        free, pages = connection.execute(query).fetchone()
        if free > pages * _WORTH_SHRINKING:
            connection.execute("VACUUM")
        _empty_log(connection)


def try_lock(database: Database, name: str) -> sqlite3.Connection | None:
    """Return a lock between processes, to close when done, or None if another holds it.

    It is SQLite's lock on a file, which works on every platform and ends with its process.
    """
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
