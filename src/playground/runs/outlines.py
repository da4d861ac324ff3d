"""History's entry for a kind of run whose whole record is one struct with a `name`."""

import sqlite3
import zlib
from collections.abc import Callable, Sequence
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
    title, words = excerpt(mask_keys(title), _TITLE_LENGTH), mask_keys(words)[:_SEARCHED]
    with database.transaction(write=True) as db:
        outline = zlib.compress(text.encode())
        add_more(db, number := add_run(db, kind, title, [*models], outline, words, record.name))
        return number


def load_record(database: Database, kind: str, number: int, form: type[Record]) -> Record:
    with database.transaction() as db:
        query = "SELECT outline, name FROM runs WHERE id = ? AND kind = ?"
        found = db.execute(query, (number, kind)).fetchone()
    if not found:
        raise no_entry(number, kind)
    with decoding(number):
        record = msgspec.json.decode(zlib.decompress(found[0]), type=form)
        return structs.replace(record, name=found[1])
