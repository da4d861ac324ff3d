"""Where the rows of a loss are kept: in a temporary file, in history, or from an export."""

import sqlite3
import tempfile
import threading
import weakref
from array import array
from collections.abc import Sequence
from contextlib import closing

from playground.history.entries import History, history_path
from playground.importers.data.reading import temporary_room
from playground.runs.loss.record import KIND, LossRun
from playground.runs.outlines import save_record


class TemporaryRows:
    """Records of any bytes, numbered in the order in which they were added."""

    def __init__(self) -> None:
        with temporary_room():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._ends, self._lock = array("Q", [0]), threading.Lock()

    def __len__(self) -> int:
        return len(self._ends) - 1

    def add(self, data: bytes) -> None:
        with self._lock, temporary_room():
            self._file.seek(self._ends[-1])
            self._ends.append(self._ends[-1] + self._file.write(data))

    def read(self, rows: Sequence[int]) -> list[bytes | None]:
        return [self.record(row) if row < len(self) else None for row in rows]

    def record(self, row: int) -> bytes:
        with self._lock:
            self._file.seek(self._ends[row])
            return self._file.read(self._ends[row + 1] - self._ends[row])


class SavedRows:
    def __init__(self, number: int) -> None:
        self._number = number

    def read(self, rows: Sequence[int]) -> list[bytes | None]:
        query = "SELECT record FROM set_rows WHERE run = ? AND row = ?"
        with closing(History(history_path()).database) as database, database.transaction() as db:
            found = [db.execute(query, (self._number, row)).fetchone() for row in rows]
        return [each and each[0] for each in found]


def save_loss(run: LossRun, words: str, history: History) -> int:
    loss, models = run.loss, [each.model for each in run.loss.variants]

    def add_rows(db: sqlite3.Connection, number: int) -> None:
        rows = ((number, row, *run.store.read([row])) for row in range(loss.count))
        db.executemany("INSERT INTO set_rows (run, row, key, record) VALUES (?, ?, 0, ?)", rows)

    title = loss.data.path or "rows"
    return save_record(history.database, KIND, loss, title, models, words, add_rows)
