"""Searches with a user's regular expression, in bounded time and memory."""

from functools import lru_cache

import regex

LARGEST_PATTERN = 50_000
"""The most elements that a pattern may have once its repeats, such as `a{9999}`, are expanded."""
_LONGEST_SEARCH_S = 2
_ESCAPE = r"\\[pPN]\{[^}]{0,100}\}|\\."
_ESCAPE_OR_PLAIN_BRACE = regex.compile(rf"({_ESCAPE})|\{{(?!\d*,?\d*\}})", regex.DOTALL)
_PIECE = regex.compile(
    rf"{_ESCAPE}|\(\?#[^)]*+\)?|\[\^?\]?(?:\\.|\[:\^?\w++:\]|[^\]\\])*+\]?"
    r"|\{(?P<least>\d*+),?\d*+\}|.",
    regex.DOTALL,
)
_VERBOSE = regex.compile(r"\(\?[\w-]*x|\(\?\w*V1")
_ECMA_CHARACTER = regex.compile(r"(?s)\\u\{[0-9a-fA-F]++\}|\\k<\w++>|\\c[A-Za-z]|\\.|.")
_ECMA_PIECE = regex.compile(rf"(?s:\[(?:\\.|[^\]\\])*+\]?)|{_ECMA_CHARACTER.pattern}")
_ECMA_CLASSES = {r"\d": "0-9", r"\w": "A-Za-z0-9_"}
_ECMA = {
    "[^]": r"[\s\S]",
    "[]": r"[^\s\S]",
    **{name: f"[{members}]" for name, members in _ECMA_CLASSES.items()},
    **{name.upper(): f"[^{members}]" for name, members in _ECMA_CLASSES.items()},
}


@lru_cache(maxsize=32)
def compile_pattern(pattern: str, ignore_case: bool = False) -> regex.Pattern[str]:
    """Compile a pattern. `{id}` is literal text, as in `re`, and not `regex`'s fuzzy matching."""
    if len(pattern) > LARGEST_PATTERN or _size(pattern) > LARGEST_PATTERN:
        raise regex.error(f"with its repeats written out, it has over {LARGEST_PATTERN:,} pieces")
    plain = _ESCAPE_OR_PLAIN_BRACE.sub(lambda found: found[1] or r"\{", pattern)
    return regex.compile(plain, regex.IGNORECASE if ignore_case else 0, cache_pattern=False)


def is_found(pattern: str, text: str, ignore_case: bool = False) -> bool:
    """Return whether a pattern occurs in a text, or raise `TimeoutError`."""
    compiled = compile_pattern(pattern, ignore_case)
    try:
        return bool(compiled.search(text, timeout=_LONGEST_SEARCH_S, concurrent=True))
    except MemoryError:  # which `regex` raises when its own stack is full
        raise TimeoutError from None


def replaced(pattern: str, text: str, replacement: str) -> str:
    """Return a text with each match of a pattern replaced, or raise `TimeoutError`."""
    try:
        return compile_pattern(pattern).sub(lambda _: replacement, text, timeout=_LONGEST_SEARCH_S)
    except MemoryError:
        raise TimeoutError from None


@lru_cache(maxsize=256)
def from_ecmascript(pattern: str, end: str = r"\Z") -> str:
    r"""Translate an ECMAScript pattern: `\d` matches only ASCII digits, and `$` becomes `end`."""
    if len(pattern) > LARGEST_PATTERN:
        return pattern

    def spelt(piece: str, table: dict[str, str]) -> str:
        if piece in table:
            return table[piece]
        if piece.startswith(r"\u{"):
            return rf"\U{piece[3:-1]:0>8}"
        if piece.startswith(r"\k<"):
            return f"(?P={piece[3:-1]})"
        if piece.startswith(r"\c") and len(piece) == 3:
            return rf"\x{ord(piece[2]) % 32:02x}"
        if piece.startswith("[") and piece.endswith("]"):
            inside = _ECMA_CHARACTER.findall(piece[1:-1])
            return f"[{''.join(spelt(each, _ECMA_CLASSES) for each in inside)}]"
        return piece

    outside = _ECMA | {"$": end}
    return "".join(spelt(piece, outside) for piece in _ECMA_PIECE.findall(pattern))


def _size(pattern: str) -> int:
    """Return an upper bound on the number of elements that a pattern compiles to."""
    if _VERBOSE.search(pattern):
        # Comments, spaces and nested sets hide what a count repeats, so assume the worst.
        size = len(pattern)
        for least in regex.findall(r"\{([\d\s]++)[,}#]", pattern):
            size = min(size * _count(least), LARGEST_PATTERN + 1)
        return size
    groups, last = [0], 0
    for piece in _PIECE.finditer(pattern):
        if piece[0] == "(":
            groups.append(0)
        elif piece["least"] is not None or piece[0] == "+":
            grown = last * (_count(piece["least"] or "1") + (piece[0] == "+" or "," in piece[0]))
            groups[-1], last = groups[-1] + grown - last, grown
        elif not piece[0].startswith("(?#"):
            last = groups.pop() + 1 if piece[0] == ")" and len(groups) > 1 else 1
            groups[-1] += last
        if groups[-1] > LARGEST_PATTERN:
            break
    return sum(groups)


def _count(digits: str) -> int:
    return max(int("".join(digits.split()).lstrip("0")[:9] or 1), 1)
