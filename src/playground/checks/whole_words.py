"""Finding a phrase as whole words. Chinese, Japanese, Thai and the like mark no ends of words."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import regex

_UNSPACED = (
    r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
)
LETTER = rf"[[\p{{L}}\p{{M}}]--[{_UNSPACED}]]"
"""A letter of a script that puts spaces between words. A pattern with it needs `regex.V1`."""
_WORD = rf"[{LETTER}\d]"
# Korean writes a particle straight after its word, and that word may be in any script.
_GOES_ON = rf"[{_WORD}--\p{{Hangul}}]"

_IS_LETTER = regex.compile(rf"[{LETTER}--\p{{Hangul}}]", regex.V1)
_IS_WORD = regex.compile(_WORD, regex.V1)
_NOT_BEFORE_A_WORD = rf"(?<!{_WORD}_*)"
_NOT_BEFORE_A_NUMBER = r"(?<!\d[.,:/^]|(?<![\w.)])\.|(?<![\w)%])-\p{Sc}?)"
# The rest of snake_case, of can't, and of C++ or C#.
_NOT_AFTER_A_WORD = rf"(?!_*+{_GOES_ON}|'t\b|\+\+|[+#](?!\w))"
_NOT_AFTER_A_NUMBER = r"(?!(?:[,:/^]|\.(?!0+(?!\.?\d)))\d|_*+\d|\p{No}|e[-+]?\d)"
_NEGATED_BEFORE = regex.compile(r"(?<=\b(?:non|not|no|un|anti|ex)-)", regex.IGNORECASE)
_NEGATED_AFTER = regex.compile(r"-(?:free|less)\b", regex.IGNORECASE)
_JOINED_BEFORE = regex.compile(rf"(?<={_WORD}-)", regex.V1)
_JOINED_AFTER = regex.compile(
    rf"-?{_GOES_ON}|(?<=\d) (?:\d{{3}}|(?i:hundred|thousand|[mb]illion|trillion))\b", regex.V1
)


class Place(NamedTuple):
    start: int
    end: int
    stands_alone: bool
    """False in a compound, such as twenty-one, 5kg or 5 000, which may or may not mean the same."""


def continues_word(text: str, following: str) -> bool:
    """Return whether `following` makes the last word or number of `text` a longer one."""
    last, first = text[-1:], following[:1]
    if last.isdecimal():
        return first.isdecimal()
    return bool(_IS_LETTER.match(last) and _IS_LETTER.match(first))


def find_words(phrase: str, text: str) -> Iterator[Place]:
    """Yield each place where a phrase is not part of a longer word or number."""
    if phrase not in text:
        return
    opens, closes = _IS_WORD.match(phrase[0]), _IS_WORD.match(phrase[-1])
    for found in _pattern(phrase).finditer(text):
        start, end = found.span()
        if opens and _NEGATED_BEFORE.match(text, start):
            continue
        if closes and _NEGATED_AFTER.match(text, end):
            continue
        joined = (opens and _JOINED_BEFORE.match(text, start)) or (
            closes and _JOINED_AFTER.match(text, end)
        )
        yield Place(start, end, not joined)


@lru_cache(512)
def _pattern(phrase: str) -> regex.Pattern[str]:
    first, last = phrase[0], phrase[-1]
    before = _NOT_BEFORE_A_WORD if _IS_WORD.match(first) else ""
    if first.isdecimal():
        before += _NOT_BEFORE_A_NUMBER
    elif first in "-." and phrase[1:2].isdecimal():
        before = r"(?<!\d)"
    if last.isdecimal():
        after = rf"(?:{_NOT_AFTER_A_NUMBER}|(?<=\.\d+)(?=0++(?!\.?\d)))"  # 3.50 may be 3.5
    elif _IS_LETTER.match(last):
        after = _NOT_AFTER_A_WORD
    else:
        after = r"(?!\+)" if last == "+" else ""
    return regex.compile(before + regex.escape(phrase) + after, regex.V1)
