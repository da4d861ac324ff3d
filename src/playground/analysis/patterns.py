"""Searching with a user's pattern. `regex` knows Unicode's classes, and can time out."""

import regex

_LONGEST_SEARCH_S = 2
_ESCAPE_OR_PLAIN_BRACE = regex.compile(r"(\\[pPN]\{[^}]*\}|\\.)|\{(?!\d*,?\d*\})", regex.DOTALL)


def compile_pattern(pattern: str, ignore_case: bool = False) -> regex.Pattern[str]:
    """Compile a pattern in which {id} is text, as elsewhere, and not `regex`'s fuzzy matching."""
    plain = _ESCAPE_OR_PLAIN_BRACE.sub(lambda found: found[1] or r"\{", pattern)
    return regex.compile(plain, regex.IGNORECASE if ignore_case else 0)


def is_found(pattern: str, text: str, ignore_case: bool = False) -> bool:
    """Return whether a pattern occurs in a text, or raise `TimeoutError`."""
    return bool(compile_pattern(pattern, ignore_case).search(text, timeout=_LONGEST_SEARCH_S))
