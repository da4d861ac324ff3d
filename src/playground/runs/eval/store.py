"""One run of a prompt set in history: its rows, its results and its votes. Every method blocks."""

import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Self

import msgspec

from playground.core.errors import UsageError
from playground.core.reply import Reply
from playground.core.request import BaseRequest
from playground.core.secrets import mask_keys
from playground.history.database import Database, HistoryError
from playground.history.entries import add_run
from playground.history.locks import try_lock
from playground.runs.eval import packed_replies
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


class SetStore:
    def __init__(self, database: Database, number: int) -> None:
        self.database = database
        self.number = number
        self.unsaved: dict[Cell, tuple[bytes, bytes]] = {}
        """Results and replies that could not be written. They are read like the rest."""
        self._new_outline: SetOutline | None = None

    @classmethod
    def create(
        cls,
        database: Database,
        title: str,
        models: Sequence[str],
        outline: SetOutline,
        cases: Iterable[SavedCase],
    ) -> Self:
        with database.transaction(write=True) as db:
            number = add_run(db, "set", title, list(models), msgspec.json.encode(outline))
            rows = ((number, row, *case) for row, case in enumerate(cases))
            db.executemany("INSERT INTO set_rows VALUES (?, ?, ?, ?)", rows)
        return cls(database, number)

    def outline(self) -> tuple[str, SetOutline]:
        """Return the run's name or else its title, and its outline."""
        query = (
            "SELECT iif(name = '', title, name), outline FROM runs WHERE id = ? AND kind = 'set'"
        )
        with self._reading() as db:
            found = 0 < self.number < 2**40 and db.execute(query, (self.number,)).fetchone()
            if not found:
                raise UsageError(
                    f"History has no set {self.number}. playground history --kind set lists them."
                )
            return found[0], msgspec.json.decode(found[1], type=SetOutline)

    def lock(self) -> sqlite3.Connection:
        """Claim the right to send this run's requests, until the result is closed."""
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

    def replies(self, cell: Cell, asked: BaseRequest) -> list[Reply]:
        """Return a cell's reply, or one for each choice, or none if it has no result yet."""
        if held := self.unsaved.get(cell):
            return packed_replies.unpack(held[1], asked)
        query = "SELECT replies FROM set_results WHERE (run, row, variant, repeat) = (?, ?, ?, ?)"
        with self._reading() as db:
            found = db.execute(query, (self.number, *cell)).fetchone()
            return packed_replies.unpack(found[0], asked) if found else []

    def save(self, answers: Iterable[Answered], patience_s: float | None = None) -> None:
        """Write these results and any that are `unsaved`, which they join if that fails."""
        for cell, result, replies, asked in answers:
            masked = msgspec.structs.replace(result, answer=mask_keys(result.answer))
            self.unsaved[cell] = msgspec.msgpack.encode(masked), packed_replies.pack(replies, asked)
        rows = ((self.number, *cell, *held) for cell, held in self.unsaved.items())
        with self._writing(patience_s) as db:
            db.executemany("REPLACE INTO set_results VALUES (?, ?, ?, ?, ?, ?)", rows)
            if self._new_outline:
                query = "UPDATE runs SET outline = ? WHERE id = ?"
                db.execute(query, (msgspec.json.encode(self._new_outline), self.number))
        self.unsaved, self._new_outline = {}, None

    def change_outline(self, outline: SetOutline) -> None:
        """Have this outline written with the next results, which are all that it bears on."""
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
        with self.database.transaction() as db:
            try:
                yield db
            except (msgspec.DecodeError, zlib.error) as error:
                raise UsageError(f"Entry {self.number} of history is damaged ({error}).") from None

    @contextmanager
    def _writing(self, patience_s: float | None = None) -> Iterator[sqlite3.Connection]:
        with self.database.transaction(True, patience_s) as db:
            query = "UPDATE runs SET updated = ? WHERE id = ? AND kind = 'set'"
            if not db.execute(query, (time.time(), self.number)).rowcount:
                raise HistoryError(f"Set {self.number} has been deleted from history.")
            yield db
