"""The full-text index of history: a row for each run's name, each reply and each message."""

import json
import re
import sqlite3
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress

_ROW_BITS = 20
_MOST_WORDS = 32
_SET_ROWS, _SET_ROW_LENGTH = 1000, 500
# These scripts put no spaces between words, so each character is indexed as a word.
_UNSPACED = "[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"  # compiled when first used
_GAP = "\u200b"
_BEFORE, _SHOWN = 24, 160


class _Folding(dict[int, str]):
    """Drops case and accents as the index does, one character for one, so that offsets hold."""

    def __missing__(self, code: int) -> str:
        base, *marks = list(unicodedata.normalize("NFD", chr(code)))
        self[code] = (base if all(map(unicodedata.combining, marks)) else chr(code)).lower()[0]
        return self[code]


_FOLDED = _Folding()


def rows_of(run: int) -> range:
    """Return the ids of a run's rows. Each holds the run's own id, so a search needs no join."""
    return range(run << _ROW_BITS, (run + 1) << _ROW_BITS)


def span_of(run: int) -> tuple[int, int]:
    """Return the first and the last id of a run's rows, for BETWEEN."""
    return rows_of(run)[0], rows_of(run)[-1]


def run_of(row: int) -> int:
    return row >> _ROW_BITS


def index(db: sqlite3.Connection, row: int, text: str) -> None:
    """Put a run's name or a reply's text into the index, in place of what the row had."""
    db.execute("DELETE FROM words WHERE rowid = ?", (row,))
    if text:
        db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (row, _spaced(text)))


def index_set_rows(db: sqlite3.Connection, run: int) -> None:
    """Index the start of the text in each of a set's first rows, so that a huge set adds little."""
    from playground.core.secrets import mask_keys

    texts, query = [], "SELECT record FROM set_rows WHERE run = ? AND row < ? ORDER BY row"
    for (record,) in db.execute(query, (run, _SET_ROWS)):
        # Opening a damaged set will say so.
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            row = json.loads(record)
            cells = [cell for cell in row["cells"].values() if isinstance(cell, str)]
            if "messages" in row["cells"]:
                cells.insert(0, row.get("gist", ""))
            # With room for a key that the cut would split.
            texts.append(" ".join(cells)[: 2 * _SET_ROW_LENGTH])
    lines = mask_keys("\n".join(text.replace("\n", " ") for text in texts)).split("\n")
    index(db, rows_of(run)[2], "\n".join(line[:_SET_ROW_LENGTH] for line in lines))


def index_message(db: sqlite3.Connection, message: int) -> None:
    values = (message, _spaced(message_text(db, message)))
    db.execute("INSERT INTO message_words (rowid, text) VALUES (?, ?)", values)


def unindex_message(db: sqlite3.Connection, message: int) -> None:
    """Take a message out of the index, which keeps no text and so has to be given it again."""
    query = "INSERT INTO message_words (message_words, rowid, text) VALUES ('delete', ?, ?)"
    db.execute(query, (message, _spaced(message_text(db, message))))


def drop_deleted_words(db: sqlite3.Connection) -> None:
    """Merge each index into one segment. Until then, deleting a word only notes that it is gone."""
    for table in ("words", "message_words"):
        db.execute(f"INSERT INTO {table} ({table}) VALUES ('optimize')")


def message_text(db: sqlite3.Connection, message: int) -> str:
    query = "SELECT content FROM message_parts WHERE message = ? AND kind != 'image' ORDER BY id"
    return "\n".join(content for (content,) in db.execute(query, (message,)))


def condition(words: Sequence[str]) -> tuple[str, list[str]]:
    """Return SQL on a run's `id`, and its arguments. Words are quoted, so none is an operator."""
    if not words:
        return "1", []
    # Punctuation alone is not indexed, so it would match nothing.
    sought = [word for word in words if re.search(r"[^\W_]", word)] or words
    phrases = ['"' + _spaced(word).replace('"', '""') + '"*' for word in sought[:_MOST_WORDS]]
    has_word = (
        f"id IN (SELECT rowid >> {_ROW_BITS} FROM words WHERE words MATCH ? UNION ALL"
        " SELECT run FROM message_words JOIN run_messages ON message = message_words.rowid"
        " WHERE message_words MATCH ?)"
    )
    arguments = [phrase for phrase in phrases for _ in range(2)]
    return " AND ".join([has_word] * len(phrases)), arguments


def excerpt(db: sqlite3.Connection, run: int, words: Sequence[str]) -> str:
    """Return the text around the longest word. FTS5's `snippet` would search again for each run."""
    if not words:
        return ""
    sought = _spaced(max(words, key=len)).translate(_FOLDED)
    for text in _texts(db, run):
        if (at := text.translate(_FOLDED).find(sought)) >= 0:
            start = max(0, at - _BEFORE)
            shown = " ".join(text[start : start + _SHOWN].replace(_GAP, "").split())
            return f"…{shown}" if start else shown
    return ""


def _texts(db: sqlite3.Connection, run: int) -> Iterator[str]:
    """Yield each reply of a run, after its prompt if that is new, and then its other messages."""
    seen = set()
    query = (
        "SELECT prompt, text FROM requests JOIN words ON words.rowid = id WHERE id BETWEEN ? AND ?"
    )
    for prompt, reply in db.execute(query, span_of(run)):
        yield reply if prompt in seen else f"{_spaced(message_text(db, prompt))}\n{reply}"
        seen.add(prompt)
    for (message,) in db.execute("SELECT message FROM run_messages WHERE run = ?", (run,)):
        if message not in seen:
            yield _spaced(message_text(db, message))
    if not seen:  # a set or a diff, which has no replies of its own
        query = "SELECT text FROM words WHERE rowid BETWEEN ? AND ?"
        yield from (text for (text,) in db.execute(query, rows_of(run)[1:3]))


def _spaced(text: str) -> str:
    return re.sub(_UNSPACED, rf"{_GAP}\g<0>{_GAP}", text.replace("\0", " "))
