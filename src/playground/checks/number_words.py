"""Numbers that are spelt out in English."""

from fractions import Fraction

import regex

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = {word: value for value, word in enumerate(_SMALL.split())}
_VALUES |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_PARTS = {"half": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "tenth": 10}

_DIGIT = f"(?:{'|'.join(_SMALL.split()[:10])})\\b"
_UNDER_100 = f"(?:(?:{_TENS.replace(' ', '|')})(?:[ -]{_DIGIT})?|{_SMALL.replace(' ', '|')})\\b"
_SCALE = f"(?:{'|'.join(SCALES)})\\b"
_SPELT = regex.compile(
    rf"\b(?P<whole>(?:{_UNDER_100}|a(?= (?:{_SCALE}|dozen)))"
    rf"(?: {_SCALE}(?:(?:,| and)? {_UNDER_100})?){{0,9}})"
    rf"(?: point(?P<decimals>(?: {_DIGIT}){{1,20}})|(?P<half> and a half)"
    rf"|[ -](?P<part>{'|'.join(_PARTS)})s?\b)?",
    regex.IGNORECASE | regex.ASCII,
)
_PRONOUN = regex.compile(
    r"(?<=\b(?:no|the|this|that|which|each|any|every|good|tough) )one\b"
    r"|one (?:of|can|could|might|must|would|should|way|another|moment)\b",
    regex.IGNORECASE,
)
_HALF = regex.compile(r"\W*+(?:a )?half\W*", regex.IGNORECASE)
_STATED = regex.compile(r"(?<=(?:\b(?:is|are|was|be|has|have|equals)|[=:]) \**)", regex.IGNORECASE)


def with_digits(text: str) -> str:
    """Write a text's number words in digits. Beside digits, only one that is stated counts."""
    if _HALF.fullmatch(text):
        return "1/2"
    has_digits = regex.search(r"\d", text)

    def in_digits(found: regex.Match[str]) -> str:
        is_aside = has_digits and not _STATED.match(text, found.start())
        return found[0] if is_aside or _PRONOUN.match(text, found.start()) else _digits(found)

    return _SPELT.sub(in_digits, text)


def _digits(found: regex.Match[str]) -> str:
    total = group = 0
    for word in regex.findall("[a-z]+", found["whole"].lower()):
        if word == "hundred":
            group = (group or 1) * 100
        elif word in SCALES:
            total, group = total + (group or 1) * SCALES[word], 0
        else:
            group += _VALUES.get(word, 0)
    whole = 1 if found["whole"].lower() == "a" else total + group
    if found["decimals"]:
        return f"{whole}.{''.join(str(_VALUES[w]) for w in found['decimals'].lower().split())}"
    if found["part"]:
        return str(Fraction(whole, _PARTS[found["part"].lower()]))
    return f"{whole}.5" if found["half"] else str(whole)
