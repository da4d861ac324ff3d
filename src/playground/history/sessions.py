"""The panes and the draft prompt of an instance of the app, to put back at the next start."""

import sqlite3
import time
from contextlib import suppress
from itertools import chain, count
from typing import Any, NamedTuple

import msgspec

from playground.config.lineups import lineup_table, read_lineup
from playground.config.validation import Section
from playground.core.comparison import Lineup
from playground.core.errors import UsageError
from playground.core.secrets import mask_keys
from playground.history.database import Database, try_lock

_NOT_TEXT = ("model", "mode", "params", "unset", "tool_choice", "role", "kind")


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
        table = mask_keys(msgspec.json.encode(lineup_table(lineup)).decode()).encode()
        with self._database.transaction(write=True) as db:
            values = (self._number, time.time(), clean_exit, comparison, table, mask_keys(draft))
            db.execute("REPLACE INTO desks VALUES (?, ?, ?, ?, ?, ?)", values)

    def release(self) -> None:
        if self._lock:
            self._lock.close()
        self._lock = None

    def _claim(self, number: int) -> bool:
        self._lock = try_lock(self._database, f"desk-{number}")
        return self._lock is not None


class SessionTexts:
    """Removes deleted text from the saved sessions. The caller holds the transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._tables: dict[int, dict[str, Any]] = {}
        self._runs: dict[int, int | None] = {}
        self._drafts: dict[int, str] = {}
        for slot, run, table, draft in db.execute(
            "SELECT id, comparison, lineup, draft FROM desks"
        ):
            self._tables[slot], self._runs[slot], self._drafts[slot] = {}, run, draft
            with suppress(msgspec.DecodeError):
                self._tables[slot] = msgspec.json.decode(table, type=dict)

    def forget_run(self, number: int) -> None:
        """Clear any session that had this run open, keeping only its models."""
        for slot in [slot for slot, run in self._runs.items() if run == number]:
            self._runs[slot], self._drafts[slot] = None, ""
            self._tables[slot] = _only_models(self._tables[slot])
            self._write(slot)

    def forget_text(self, text: str) -> None:
        """Drop a message wherever it is a session's draft, system prompt, prefill or example."""
        for slot, table in self._tables.items():
            kept = _without(table, text), _without(self._drafts[slot], text)
            if kept != (table, self._drafts[slot]):
                self._tables[slot], self._drafts[slot] = kept
                self._write(slot)

    def _write(self, slot: int) -> None:
        table = msgspec.json.encode(self._tables[slot])
        self._db.execute(
            "UPDATE desks SET comparison = ?, lineup = ?, draft = ? WHERE id = ?",
            (self._runs[slot], table, self._drafts[slot], slot),
        )


def _only_models(table: dict[str, Any]) -> dict[str, Any]:
    panes = [pane for pane in table.get("panes", ()) if not pane.get("closed")]
    return {"panes": [{"model": pane.get("model")} for pane in panes]}


def _without(value: Any, text: str) -> Any:
    if isinstance(value, dict):
        return {
            name: item if name in _NOT_TEXT else _without(item, text)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_without(item, text) for item in value]
    return "" if isinstance(value, str) and value.strip() == text.strip() else value
