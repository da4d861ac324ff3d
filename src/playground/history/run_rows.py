"""A run and its messages as rows of history's tables, and back.

Each message is stored once, however many requests hold it. The caller holds the transaction.
"""

import hashlib
import random
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from playground.core.events import Token
from playground.core.messages import ImagePart, Message, Part
from playground.core.reply import Reply
from playground.core.secrets import keys_in, mask_keys
from playground.core.token_list import Columns
from playground.history import records, search
from playground.history.masking import mask_message, mask_tokens
from playground.history.quoting import QuotedText, Source, quote, unquote
from playground.history.save_tracker import ReplyUpdate, RunUpdate, RunVersion
from playground.history.search import rows_of, span_of


class MessageRows:
    """The messages' tables, for the length of one transaction, which the caller holds."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._ids: dict[Message, int] = {}
        self._messages: dict[int, Message] = {}

    def add(self, run: int, messages: Iterable[Message]) -> list[int]:
        """Save the messages that are new, note that `run` holds them all, and return their ids."""
        ids = [self._ids.get(message) or self._find_or_insert(message) for message in messages]
        links = ((message, run) for message in ids)
        self._db.executemany("INSERT OR IGNORE INTO run_messages VALUES (?, ?)", links)
        return ids

    def get(self, message_id: int) -> Message:
        if message_id not in self._messages:
            query = "SELECT role FROM messages WHERE id = ?"
            (role,) = self._db.execute(query, (message_id,)).fetchone()
            query = "SELECT kind, content, details FROM message_parts WHERE message = ? ORDER BY id"
            parts = (_read_part(*row) for row in self._db.execute(query, (message_id,)))
            self._messages[message_id] = Message(role, tuple(parts))
        return self._messages[message_id]

    def content_of(self, message_id: int, position: int) -> str:
        return _content(self.get(message_id).parts[position])

    def sources(self, ids: Iterable[int]) -> Iterator[Source]:
        for message_id in ids:
            for position, part in enumerate(self.get(message_id).parts):
                yield Source(message_id, position, _content(part))

    def settings_of(self, run: int) -> list[int]:
        """Return the ids of a run's system prompts, and of the latest prefill that it has used."""
        query = (
            "SELECT id FROM run_messages JOIN messages ON id = message"
            " WHERE run = ? AND role = 'system'"
            " UNION SELECT * FROM (SELECT prefill FROM requests WHERE id BETWEEN ? AND ?"
            " AND prefill ORDER BY id DESC LIMIT 1)"
        )
        rows = self._db.execute(query, (run, *search.span_of(run)))
        return [message_id for (message_id,) in rows]

    def _find_or_insert(self, message: Message) -> int:
        masked = mask_message(message)
        digest = hashlib.sha256(msgspec.json.encode(masked)).digest()
        row = self._db.execute("SELECT id FROM messages WHERE digest = ?", (digest,)).fetchone()
        message_id: int = row[0] if row else self._insert(masked, digest)
        self._ids[message], self._messages[message_id] = message_id, masked
        return message_id

    def _insert(self, message: Message, digest: bytes) -> int:
        query = "INSERT INTO messages VALUES (NULL, ?, ?) RETURNING id"
        message_id: int = self._db.execute(query, (digest, message.role)).fetchone()[0]
        rows = ((message_id, p.kind.value, _content(p), _details(p)) for p in message.parts)
        self._db.executemany("INSERT INTO message_parts VALUES (NULL, ?, ?, ?, ?)", rows)
        search.index_message(self._db, message_id)
        return message_id


def _content(part: Part) -> str:
    return part.url if isinstance(part, ImagePart) else part.text


def _details(part: Part) -> bytes | None:
    fields = msgspec.to_builtins(part)
    rest = {key: value for key, value in fields.items() if key not in ("kind", "text", "url")}
    return msgspec.json.encode(rest) if rest else None


def _read_part(kind: str, content: str, details: bytes | None) -> Part:
    fields = msgspec.json.decode(details or b"{}", type=dict)
    fields |= {"kind": kind, "url" if kind == "image" else "text": content}
    part: Part = msgspec.convert(fields, Part)
    return part


_LONGEST_RECALLED = 100_000


class TokenChunk(Struct):
    """The tokens that one part of a reply gained between two saves."""

    tokens: Columns


class _Texts(Struct, array_like=True):
    texts: list[str]


class TextChunk(Struct):
    """A `TokenChunk` read without its figures, which is far quicker."""

    tokens: _Texts


class _RequestRow(Struct):
    request: records.SavedRequest
    """The request, with its prefill and the texts of `sent`, `fed` and `logged` left empty."""
    messages: list[int]
    text: QuotedText
    logged_text: QuotedText | None = None


class _ReplyRow(Struct):
    outcome: records.Outcome
    parts: list[records.PartHeader]


class StoredRun(NamedTuple):
    version: RunVersion
    name: str
    created: float
    outline: str
    replies: list[Reply]


Chunk = TypeVar("Chunk", TokenChunk, TextChunk)


