"""Diffs in history. Each is stored whole, as its run's outline. Every function blocks."""

import zlib

import msgspec
from msgspec.structs import replace

from playground.core.diff import Diff
from playground.core.text import excerpt
from playground.history.database import Database
from playground.history.entries import decoding, no_entry
from playground.history.run_rows import add_run

_TITLE_LENGTH, _SEARCHED = 80, 10_000


def save_diff(database: Database, diff: Diff) -> int:
    name, diff = diff.name, replace(diff.masked(), name="")  # or renaming could not erase it
    models = [each.model for each in (diff.reference, *diff.models)]
    record = zlib.compress(msgspec.msgpack.encode(diff))
    with database.transaction(write=True) as db:
        title, words = excerpt(diff.text, _TITLE_LENGTH), diff.text[:_SEARCHED]
        return add_run(db, "diff", title, models, record, words, name)


def load_diff(database: Database, number: int) -> Diff:
    with database.transaction() as db:
        query = "SELECT outline, name FROM runs WHERE id = ? AND kind = 'diff'"
        found = db.execute(query, (number,)).fetchone()
    if not found:
        raise no_entry(number, "diff")
    with decoding(number):
        return replace(msgspec.msgpack.decode(zlib.decompress(found[0]), type=Diff), name=found[1])
