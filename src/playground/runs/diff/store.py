"""Diffs in history. Each is stored whole, as MessagePack. Every function blocks."""

import msgspec
from msgspec.structs import replace

from playground.core.diff import Diff
from playground.history.database import Database
from playground.runs.outlines import add_outline, load_record

KIND = "diff"


def save_diff(database: Database, diff: Diff) -> int:
    name, diff = diff.name, replace(diff.masked(), name="")  # or renaming could not erase it
    models = [each.model for each in (diff.reference, *diff.models)]
    data = msgspec.msgpack.encode(diff)
    with database.transaction(write=True) as db:
        return add_outline(db, KIND, data, name, diff.text, models, diff.text)


def load_diff(database: Database, number: int) -> Diff:
    return load_record(database, KIND, number, Diff, msgspec.msgpack.decode)