def add_run(
    db: sqlite3.Connection,
    kind: str,
    title: str,
    models: list[str],
    outline: bytes,
    words: str = "",
    name: str = "",
) -> int:
    """Add a run that has no replies of its own, and return its id. A search finds `words` too."""
    number = _insert_run(db, kind, name, title, models, outline, time.time())
    search.index(db, rows_of(number)[1], "\n".join([title, *models, words]))
    return number


def _insert_run(
    db: sqlite3.Connection,
    kind: str,
    name: str,
    title: str,
    models: list[str],
    outline: bytes,
    created: float,
) -> int:
    """Add the row of a run of any kind, with the name that the user gave it, and return its id."""
    (number,) = db.execute(
        "INSERT INTO runs (kind, created, updated, revision, name, title, models, outline)"
        " VALUES (?, ?, ?, 0, ?, ?, ?, ?) RETURNING id",
        (kind, created, time.time(), name, title, "\n".join(models), outline),
    ).fetchone()
    search.index(db, rows_of(number).start, name)
    return int(number)


def write(db: sqlite3.Connection, update: RunUpdate) -> RunVersion | None:
    """Write an update, unless the run has been deleted or written to since it was last saved."""
    run, revision, now = update.run, random.getrandbits(62), time.time()
    version = update.version or RunVersion(
        _insert_run(db, run.kind, run.name, mask_keys(run.title), run.models, b"", run.created), 0
    )
    if not db.execute(
        "UPDATE runs SET revision = ?, models = ?, listed_as = nullif(?, ''),"
        " updated = iif(?, ?, updated) WHERE id = ? AND revision = ?",
        (revision, "\n".join(run.models), run.listed_as, bool(update.replies), now, *version),
    ).rowcount:
        return None
    number = version.id
    messages = MessageRows(db)
    for reply in update.replies:
        _write_update(db, messages, rows_of(number)[reply.number + 1], reply, run.kind)
    if update.outline:
        write_outline(db, messages, number, update.outline)
    return RunVersion(number, revision)


def write_outline(db: sqlite3.Connection, messages: MessageRows, run: int, outline: str) -> None:
    """Write a run's outline. A line-up in it repeats the system prompts and the prefill."""
    quoted = quote(mask_keys(outline), messages.sources(messages.settings_of(run)), in_json=True)
    db.execute("UPDATE runs SET outline = ? WHERE id = ?", (msgspec.json.encode(quoted), run))


def write_request(
    db: sqlite3.Connection,
    messages: MessageRows,
    row: int,
    request: records.SavedRequest,
    conversation: Sequence[Message],
    by_a_person: bool = True,
) -> None:
    ids, text = messages.add(search.run_of(row), conversation), ""
    if sent := request.sent:
        text, request = sent.body, msgspec.structs.replace(request, sent=replace(sent, body=""))
    elif fed := request.fed:
        text, request = fed.prompt, msgspec.structs.replace(request, fed=replace(fed, prompt=""))
    # The prefill is stored as a message too, since every request of a run repeats it.
    prefill = [Message.of("assistant", request.prefill)] if request.prefill else []
    prefill_ids = messages.add(search.run_of(row), prefill)
    quoted = quote(mask_keys(text), messages.sources([*ids, *prefill_ids]), in_json=bool(sent))
    request = msgspec.structs.replace(request, prefill="")
    record = _RequestRow(request, ids, quoted)
    if logged := request.logged:
        record.logged_text = quote(mask_keys(logged.text), messages.sources(ids), in_json=True)
        request.logged = msgspec.structs.replace(logged, text="")
    prompt = conversation[-1]
    typed = by_a_person and prompt.role == "user" and not request.start
    in_prompt_history = typed and 0 < len(prompt.text) <= _LONGEST_RECALLED
    values = (
        row,
        request.created,
        ids[-1],
        next(iter(prefill_ids), None),
        in_prompt_history,
        _pack(record),
    )
    db.execute("REPLACE INTO requests VALUES (?, ?, ?, ?, ?, ?)", values)


def write_outcome(
    db: sqlite3.Connection,
    row: int,
    outcome: records.Outcome,
    parts: list[records.PartHeader],
    indexed: bool = False,
) -> None:
    record = _masked_json(_ReplyRow(outcome, parts))
    db.execute("REPLACE INTO replies VALUES (?, ?, ?)", (row, indexed, record))


def write_tokens(db: sqlite3.Connection, row: int, part: int, tokens: Columns) -> None:
    values = (row, part, msgspec.msgpack.encode(TokenChunk(tokens)))
    db.execute("INSERT INTO token_chunks (reply, part, data) VALUES (?, ?, ?)", values)


def index(db: sqlite3.Connection, row: int) -> None:
    """Put a reply into the search index. A key in it shows only once it is whole."""
    # Opening a damaged reply will say so, and the others can still be found.
    with suppress(msgspec.DecodeError):
        if keys_in(text := _searchable(db, row)):
            _mask_tokens(db, row)
        search.index(db, row, mask_keys(text))
    db.execute("UPDATE replies SET indexed = 1 WHERE id = ?", (row,))


