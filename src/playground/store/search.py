"""The full-text index of history: a row for each comparison's name, and one for each reply."""

import re
import sqlite3
from collections.abc import Sequence

_ROW_BITS = 20
_MOST_WORDS = 32
# These scripts put no spaces between words, so each character is indexed as a word.
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_GAP = "\u200b"


def rows_of(comparison: int) -> range:
    """A row's id holds its comparison's, so that a search needs no join."""
    return range(comparison << _ROW_BITS, (comparison + 1) << _ROW_BITS)


def index(db: sqlite3.Connection, row: int, text: str) -> None:
    db.execute("DELETE FROM words WHERE rowid = ?", (row,))
    if text:
        db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (row, _spaced(text)))


def condition(words: Sequence[str]) -> tuple[str, list[str]]:
    """SQL on a comparison's `id`. The words are quoted, so none is an operator."""
    if not words:
        return "1", []
    # Punctuation alone is not indexed, so it would match nothing.
    sought = [word for word in words if re.search(r"[^\W_]", word)] or words
    phrases = ['"' + _spaced(word).replace('"', '""') + '"*' for word in sought[:_MOST_WORDS]]
    select = f"SELECT rowid >> {_ROW_BITS} FROM words WHERE words MATCH ?"
    return f"id IN ({' INTERSECT '.join([select] * len(phrases))})", phrases


def excerpt(db: sqlite3.Connection, comparison: int, words: Sequence[str]) -> str:
    if not words:
        return ""
    rows = rows_of(comparison)
    found = db.execute(
        "SELECT at, substr(text, max(1, at - 24), 160) FROM"
        " (SELECT text, instr(lower(text), ?) AS at FROM words WHERE rowid BETWEEN ? AND ?)"
        " WHERE at LIMIT 1",
        (_spaced(max(words, key=len)).lower(), rows[1], rows[-1]),
    ).fetchone()
    if found is None:
        return ""
    return ("…" if found[0] > 25 else "") + " ".join(found[1].replace(_GAP, "").split())


def _spaced(text: str) -> str:
    return _UNSPACED.sub(rf"{_GAP}\g<0>{_GAP}", text.replace("\0", " "))
