"""Prepares text for comparison: Unicode forms, word boundaries, and the markup around an answer.

Normalising does not use plain NFKC, which would turn 10² into 102.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import regex

_WIDTH_FORMS = re.compile("[\uff01-\uffee\ufb00-\ufb06]+")  # with the ligatures, such as fi
_SAME = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc", "'")
    | dict.fromkeys("\u201c\u201d\u201e", '"')
    | dict.fromkeys("\u2010\u2011\u2212", "-")
    | dict.fromkeys([*"\u00a0\u202f\u205f\u3000", *map(chr, range(0x2000, 0x200B))], " ")
    | dict.fromkeys("\u00ad\u200b\u200e\u200f\u2060\ufe0f\ufeff\r", "")
    | {"\u2026": "...", "\u066a": "%", "\u066b": ".", "\u066c": ","}
)
_INNER_SPACES = re.compile(r"(?<=\S)[ \t]+")
_SUBSCRIPTS = re.compile(r"(?<=[A-Za-z)])[₀-₉]+")
_CASE_MATTERS = re.compile(
    r"(?<!\S)-[A-Za-z]++(?![\w'])"
    r"|(?:(?<=\d)|(?<=\d ))(?:[mM](?:[AJVW]|Wh|Hz|Pa)|[kKMGT][bB](?:ps)?)\b"
    r"|\b(?=\w*\d)(?=\w*[a-z])(?=\w+[A-Z])\w++",
    re.ASCII,
)
_MOST_LAYERS = 16
_NAMED = r"(?:(?:the|my) )?(?:(?:final|correct|right|best|short) )?"
_LABELS = (
    "answer|result|output|response|solution|option|choice|label|category|class|classification"
    "|sentiment|verdict|translation"
)


def plain(text: str) -> str:
    """Return a text with ordinary quotes, hyphens, spaces and widths. Indentation is kept."""
    for forms in (_WIDTH_FORMS, _SUBSCRIPTS):
        text = forms.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    text = _INNER_SPACES.sub(" ", text.translate(_SAME)).replace(" \n", "\n")
    return unicodedata.normalize("NFC", text.strip())


def keeps_case(text: str, expected: str) -> bool:
    """Return whether a text keeps the case of each flag, unit and code, as in -R, 5 mW and aB3x."""
    return all(word in text for word in _CASE_MATTERS.findall(expected))


def caseless(text: str) -> str:
    """Fold the case and the dashes of a text that `plain` has normalised."""
    return unicodedata.normalize("NFC", text.casefold()).replace("\u2013", "-")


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
    """False in a compound, such as twenty-one, 5kg or 5 000, whose meaning may differ."""


def continues_word(text: str, following: str) -> bool:
    """Return whether `following` makes the last word or number of `text` a longer one."""
    last, first = text[-1:], following[:1]
    if last.isdecimal():
        return first.isdecimal()
    return bool(_IS_LETTER.match(last) and _IS_LETTER.match(first))


def find_words(phrase: str, text: str) -> Iterator[Place]:
    """Yield each place where a phrase is not part of a longer word or number."""
    if not phrase or phrase not in text:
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


def _layers(*patterns: str) -> list[regex.Pattern[str]]:
    return [regex.compile(each, regex.DOTALL | regex.IGNORECASE) for each in patterns]


_TYPESETTING = _layers(
    r"(.*[^\s.])[.。।]",
    r"```(?:[\w+#-]*\n)?(.+)```",
    r"`([^`]+)`",
    r"\*\*(.+)\*\*",
    r"\$(.+)\$",
    r"\\\((.+)\\\)",
    r"\\\[(.+)\\\]",
    r"\\(?:boxed|fbox|text|textbf|mathrm|mathbf)\{(.+)\}",
)
# These are removed only from replies, since an expected answer may contain them on purpose.
_DECORATIONS = _layers(
    r"¡?(.*[^\s\d!]) ?!+",  # 5! is 120
    r"(.*[^\s,]),",
    r"(.*\p{L})\.\.\.",
    r"(.*\w[.!]?) ?[✅✓✔👍😊😀🙂🎉]",
    r'"(.+)"',
    r"'(.+)'",
    r"«(.+)»",
    r"[「『](.+)[」』]",
    r"\*(.+)\*",
    r"(?!(?-i:__[a-z_]+__)$)_(.+)_",  # __init__ is a name
    r"<(?:answer|b|strong|em|code)>(.+)</\w+>",
    r"[(\[](\p{L}[\p{L} ]*)[)\]]",
    r"(\p{L})\)",
    r"(?:#{1,6}|[-*•>]) (?=[\p{L}*\"`])(.+)",  # before a number, - and > may be signs
    rf"\**{_NAMED}(?:{_LABELS})\**(?: is\b:?| ?:| -(?= \p{{L}}))(?:\*\*(?=\s))?(.+)",
    r"(?:答案|回答)(?:是:?|:)(.+)",
    r"(?:option|choice) (\(?\w\)?)",
    r"(?:\(?[a-h]\)|a:|(?-i:[A-H]\.(?= \p{Lu}))) (.+)",
)
_ANSWER_FOLLOWS = regex.compile(
    r"(?:(?<=^|[\n.,!?*#] ?|\b(?:so|thus|hence|therefore|and|I think|I believe) )"
    rf"{_NAMED}answer(?: to (?:this|the|your) \w+)?\**(?: is\b:?|:)(?:\*\*(?=\s))?"
    r"|^\**(?:sentiment|verdict|category|label|classification)\**:(?:\*\*(?=\s))?"
    r'|"(?:final_)?answer": ?|^#### (?=[-$\d])|答案是?:?|<answer>)',
    regex.IGNORECASE | regex.MULTILINE,
)
_BOXED = regex.compile(r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+)\}")
_RETRACTS = regex.compile(
    r"(?<=^|[\n.,;!?(-] ?)(?:wait|actually|but|however|or|although|unless|maybe|perhaps|sorry|oops"
    r"|correction|I mean|just kidding|on second thought)\b",
    regex.IGNORECASE,
)


def unwrapped_forms(text: str, only_typesetting: bool = False) -> list[str]:
    """Return a text, followed by what remains as each layer of markup is removed.

    For `**Answer: B.**`, the last form is `B`.
    """
    layers = _TYPESETTING if only_typesetting else _TYPESETTING + _DECORATIONS
    forms = [text.strip()]
    while len(forms) <= _MOST_LAYERS:
        found = next(filter(None, (layer.fullmatch(forms[-1]) for layer in layers)), None)
        if not (found and found[1].strip()):
            break
        forms.append(found[1].strip())
    return forms


def marked_answers(text: str) -> list[str]:
    r"""Return the contents of each `\boxed{}`, then what follows each later "Answer:"."""
    *boxed, rest = _BOXED.split(text)
    marked = [each.partition("</answer>")[0].strip() for each in _ANSWER_FOLLOWS.split(rest)[1:]]
    # In **Answer: B**, the bold began before the mark.
    marked = [each.replace("**", "", each.count("**") % 2) for each in marked]
    return [each.strip() for each in boxed[1::2]] + marked


def retracts(text: str) -> bool:
    """Return whether what follows an answer may take it back, as "Wait" and "but" do."""
    return bool(_RETRACTS.search(text))
