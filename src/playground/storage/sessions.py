"""The panes and the draft prompt of an instance of the app, to put back at the next start."""

import sqlite3
import time
from contextlib import suppress
from itertools import chain, count
from typing import NamedTuple

import msgspec

from playground.config.lineups import lineup_table, read_lineup
from playground.config.validation import Section
from playground.core.comparison import Lineup
from playground.core.errors import UsageError
from playground.storage.database import Database
from playground.storage.locks import try_lock


class SavedSession(NamedTuple):
    lineup: Lineup | None
    draft: str
    comparison: int | None
    clean_exit: bool
    """Whether the user quit, rather than being cut off."""


class SessionSlot:
    """One running instance's row of the table `desks`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._number = 0
        self._lock: sqlite3.Connection | None = None

    def take(self) -> SavedSession | None:
        """Take a slot that no running instance has, a crashed one first, and return it."""
        with self._database.transaction() as db:
            query = "SELECT id, lineup, draft, comparison, tidy FROM desks"
            rows = {r[0]: r[1:] for r in db.execute(f"{query} ORDER BY tidy, updated DESC")}
        self._number = next(number for number in chain(rows, count(1)) if self._claim(number))
        if self._number not in rows:
            return None
        table, draft, comparison, clean_exit = rows[self._number]
        lineup = None
        with suppress(UsageError, msgspec.DecodeError):  # the draft is still worth having
            lineup = read_lineup(Section(msgspec.json.decode(table, type=dict)))
        return SavedSession(lineup, draft, comparison, bool(clean_exit))

    def save(self, lineup: Lineup, draft: str, comparison: int | None, clean_exit: bool) -> None:
        if self._lock is None:
            self.take()
        table = msgspec.json.encode(lineup_table(lineup))
        with self._database.transaction(write=True) as db:
            values = (self._number, time.time(), clean_exit, comparison, table, draft)
            db.execute("REPLACE INTO desks VALUES (?, ?, ?, ?, ?, ?)", values)

    def release(self) -> None:
        if self._lock:
            self._lock.close()
        self._lock = None

    def _claim(self, number: int) -> bool:
        self._lock = try_lock(self._database, f"desk-{number}")
        return self._lock is not None
