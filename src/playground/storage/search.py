"""The full-text index of history: a row for each comparison's name, and one for each reply."""

import re
import sqlite3
import unicodedata
from collections.abc import Sequence

_ROW_BITS = 20
_MOST_WORDS = 32
# These scripts put no spaces between words, so each character is indexed as a word.
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_GAP = "\u200b"
_BEFORE, _SHOWN = 24, 160


class _Folding(dict[int, str]):
    """Drops case and accents as the index does, a character for a character, so offsets hold."""

    def __missing__(self, code: int) -> str:
        base, *marks = list(unicodedata.normalize("NFD", chr(code)))
        self[code] = (base if all(map(unicodedata.combining, marks)) else chr(code)).lower()[0]
        return self[code]


_FOLDED = _Folding()


def rows_of(comparison: int) -> range:
    """A row's id holds its comparison's, so that a search needs no join."""
    return range(comparison << _ROW_BITS, (comparison + 1) << _ROW_BITS)


def span_of(comparison: int) -> tuple[int, int]:
    """For BETWEEN."""
    return rows_of(comparison)[0], rows_of(comparison)[-1]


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
    """Around the longest word. FTS5's own `snippet` would run the search again for each entry."""
    if not words:
        return ""
    sought = _spaced(max(words, key=len)).translate(_FOLDED)
    rows = rows_of(comparison)
    query = "SELECT text FROM words WHERE rowid BETWEEN ? AND ?"
    for (text,) in db.execute(query, (rows[1], rows[-1])):
        if (at := text.translate(_FOLDED).find(sought)) >= 0:
            start = max(0, at - _BEFORE)
            shown = " ".join(text[start : start + _SHOWN].replace(_GAP, "").split())
            return f"…{shown}" if start else shown
    return ""


def _spaced(text: str) -> str:
    return _UNSPACED.sub(rf"{_GAP}\g<0>{_GAP}", text.replace("\0", " "))
