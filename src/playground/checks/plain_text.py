"""One spelling for the characters that Unicode writes in several ways.

NFKC would go too far, since it turns 10² into 102.
"""

import re
import unicodedata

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


def plain(text: str) -> str:
    """Return a text with ordinary quotes, hyphens, spaces and widths. Indentation is kept."""
    for forms in (_WIDTH_FORMS, _SUBSCRIPTS):
        text = forms.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    text = _INNER_SPACES.sub(" ", text.translate(_SAME)).replace(" \n", "\n")
    return unicodedata.normalize("NFC", text.strip())


def keeps_case(text: str, expected: str) -> bool:
    """Return whether a text has the case of each flag, unit and code, as in -R, 5 mW and aB3x."""
    return all(word in text for word in _CASE_MATTERS.findall(expected))


def caseless(text: str) -> str:
    """Return a plain text as it is compared."""
    return unicodedata.normalize("NFC", text.casefold()).replace("\u2013", "-")
