"""Converting the rows of a version 1 history, where each request held its whole conversation."""

import sqlite3
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from playground.core.messages import Message, Role
from playground.core.token_list import TokenList
from playground.history import records, run_rows, search
from playground.history.run_rows import MessageRows


class _Message(Struct):
    role: Role
    text: str


class _Request(records.SavedRequest):
    messages: Annotated[list[_Message], Meta(min_length=1)]


class _Outcome(records.Outcome):
    refusal: str | None
    tool_calls: list[records.SavedCall]


class _Chunk(run_rows.TextChunk):
    """A chunk held either tokens of the answer, or reasoning."""

    reasoning: str
    reasoning_ids: list[int]


def convert_rows(db: sqlite3.Connection) -> None:
    for run, name in db.execute("SELECT id, name FROM runs").fetchall():
        messages = MessageRows(db)
        search.index(db, search.rows_of(run).start, name)
        rows = db.execute("SELECT id FROM requests_1 WHERE id BETWEEN ? AND ?", search.span_of(run))
        for (row,) in rows.fetchall():
            try:
                _convert_request(db, messages, row)
                _convert_reply(db, row)
            except (msgspec.DecodeError, UnicodeDecodeError, TypeError):
                # A damaged row keeps its bytes. Opening its run says so, and the others open.
                query = "SELECT id, created, NULL, NULL, 0, asked FROM requests_1 WHERE id = ?"
                db.execute(f"INSERT OR IGNORE INTO requests {query}", (row,))
        query = "SELECT CAST(outline AS BLOB) FROM runs WHERE id = ?"
        (outline,) = db.execute(query, (run,)).fetchone()
        run_rows.write_outline(db, messages, run, outline.decode(errors="replace"))


def _convert_request(db: sqlite3.Connection, messages: MessageRows, row: int) -> None:
    (data,) = db.execute("SELECT asked FROM requests_1 WHERE id = ?", (row,)).fetchone()
    old = msgspec.json.decode(data, type=_Request)
    conversation = [Message.of(message.role, message.text) for message in old.messages]
    request = msgspec.convert(old, records.SavedRequest, from_attributes=True)
    run_rows.write_request(db, messages, row, request, conversation)


def _convert_reply(db: sqlite3.Connection, row: int) -> None:
    """Give a reply its parts. The answer's chunks, which are most of a file, stay as they are."""
    (data,) = db.execute("SELECT outcome FROM replies WHERE id = ?", (row,)).fetchone()
    old = msgspec.json.decode(data, type=_Outcome)
    rows = db.execute("SELECT id, data FROM token_chunks WHERE reply = ? ORDER BY id", (row,))
    chunks = {number: msgspec.msgpack.decode(data, type=_Chunk) for number, data in rows}
    of_reasoning = {number: chunk for number, chunk in chunks.items() if not chunk.tokens.texts}
    db.executemany("DELETE FROM token_chunks WHERE id = ?", ((n,) for n in of_reasoning))
    parts = list(
        records.parts_of_version_1(
            "".join(chunk.reasoning for chunk in of_reasoning.values()),
            [token_id for chunk in of_reasoning.values() for token_id in chunk.reasoning_ids],
            () if len(chunks) > len(of_reasoning) else None,
            old.tool_calls,
            old.refusal,
        )
    )
    headers = [header for header, _ in parts]
    if headers and headers[0].kind == "reasoning":
        db.execute("UPDATE token_chunks SET part = 1 WHERE reply = ?", (row,))
    for number, (_, new_tokens) in enumerate(parts):
        if tokens := TokenList(new_tokens):
            run_rows.write_tokens(db, row, number, tokens.columns(0, len(tokens)))
    outcome = msgspec.convert(old, records.Outcome, from_attributes=True)
    run_rows.write_outcome(db, row, outcome, headers)
    run_rows.index(db, row)
