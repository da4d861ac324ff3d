"""Word wrap for text that grows: only the last row is ever laid out again.

Rows keep the original characters, so they join to the original text. One space and a newline may
hang beyond the width.
"""

from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import get_character_cell_size, split_graphemes

from playground.core.text import printable

TAB_STOP = 4
_NEVER_STARTS_A_ROW = frozenset("、。，．！？：；）」』】》")  # noqa: RUF001
# Combining marks take no room, so a row needs some other limit.
_MOST_CHARACTERS_PER_CELL = 16


class Wrapped:
    """Text wrapped into rows, with the offset at which each row starts."""

    def __init__(self, width: int, text: str = "") -> None:
        self.width = max(2, width)
        self.rows = [""]
        self.starts = array("q", [0])
        self.append(text)

    def __len__(self) -> int:
        return self.starts[-1] + len(self.rows[-1])

    def append(self, text: str) -> int:
        """Add text, and return the first row that may have changed."""
        changed = len(self.rows) - 1
        tail, base, at = self.rows.pop() + text, self.starts[-1], 0
        while length := _row_length(tail, at, self.width):
            self.rows.append(tail[at : at + length])
            at += length
            self.starts.append(base + at)
        self.rows.append(tail[at:])
        return changed

    def row_at(self, offset: int) -> int:
        return bisect_right(self.starts, offset) - 1

    def slice(self, start: int, end: int) -> str:
        first = self.row_at(start)
        text = "".join(self.rows[first : self.row_at(end) + 1])
        return text[start - self.starts[first] : end - self.starts[first]]


class Glyphs(NamedTuple):
    """Each character's text and width. A grapheme cluster is all in its first character."""

    shown: Sequence[str]
    widths: Sequence[int]


def glyphs(row: str, width: int) -> Glyphs:
    """Return a row's glyphs. A newline is one blank cell, so that it can be pointed at."""
    line = row.removesuffix("\n")
    newline = len(row) - len(line)
    if line.isascii() and "\t" not in line:
        return Glyphs(printable(line) + " " * newline, [1] * len(row))
    shown, widths = [""] * len(line), [0] * len(line)
    for start, text, cells in _clusters(line, width):
        shown[start], widths[start] = text, cells
    return Glyphs(shown + [" "] * newline, widths + [1] * newline)


def _row_length(text: str, at: int, width: int) -> int | None:
    """Return the length of the row that starts at `at`, or None if more text could join it."""
    size = width + 2
    while True:
        window = text[at : at + size]
        line, newline, _ = window.partition("\n")
        simple = line.isascii() and "\t" not in line
        if length := _break_simple(line, width) if simple else _break_clusters(line, width):
            return length
        if newline:
            return len(line) + 1
        if len(window) < size:
            return None
        if size >= width * _MOST_CHARACTERS_PER_CELL:
            return size
        size *= 2


def _break_simple(line: str, width: int) -> int | None:
    if len(line) <= width:
        return None
    if line[width] == " ":
        return width + 1 if len(line) > width + 1 else None
    return line.rfind(" ", 0, width) + 1 or width


def _break_clusters(line: str, width: int) -> int | None:
    used = last_chance = 0
    may_follow = False
    for start, _, cells in _clusters(line, width):
        if used > width:
            return start
        first = line[start]
        blank = first in " \t"
        wide = get_character_cell_size(first) == 2  # such scripts put no spaces between words
        if (may_follow or wide) and not blank and first not in _NEVER_STARTS_A_ROW:
            last_chance = start
        if used + cells > width and not blank:
            return last_chance or start
        used += cells
        may_follow = blank or wide
    return None


def _clusters(line: str, width: int) -> Iterator[tuple[int, str, int]]:
    """Yield the start, displayed text and width of each grapheme cluster."""
    safe = printable(line).replace("\t", " ")
    if safe.startswith("\u200d"):  # with nothing to join, it would hide the next character
        safe = "\u200b" + safe[1:]
    spans, _ = split_graphemes(safe)
    column = index = 0
    while index < len(spans):
        start, end, cells = spans[index]
        index += 1
        if index < len(spans) and _is_flag_half(safe[start:end]) and _is_flag_half(safe[end]):
            end, cells, index = spans[index][1], cells + spans[index][2], index + 1
        text = safe[start:end]
        if line[start] == "\t":
            cells = max(1, min(TAB_STOP - column % TAB_STOP, width - column))
            text = " " * (cells - 1) + text
        yield start, text, cells
        column += cells


def _is_flag_half(text: str) -> bool:
    return len(text) == 1 and "\U0001f1e6" <= text <= "\U0001f1ff"
