"""Translating a JavaScript pattern that has no flags, as promptfoo's `regex` assertion is."""

import re

from playground.analysis.patterns import from_ecmascript

_ESCAPE = r"\\(?:x[\da-fA-F]{2}|u[\da-fA-F]{4}|c[A-Za-z]|k<\w++>|.)"
_IN_A_CLASS = re.compile(rf"{_ESCAPE}|\[:\w++:|.", re.DOTALL)
_PIECE = re.compile(
    rf"\[(?:\\.|[^\]\\])*+\]|{_ESCAPE}|\(\?(?:[:=!]|<[=!\w])?|\{{,\d*+\}}|[*+?}}]\+|.", re.DOTALL
)
# Other languages give these a meaning that JavaScript lacks, so the writer's is not clear.
_FOREIGN = re.compile(
    r"\\[^\WbBdDsSwWfnrtv\d_]|\\u[dD][89a-fA-F]..|\[:\w+:|\(\?|\{,\d*\}|[*+?]\+", re.ASCII
)
_SPACES = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_OUTSIDE = {
    ".": r"[^\n\r\u2028\u2029]",
    r"\s": f"[{_SPACES}]",
    r"\S": f"[^{_SPACES}]",
    r"\b": r"(?:(?<=\w)(?!\w)|(?<!\w)(?=\w))",
    r"\B": r"(?:(?<=\w)(?=\w)|(?<!\w)(?!\w))",
}
_MEMBERS = {
    r"\d": "0-9",
    r"\w": "A-Za-z0-9_",
    r"\D": r"\x00-\x2f\x3a-\U0010ffff",
    r"\W": r"\x00-\x2f\x3a-\x40\x5b-\x5e\x60\x7b-\U0010ffff",
    r"\s": _SPACES,
}
# No reply has a surrogate. That property is there so that a hyphen beside it makes no range.
_INSIDE = {"[": r"\["} | {name: rf"\p{{Cs}}{each}\p{{Cs}}" for name, each in _MEMBERS.items()}


def from_javascript(pattern: str) -> str:
    """Return the pattern for the `regex` package, or raise a `ValueError`.

    JavaScript has no `(?i)`, but its meaning at the start of a pattern is clear.
    """
    flags = "(?i)" * pattern.startswith("(?i)")
    pieces = []
    for piece in _PIECE.findall(pattern.removeprefix(flags)):
        if piece == "[":
            raise ValueError("a [ in it is never closed")
        if piece.startswith("["):
            inside = (_spelt(each, _INSIDE) for each in _IN_A_CLASS.findall(piece[1:-1]))
            pieces.append(f"[{''.join(inside)}]")
        else:
            pieces.append(_spelt(piece, _OUTSIDE))
    return flags + from_ecmascript("".join(pieces))


def _spelt(piece: str, table: dict[str, str]) -> str:
    if _FOREIGN.fullmatch(piece):
        raise ValueError(
            f'"{piece}" differs between JavaScript and Python. Write it in another way'
        )
    return table.get(piece, piece)
