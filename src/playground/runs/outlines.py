"""History's entry and the JSON export of a kind whose whole record is one struct with a `name`."""

import sqlite3
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, structs

from playground.core.secrets import mask_keys
from playground.core.text import excerpt
from playground.history.database import Database
from playground.history.entries import decoding, no_entry
from playground.history.run_rows import add_run

Record = TypeVar("Record", bound=Struct)
_TITLE_LENGTH, _SEARCHED = 80, 10_000


def save_record(
    database: Database,
    kind: str,
    record: Any,
    title: str,
    models: Sequence[str],
    words: str,
    add_more: Callable[[sqlite3.Connection, int], None] = lambda *_: None,
) -> int:
    """Add an entry, and return its ID. A search of history finds it by its `words`.

    `add_more` writes the entry's other rows, in the same transaction.
    """
    text = mask_keys(msgspec.json.encode(structs.replace(record, name="")).decode())
    title, words = mask_keys(title), mask_keys(words)
    with database.transaction(write=True) as db:
        number = add_outline(db, kind, text.encode(), record.name, title, models, words)
        add_more(db, number)
        return number


def add_outline(
    db: sqlite3.Connection,
    kind: str,
    data: bytes,
    name: str,
    title: str,
    models: Sequence[str],
    words: str,
) -> int:
    """Add the entry of a record that is already encoded and masked, and return its ID."""
    title, words = excerpt(title, _TITLE_LENGTH), words[:_SEARCHED]
    return add_run(db, kind, title, [*models], zlib.compress(data), words, name)


def load_record(
    database: Database,
    kind: str,
    number: int,
    form: type[Record],
    decode: Callable[..., Record] = msgspec.json.decode,
) -> Record:
    with database.transaction() as db:
        query = "SELECT outline, name FROM runs WHERE id = ? AND kind = ?"
        found = db.execute(query, (number, kind)).fetchone()
    if not found:
        raise no_entry(number, kind)
    with decoding(number):
        return structs.replace(decode(zlib.decompress(found[0]), type=form), name=found[1])


def write_record(fields: Mapping[str, Any], record: Struct) -> str:
    """Return a JSON export: the fields for scripts, and the record that `read_record` opens."""
    return msgspec.json.encode({**fields, "record": record}).decode() + "\n"


def read_record(text: str, form: type[Record]) -> Record:
    document: Any = msgspec.json.decode(text, type=msgspec.defstruct("Export", [("record", form)]))
    record: Record = document.record
    return record
