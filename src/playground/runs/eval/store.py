"""One run of a prompt set in history: its rows, its results and its votes. Every method blocks."""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Self

import msgspec
from msgspec.structs import replace

from playground.core.errors import UsageError
from playground.core.reply import Reply
from playground.core.request import BaseRequest
from playground.core.secrets import mask_keys
from playground.history import search
from playground.history.database import Database, HistoryError, try_lock
from playground.history.entries import decoding, no_entry
from playground.history.run_rows import add_run
from playground.runs.eval.packing import NO_REPLIES, Kept, pack, unpack
from playground.runs.eval.record import Case, Cell, Result, SetOutline

_CASES, _RESULTS = msgspec.json.Decoder(Case), msgspec.msgpack.Decoder(Result)


class SavedCase(NamedTuple):
    key: int
    """A hash of the row's cells, which finds the same row in another run."""
    record: bytes
    """The `Case`, as JSON."""


class Answered(NamedTuple):
    cell: Cell
    result: Result
    replies: Sequence[Reply]
    asked: BaseRequest
    judge_replies: Sequence[Reply] = ()
    packed: bytes = b""
    """All of those replies, if they are packed already."""


class SetStore:
    def __init__(self, database: Database, number: int) -> None:
        self.database = database
        self.number = number
        self.unsaved: dict[Cell, tuple[bytes, bytes]] = {}
        """Results and replies that could not be written. They are read like the rest."""
        self.file = ""
        """The name of the export that it was read from, if it is not in history."""
        self._new_outline: SetOutline | None = None

    @classmethod
    def create(
        cls,
        database: Database,
        title: str,
        models: Sequence[str],
        outline: SetOutline,
        cases: Iterable[SavedCase],
        name: str = "",
    ) -> Self:
        with database.transaction(write=True) as db:
            number = add_run(
                db, "set", title, list(models), msgspec.json.encode(outline), name=name
            )
            rows = ((number, row, *case) for row, case in enumerate(cases))
            db.executemany("INSERT INTO set_rows VALUES (?, ?, ?, ?)", rows)
            search.index_set_rows(db, number)
        return cls(database, number)

    def outline(self) -> tuple[str, SetOutline]:
        """Return the run's name or else its title, and its outline."""
        query = (
            "SELECT iif(name = '', title, name), outline FROM runs WHERE id = ? AND kind = 'set'"
        )
        with self._reading() as db:
            found = 0 < self.number < 2**40 and db.execute(query, (self.number,)).fetchone()
            if not found:
                raise no_entry(self.number, "set")
            return found[0], msgspec.json.decode(found[1], type=SetOutline)

    def lock(self) -> sqlite3.Connection:
        """Claim the right to send this run's requests, until the result is closed."""
        if self.file:
            raise UsageError("A set that was opened from a file cannot be resumed. Run it again.")
        if lock := try_lock(self.database, f"set-{self.number}"):
            return lock
        raise UsageError(f"Set {self.number} is running elsewhere. Stop it there first.")

    def cases(self, rows: range) -> list[Case]:
        query = "SELECT record FROM set_rows WHERE run = ? AND row >= ? AND row < ? ORDER BY row"
        with self._reading() as db:
            found = db.execute(query, (self.number, rows.start, rows.stop))
            return [_CASES.decode(record) for (record,) in found]

    def keys(self) -> Iterator[int]:
        with self._reading() as db:
            query = "SELECT key FROM set_rows WHERE run = ? ORDER BY row"
            yield from (key for (key,) in db.execute(query, (self.number,)))

    def results(self, rows: range) -> list[tuple[Cell, Result]]:
        query = (
            "SELECT row, variant, repeat, result FROM set_results"
            " WHERE run = ? AND row >= ? AND row < ? ORDER BY row, variant, repeat"
        )
        with self._reading() as db:
            found = db.execute(query, (self.number, rows.start, rows.stop))
            results = {Cell(*cell): result for *cell, result in found}
            results |= {cell: held[0] for cell, held in self.unsaved.items() if cell.row in rows}
            return [(cell, _RESULTS.decode(results[cell])) for cell in sorted(results)]

    def kept(self, cell: Cell, asked: BaseRequest) -> Kept:
        return self.read_cells([(cell, asked)]).get(cell, (None, Kept([], [])))[1]

    def read_cells(
        self, cells: Iterable[tuple[Cell, BaseRequest]]
    ) -> dict[Cell, tuple[Result, Kept]]:
        """Return what each cell that has a result holds, given the request that it was asked."""
        query = (
            "SELECT result, replies FROM set_results"
            " WHERE (run, row, variant, repeat) = (?, ?, ?, ?)"
        )
        read = {}
        with self._reading() as db:
            for cell, asked in cells:
                found = self.unsaved.get(cell) or db.execute(query, (self.number, *cell)).fetchone()
                if found:
                    read[cell] = _RESULTS.decode(found[0]), unpack(found[1], asked)
        return read

    def packed(self, rows: range) -> dict[Cell, bytes]:
        """Return the replies of some rows as they are stored, for the cells that have any."""
        query = (
            "SELECT row, variant, repeat, replies FROM set_results"
            " WHERE run = ? AND row >= ? AND row < ?"
        )
        with self._reading() as db:
            found = db.execute(query, (self.number, rows.start, rows.stop))
            packed = {Cell(*cell): replies for *cell, replies in found}
        packed |= {cell: held[1] for cell, held in self.unsaved.items() if cell.row in rows}
        return {cell: replies for cell, replies in sorted(packed.items()) if replies != NO_REPLIES}

    def restore(
        self, results: Iterable[tuple[Cell, Result]], packed: Iterable[tuple[Cell, bytes]]
    ) -> None:
        """Write the results of an export, and then the replies that it has for any of them."""
        rows = ((self.number, *c, msgspec.msgpack.encode(r), NO_REPLIES) for c, r in results)
        query = (
            "UPDATE set_results SET replies = ? WHERE (run, row, variant, repeat) = (?, ?, ?, ?)"
        )
        with self._writing() as db:
            db.executemany("REPLACE INTO set_results VALUES (?, ?, ?, ?, ?, ?)", rows)
            db.executemany(query, ((replies, self.number, *cell) for cell, replies in packed))

    def save(self, answers: Iterable[Answered], patience_s: float | None = None) -> None:
        """Write these results and any that are `unsaved`, which they join if that fails."""
        for cell, result, replies, asked, judge_replies, known in answers:
            packed = known or pack(replies, asked, judge_replies)
            self.unsaved[cell] = msgspec.msgpack.encode(_masked(result)), packed
        rows = ((self.number, *cell, *held) for cell, held in self.unsaved.items())
        with self._writing(patience_s) as db:
            db.executemany("REPLACE INTO set_results VALUES (?, ?, ?, ?, ?, ?)", rows)
            if self._new_outline:
                query = "UPDATE runs SET outline = ? WHERE id = ?"
                db.execute(query, (msgspec.json.encode(self._new_outline), self.number))
        self.unsaved, self._new_outline = {}, None

    def change_outline(self, outline: SetOutline) -> None:
        """Have this outline written with the next results, which are the first that it affects."""
        self._new_outline = outline

    def votes(self) -> dict[int, int | None]:
        """Return the variant that won each row's vote, or None for a tie."""
        with self._reading() as db:
            query = "SELECT row, winner FROM set_votes WHERE run = ? ORDER BY rowid"
            return dict(db.execute(query, (self.number,)))

    def vote(self, row: int, winner: int | None) -> None:
        with self._writing() as db:
            db.execute("REPLACE INTO set_votes VALUES (?, ?, ?)", (self.number, row, winner))

    def withdraw_vote(self, row: int) -> None:
        with self._writing() as db:
            db.execute("DELETE FROM set_votes WHERE run = ? AND row = ?", (self.number, row))

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        with self.database.transaction() as db, decoding(self.file or self.number):
            yield db

    @contextmanager
    def _writing(self, patience_s: float | None = None) -> Iterator[sqlite3.Connection]:
        with self.database.transaction(True, patience_s) as db:
            query = "UPDATE runs SET updated = ? WHERE id = ? AND kind = 'set'"
            if not db.execute(query, (time.time(), self.number)).rowcount:
                raise HistoryError(f"Set {self.number} has been deleted from history.")
            yield db


def _masked(result: Result) -> Result:
    checks = (replace(c, reason=mask_keys(c.reason)) if c.reason else c for c in result.checks)
    return replace(result, answer=mask_keys(result.answer), checks=tuple(checks))
