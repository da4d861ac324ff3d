"""Diffs in history. Each is a run whose outline is the whole of it. Every function blocks."""

import zlib

import msgspec

from playground.core.diff import Diff
from playground.core.errors import UsageError
from playground.core.text import excerpt
from playground.history.database import Database
from playground.history.entries import add_run

_TITLE_LENGTH, _SEARCHED = 80, 10_000


def save_diff(database: Database, diff: Diff) -> int:
    diff = diff.masked()
    models = [each.model for each in (diff.reference, *diff.models)]
    record = zlib.compress(msgspec.msgpack.encode(diff))
    with database.transaction(write=True) as db:
        title, words = excerpt(diff.text, _TITLE_LENGTH), diff.text[:_SEARCHED]
        return add_run(db, "diff", title, models, record, words)


def load_diff(database: Database, number: int) -> Diff:
    with database.transaction() as db:
        query = "SELECT outline FROM runs WHERE id = ? AND kind = 'diff'"
        found = db.execute(query, (number,)).fetchone()
    if not found:
        raise UsageError(
            f"History has no diff {number}. playground history --kind diff lists them."
        )
    try:
        return msgspec.msgpack.decode(zlib.decompress(found[0]), type=Diff)
    except (msgspec.DecodeError, zlib.error, TypeError) as error:
        raise UsageError(f"Entry {number} of history is damaged ({error}).") from None
