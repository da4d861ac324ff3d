"""One run of a prompt set in history: its rows, its results and its votes. Every method blocks."""

import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, Self

import msgspec
from msgspec import Struct

from playground.core.errors import UsageError
from playground.core.messages import Message
from playground.core.reply import Reply
from playground.core.reply_part import ReplyPart
from playground.core.request import BaseRequest
from playground.core.secrets import keys_in, mask_keys
from playground.core.token_list import Columns
from playground.history import records, search
from playground.history.database import Database, HistoryError, try_lock
from playground.history.entries import decoding, no_entry
from playground.history.masking import mask_tokens
from playground.history.quoting import QuotedText, Source, quote, unquote
from playground.history.run_rows import add_run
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
        self.is_from_file = False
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
        if self.is_from_file:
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

    def replies(self, cell: Cell, asked: BaseRequest) -> list[Reply]:
        """Return a cell's reply, or one for each choice, or none if it has no result yet."""
        if held := self.unsaved.get(cell):
            return _unpack(held[1], asked)
        query = "SELECT replies FROM set_results WHERE (run, row, variant, repeat) = (?, ?, ?, ?)"
        with self._reading() as db:
            found = db.execute(query, (self.number, *cell)).fetchone()
            return _unpack(found[0], asked) if found else []

    def save(self, answers: Iterable[Answered], patience_s: float | None = None) -> None:
        """Write these results and any that are `unsaved`, which they join if that fails."""
        for cell, result, replies, asked in answers:
            masked = msgspec.structs.replace(result, answer=mask_keys(result.answer))
            self.unsaved[cell] = msgspec.msgpack.encode(masked), _pack(replies, asked)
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
        with self.database.transaction() as db, decoding(self.number):
            yield db

    @contextmanager
    def _writing(self, patience_s: float | None = None) -> Iterator[sqlite3.Connection]:
        with self.database.transaction(True, patience_s) as db:
            query = "UPDATE runs SET updated = ? WHERE id = ? AND kind = 'set'"
            if not db.execute(query, (time.time(), self.number)).rowcount:
                raise HistoryError(f"Set {self.number} has been deleted from history.")
            yield db


_FASTEST_LEVEL = 1


class _Packed(Struct):
    """A reply without its row's prompt. History stores it: only add fields, with defaults."""

    request: records.SavedRequest
    """The request, with the texts of `sent` and `fed` left empty."""
    messages: list[int | Message]
    """Each message, or its place among those that were asked."""
    text: QuotedText
    has_asked_tools: bool
    outcome: records.Outcome
    parts: list[tuple[records.PartHeader, Columns]]


_DECODER = msgspec.msgpack.Decoder(list[_Packed])


def _pack(replies: Sequence[Reply], asked: BaseRequest) -> bytes:
    """Pack replies that have ended. `asked` is their prompt, which `_unpack` must be given too."""
    packed = [_pack_one(reply, asked) for reply in replies]
    return zlib.compress(msgspec.msgpack.encode(packed), _FASTEST_LEVEL)


def _unpack(data: bytes, asked: BaseRequest) -> list[Reply]:
    return [_unpack_one(each, asked) for each in _DECODER.decode(zlib.decompress(data))]


def _pack_one(reply: Reply, asked: BaseRequest) -> _Packed:
    request, text = records.request_of(reply), ""
    if sent := request.sent:
        text, request.sent = sent.body, replace(sent, body="")
    elif fed := request.fed:
        text, request.fed = fed.prompt, replace(fed, prompt="")
    if has_asked_tools := request.tools == asked.tools:
        request.tools = ()
    sources = (Source(at, 0, message.text) for at, message in enumerate(asked.messages))
    known = asked.messages
    return _Packed(
        request,
        [known.index(each) if each in known else each for each in reply.request.messages],
        quote(text, sources, in_json=bool(sent)),
        has_asked_tools,
        records.outcome_of(reply),
        [(records.header_of(part), _masked_columns(part)) for part in reply.parts],
    )


def _masked_columns(part: ReplyPart) -> Columns:
    columns = part.columns(0, part.token_count)
    return mask_tokens([columns])[0] if keys_in(part.text) else columns


def _unpack_one(packed: _Packed, asked: BaseRequest) -> Reply:
    request, text = packed.request, unquote(packed.text, lambda at, _: asked.messages[at].text)
    request.sent = replace(request.sent, body=text) if request.sent else None
    request.fed = replace(request.fed, prompt=text) if request.fed else None
    if packed.has_asked_tools:
        request.tools = asked.tools
    messages = [asked.messages[each] if isinstance(each, int) else each for each in packed.messages]
    parts = ((header, columns.tokens()) for header, columns in packed.parts)
    return records.read_reply(request, messages, packed.outcome, parts)
