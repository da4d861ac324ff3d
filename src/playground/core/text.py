"""Makes any text safe and legible on a terminal."""

import re
from collections.abc import Sequence
from itertools import compress, count
from operator import ne

# Each maps one character to one, so that offsets into the original text still hold.
_CONTROLS = {code: 0x2400 + code for code in range(0x20)} | {0x7F: ord("␡")}
_UNPRINTABLE = dict.fromkeys(
    [
        *range(0x80, 0xA0),  # C1 controls, which hold a one-byte CSI
        *range(0x2028, 0x202F),  # line separators and bidirectional overrides
        *range(0x2066, 0x206A),  # bidirectional isolates
        *range(0xD800, 0xE000),  # lone surrogates, which cannot be encoded
    ],
    0xFFFD,
)
_ONE_LINE = _CONTROLS | _UNPRINTABLE | {ord("\n"): ord("↵"), ord("\t"): ord("⇥")}
_MANY_LINES = {code: symbol for code, symbol in _ONE_LINE.items() if chr(code) not in "\n\t"}
# Python calls these printable, but they draw nothing: variation selectors, fillers and the like.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)


def printable(text: str) -> str:
    """Return `text` with a symbol for each control character other than newline and tab."""
    return text.translate(_MANY_LINES)


def one_line(text: str) -> str:
    """Return `text` with a symbol for every control character, newline and tab included."""
    return text.translate(_ONE_LINE)


def spell_out(token: str) -> str:
    """Return a token's text with nothing invisible left in it."""
    return one_line(escape_invisible(token)).replace(" ", "·") or "∅"


def escape_invisible(text: str) -> str:
    """Return `text` with an escape for each invisible character that has no symbol of its own."""
    if text.isascii():
        return text
    return "".join(
        c if c.isascii() or (c.isprintable() and not _BLANK.match(c)) else ascii(c)[1:-1]
        for c in text
    )


def excerpt(text: str, length: int) -> str:
    """Return the first words of `text`, on one line."""
    words = " ".join(text[: 8 * length].split())
    return words if len(words) <= length else words[: length - 1].rstrip() + "…"


def shared_length(one: Sequence[object], other: Sequence[object]) -> int:
    """Return the length of the start that two texts, or two lists of token ids, share."""
    return next(compress(count(), map(ne, one, other)), min(len(one), len(other)))


def well_formed(text: str) -> str:
    """Return `text` with U+FFFD for any lone surrogate, so that it can be encoded."""
    if text.isascii():
        return str.__str__(text)  # a plain str, whatever subclass it was
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class SurrogateJoiner:
    """Joins the halves of a character that a server written in UTF-16 sends in two chunks."""

    def __init__(self) -> None:
        self.held: dict[object, str] = {}
        """The first half that ended the latest chunk of each text."""

    def join(self, key: object, chunk: str) -> str:
        chunk = self.held.pop(key, "") + chunk if self.held else chunk
        if "\ud800" <= chunk[-1:] <= "\udbff":
            chunk, self.held[key] = chunk[:-1], chunk[-1]
        return well_formed(chunk)


def format_bytes(count: int) -> str:
    if count >= 999_500_000:
        return f"{count / 1e9:.1f} GB"
    return f"{count / 1e6:.0f} MB" if count >= 1e6 else f"{count / 1e3:.0f} kB"