def read(db: sqlite3.Connection, number: int, with_outline: bool = True) -> StoredRun:
    query = "SELECT revision, name, created, outline FROM runs WHERE id = ?"
    revision, name, created, quoted = db.execute(query, (number,)).fetchone()
    messages = MessageRows(db)
    rows = db.execute("SELECT id FROM replies WHERE id BETWEEN ? AND ?", span_of(number))
    replies = [_read_reply(db, messages, row) for (row,) in rows.fetchall()]
    pieces = msgspec.json.decode(quoted, type=QuotedText) if with_outline else []
    outline = unquote(pieces, messages.content_of)
    return StoredRun(RunVersion(number, revision), name, created, outline, replies)


def read_outcome_and_parts(
    db: sqlite3.Connection, row: int
) -> tuple[records.Outcome, list[tuple[records.PartHeader, Columns]]]:
    """Return a reply that was saved without its request, with each part in one chunk."""
    reply = _read_outcome(db, row)
    chunks = (chunk for at in range(len(reply.parts)) for chunk in _chunks(db, row, at, TokenChunk))
    return reply.outcome, [*zip(reply.parts, (chunk.tokens for chunk in chunks), strict=True)]


def _write_update(
    db: sqlite3.Connection, messages: MessageRows, row: int, update: ReplyUpdate, kind: str
) -> None:
    if update.request:
        write_request(db, messages, row, *update.request, by_a_person=kind != "call")
    write_outcome(db, row, update.outcome, update.parts)
    if update.replaces_tokens:
        db.execute("DELETE FROM token_chunks WHERE reply = ?", (row,))
    for part, tokens in update.new_tokens:
        write_tokens(db, row, part, tokens)
    if update.ended:
        index(db, row)


def _searchable(db: sqlite3.Connection, row: int) -> str:
    reply, texts = _read_outcome(db, row), {"text": ""}
    for number, header in enumerate(reply.parts):
        chunks = _chunks(db, row, number, TextChunk)
        text = "".join("".join(chunk.tokens.texts) for chunk in chunks)
        called = f" {header.name} " if header.name else ""
        texts[header.kind] = texts.get(header.kind, "") + called + text
    return "\n".join((*texts.values(), reply.outcome.model))


def _mask_tokens(db: sqlite3.Connection, row: int) -> None:
    query = "SELECT id FROM token_chunks WHERE reply = ? AND part = ? ORDER BY id"
    for part in range(len(_read_outcome(db, row).parts)):
        masked = mask_tokens([chunk.tokens for chunk in _chunks(db, row, part, TokenChunk)])
        for (chunk,), tokens in zip(db.execute(query, (row, part)).fetchall(), masked, strict=True):
            data = msgspec.msgpack.encode(TokenChunk(tokens))
            db.execute("UPDATE token_chunks SET data = ? WHERE id = ?", (data, chunk))


def _masked_json(record: Struct) -> bytes:
    return mask_keys(msgspec.json.encode(record).decode()).encode()


def _pack(record: _RequestRow) -> bytes:
    """Compress a request, which repeats the same few fields around each of its messages."""
    return zlib.compress(_masked_json(record))


def _unpack(data: bytes) -> _RequestRow:
    try:
        return msgspec.json.decode(zlib.decompress(data), type=_RequestRow)
    except zlib.error as error:
        raise ValueError(error) from None


def _read_outcome(db: sqlite3.Connection, row: int) -> _ReplyRow:
    (data,) = db.execute("SELECT outcome FROM replies WHERE id = ?", (row,)).fetchone()
    return msgspec.json.decode(data, type=_ReplyRow)


def _chunks(db: sqlite3.Connection, row: int, part: int, view: type[Chunk]) -> Iterator[Chunk]:
    query = "SELECT data FROM token_chunks WHERE reply = ? AND part = ? ORDER BY id"
    for (data,) in db.execute(query, (row, part)):
        yield msgspec.msgpack.decode(data, type=view)


def _read_reply(db: sqlite3.Connection, messages: MessageRows, row: int) -> Reply:
    def tokens_of(part: int) -> Iterator[Token]:
        for chunk in _chunks(db, row, part, TokenChunk):
            yield from chunk.tokens.tokens()

    prefill, data = db.execute(
        "SELECT prefill, record FROM requests WHERE id = ?", (row,)
    ).fetchone()
    stored, reply = _unpack(data), _read_outcome(db, row)
    request = stored.request
    request.prefill = "" if prefill is None else messages.get(prefill).text
    text = unquote(stored.text, messages.content_of)
    request.sent = replace(request.sent, body=text) if request.sent else None
    request.fed = replace(request.fed, prompt=text) if request.fed else None
    if request.logged and stored.logged_text:
        logged_text = unquote(stored.logged_text, messages.content_of)
        request.logged = msgspec.structs.replace(request.logged, text=logged_text)
    conversation = [messages.get(message_id) for message_id in stored.messages]
    parts = ((header, tokens_of(number)) for number, header in enumerate(reply.parts))
    return records.read_reply(request, conversation, reply.outcome, parts)
