"""The tables of history.db, as the steps that lead from each version to the next.

A new database takes every step too, so there is only one way to the current schema. Add steps, and
never change a released one.
"""

import json
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress

from playground.history import search

_FTS = "fts5 (text, tokenize = 'unicode61 remove_diacritics 2', prefix = '1 2'"

_VERSION_1 = (
    """CREATE TABLE comparisons (
        id INTEGER PRIMARY KEY AUTOINCREMENT, created REAL NOT NULL, updated REAL NOT NULL,
        revision INTEGER NOT NULL, name TEXT NOT NULL, title TEXT NOT NULL,
        models TEXT NOT NULL, outline BLOB NOT NULL)""",
    "CREATE INDEX newest ON comparisons (updated)",
    """CREATE TABLE replies (
        id INTEGER PRIMARY KEY, indexed INTEGER NOT NULL, outcome BLOB NOT NULL)""",
    "CREATE INDEX unindexed ON replies (id) WHERE NOT indexed",
    """CREATE TABLE requests (
        id INTEGER PRIMARY KEY, created REAL NOT NULL, prompt TEXT NOT NULL,
        asked BLOB NOT NULL)""",
    "CREATE INDEX latest ON requests (created)",
    "CREATE TABLE stretches (id INTEGER PRIMARY KEY, reply INTEGER NOT NULL, data BLOB NOT NULL)",
    "CREATE INDEX by_reply ON stretches (reply)",
    f"CREATE VIRTUAL TABLE words USING {_FTS})",
    """CREATE TABLE desks (
        id INTEGER PRIMARY KEY, updated REAL NOT NULL, tidy INTEGER NOT NULL,
        comparison INTEGER, lineup BLOB NOT NULL, draft TEXT NOT NULL)""",
)

# Version 1 takes a missing table for damage, and puts the file aside. One of its instances may be
# waiting to write while this step runs, so the names `comparisons` and `desks` stay.
_VERSION_2 = (
    "ALTER TABLE comparisons RENAME TO runs",
    "ALTER TABLE runs ADD COLUMN kind TEXT NOT NULL DEFAULT 'comparison'",
    "CREATE VIEW comparisons AS SELECT * FROM runs WHERE kind = 'comparison'",
    """CREATE TABLE messages (
        id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, role TEXT NOT NULL)""",
    """CREATE TABLE message_parts (
        id INTEGER PRIMARY KEY, message INTEGER NOT NULL, kind TEXT NOT NULL,
        content TEXT NOT NULL, details BLOB)""",
    "CREATE INDEX parts_by_message ON message_parts (message)",
    """CREATE TABLE run_messages (
        message INTEGER NOT NULL, run INTEGER NOT NULL, PRIMARY KEY (message, run))
        WITHOUT ROWID""",
    "CREATE INDEX messages_by_run ON run_messages (run)",
    f"CREATE VIRTUAL TABLE message_words USING {_FTS}, content = '')",
    "DROP INDEX latest",
    "ALTER TABLE requests RENAME TO requests_1",
    """CREATE TABLE requests (
        id INTEGER PRIMARY KEY, created REAL NOT NULL, prompt INTEGER, prefill INTEGER,
        in_prompt_history INTEGER NOT NULL, record BLOB NOT NULL)""",
    "CREATE INDEX latest ON requests (created) WHERE in_prompt_history",
    "ALTER TABLE stretches RENAME TO token_chunks",
    "ALTER TABLE token_chunks ADD COLUMN part INTEGER NOT NULL DEFAULT 0",
    "DROP INDEX by_reply",
    "CREATE INDEX chunks_by_part ON token_chunks (reply, part)",
    "DROP TABLE words",
    f"CREATE VIRTUAL TABLE words USING {_FTS})",
)

_VERSION_3 = (
    """CREATE TABLE set_rows (
        run INTEGER NOT NULL, row INTEGER NOT NULL, key INTEGER NOT NULL, record BLOB NOT NULL,
        UNIQUE (run, row))""",
    # The replies come last, so that reading a result does not load them.
    """CREATE TABLE set_results (
        run INTEGER NOT NULL, row INTEGER NOT NULL, variant INTEGER NOT NULL,
        repeat INTEGER NOT NULL, result BLOB NOT NULL, replies BLOB NOT NULL,
        UNIQUE (run, row, variant, repeat))""",
    """CREATE TABLE set_votes (
        run INTEGER NOT NULL, row INTEGER NOT NULL, winner INTEGER, UNIQUE (run, row))""",
)

_VERSION_4 = """CREATE TABLE calls (
    run INTEGER PRIMARY KEY, route TEXT NOT NULL, model TEXT NOT NULL, status TEXT NOT NULL,
    http_status INTEGER, answer TEXT NOT NULL, seconds REAL NOT NULL, prompt_tokens INTEGER,
    completion_tokens INTEGER, dollars REAL)"""


_VERSION_5 = (
    "ALTER TABLE runs ADD COLUMN listed_as TEXT",
    "ALTER TABLE runs ADD COLUMN headline TEXT",
    "ALTER TABLE runs ADD COLUMN headline_state TEXT",
    "CREATE INDEX newest_listed_as ON runs (listed_as, updated) WHERE listed_as IS NOT NULL",
    "CREATE INDEX unfolded ON runs (updated) WHERE kind != 'call'",
)

_VERSION_6 = (
    # A step has a record of its own, or else is the entry of a served call.
    """CREATE TABLE steps (
        run INTEGER NOT NULL, step INTEGER NOT NULL, call INTEGER, record BLOB,
        UNIQUE (run, step))""",
    "CREATE INDEX steps_by_call ON steps (call) WHERE call IS NOT NULL",
)


def _convert_version_1(db: sqlite3.Connection) -> None:
    if db.execute("SELECT 1 FROM runs").fetchone():
        from playground.history.from_version_1 import convert_rows

        convert_rows(db)


def _mark_runs_of_why(db: sqlite3.Connection) -> None:
    query = "SELECT id, outline FROM comparisons WHERE instr(CAST(outline AS TEXT), 'attributions')"
    for run, quoted in db.execute(query).fetchall():
        with suppress(ValueError, LookupError, TypeError):  # a damaged run stays a comparison
            # The quotes of saved messages are all in the line-up, which comes before the threads.
            text = "".join(piece for piece in json.loads(quoted) if isinstance(piece, str))
            threads = json.loads("{" + text[text.rindex('"threads":[{"turns":') :])["threads"]
            turns = [thread["turns"] for thread in threads if thread["turns"]]
            if all(len(own) == 1 for own in turns) and any("attributions" in t for (t,) in turns):
                db.execute("UPDATE runs SET listed_as = 'why' WHERE id = ?", (run,))


def _index_sets(db: sqlite3.Connection) -> None:
    for (run,) in db.execute("SELECT id FROM runs WHERE kind = 'set'").fetchall():
        search.index_set_rows(db, run)


MIGRATIONS: tuple[Sequence[str | Callable[[sqlite3.Connection], None]], ...] = (
    _VERSION_1,
    (*_VERSION_2, _convert_version_1, "DROP TABLE requests_1"),
    _VERSION_3,
    (_VERSION_4, "CREATE INDEX newest_of_kind ON runs (kind, updated)"),
    (*_VERSION_5, _mark_runs_of_why, _index_sets),
    _VERSION_6,
)
"""For each version, the SQL statements and the functions that lead to it, in order."""
VERSION = len(MIGRATIONS)
