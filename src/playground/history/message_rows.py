"""Messages as rows of history. Each is stored once, however many requests and runs hold it."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator

import msgspec

from playground.core.messages import ImagePart, Message, Part
from playground.history import search
from playground.history.masking import mask_message
from playground.history.quoting import Source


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
