"""The numbers in a text, as people and models write them."""

import unicodedata
from collections.abc import Iterator
from decimal import Context, Decimal
from typing import NamedTuple

import regex

from playground.checks.number_words import SCALES
from playground.checks.plain_text import plain
from playground.checks.whole_words import LETTER

# With no traps, 1/0 and 9^999999999 are infinite, which equals nothing.
_MATH = Context(prec=1000, traps=[])
_FLOAT_ERROR = Decimal("1e-14")
_SCALES = SCALES | {"dozen": 12, "lakh": 10**5, "crore": 10**7, "bn": 10**9}
_SIGNS_OF_SCALE = {"千": 10**3, "万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8}
_LETTERS_OF_SCALE = {"k": 10**3, "m": 10**6, "b": 10**9}
_FULL_MARKS = ("5", "10", "100")

_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+")
_NOTATIONS = [
    (regex.compile(pattern), plainly)
    for pattern, plainly in (
        (r"\{([,.])\}|\\([%$])|\\!|\\(?:left|right)\b|\^\{?\\circ\}?", r"\1\2"),
        (r"\\[,;: ]", " "),
        (r"\\(?:times|cdot)\b", "\u00d7"),
        (r"\\approx\b|≈", "="),
        (r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*+)\}", r"\1"),
        (r"(?<=\d)(?=\\[dt]?frac|[¼-¾⅐-⅞])", " "),
        (r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2"),
        (r"\}\{|\u2044", "/"),
        (r"(?:\^|(?<=\d)\*\*(?=\d))(?:[{(]([-+]?[\d.]+)[})])?", r"^\1"),
        (r"(?<=^|[^\d\s] ?)\b(?i:minus|negative) (?=\p{Sc}?\d)(?<!\d ?\w* \w+ )", "-"),
        (r"(?<!\d ?)(?:\b(?i:menos|meno|moins|минус) |[负負]|零下|マイナス|마이너스 ?)(?=\d)", "-"),
        (r"(?<== ?)- (?=\d)", "-"),
    )
]
_NUMBER = regex.compile(
    rf"""
    (?:(?<![{LETTER}\d)%^])(?P<minus>-|(?<!\w\*\*)\u2013))?
    (?:
        (?P<money>(?:\p{{Sc}}|\b(?:USD|EUR|GBP|JPY|CHF|INR|CNY))\ ?(?P<minus>-)?)
        | (?<![{LETTER}\d^]|\^[-+]|[{LETTER}\d]_|\d\.|\p{{Lu}}{{2}}-)
    )
    (?!0x[\da-fA-F])
    (?P<digits>
        \d{{1,3}}(?:\ \d{{3}})++(?![\d/])(?:[.,]\d+)? | \d+\ \d+/\d+
        | \d++(?:[.,:/'_]\d++)*+ | (?<![\w.])\.\d+
    )
    (?:(?:[eE]|\ ?[\u00d7x*·]\ ?10\^)(?P<tens>[-+]?\d+) | \^(?P<power>[-+]?\d+(?:\.\d+)?))?
    (?:
        (?P<percent>\ ?%|\ (?i:per\ ?cent)\b)
        | (?:\ ?(?P<scale>(?i:{"|".join(_SCALES)})\b|[{"".join(_SIGNS_OF_SCALE)}]))++
        | (?P<letter>[kKmMB])\b
        | (?P<minus>(?:\ degrees?|\ ?°[CF]?)?\ below\ zero)
    )?
    """,
    regex.VERBOSE | regex.V1,
)
_DECIMAL = regex.compile(r"\d*\.?\d+")
_GROUPED = regex.compile(
    r"(?!0)(?:\d{1,3}([,' _])\d{3}(?:\1\d{3})*|\d{1,2}(?:,\d\d)+,\d{3})(?:\.\d+)?"
)
_DECIMAL_COMMA = regex.compile(r"\d{1,3}([.' ])\d{3}(?:\1\d{3})*(?:,\d+)?|\d+,\d+")
_GROUP_OR_DECIMALS = regex.compile(r"(?!0)(\d{1,3})[.,](\d{3})")
_FRACTION = regex.compile(r"(?:(\d+) )?(\d+(?:\.\d+)?)/(\d+(?:\.\d+)?)")


class Number(NamedTuple):
    start: int
    end: int
    value: Decimal | None
    """None for digits that are no one number, such as a date or a time."""
    or_else: tuple[Decimal, ...] = ()
    """What it could also mean: 1.000 is a thousand in much of the world."""
    is_percent: bool = False

    def equals(self, expected: "Number") -> bool | None:
        """Return None if only a less likely reading is equal. 50% equals both 50 and 0.5."""
        assert expected.value is not None
        sought = [expected.value]
        if self.is_percent != expected.is_percent:
            sought.append(_MATH.scaleb(expected.value, 2 if self.is_percent else -2))
        if self.value is not None and any(_is_same(self.value, each) for each in sought):
            return True
        return None if any(_is_same(each, expected.value) for each in self.or_else) else False


def in_plain_notation(text: str) -> str:
    """Return a text with LaTeX, superscripts and signs such as ½ as `find_numbers` reads them."""
    text = regex.sub("[⁻⁺]?[⁰¹²³⁴-⁹]+", lambda m: f"^{m[0].translate(_SUPERSCRIPTS)}", plain(text))
    for pattern, plainly in _NOTATIONS:
        text = pattern.sub(plainly, text)
    return regex.sub(
        "[¼-¾⅐-⅞]", lambda m: unicodedata.normalize("NFKC", m[0]).replace("\u2044", "/"), text
    )


def find_numbers(text: str) -> Iterator[Number]:
    """Yield the numbers of a text in plain notation. Those in CO2, m^2 and GPT-4 are none."""
    return map(_read, _NUMBER.finditer(text))


def read_number(text: str) -> Number | None:
    """Return the number that a text is, if it is no more than one, with any currency."""
    found = _NUMBER.fullmatch(in_plain_notation(text).removeprefix("+").rstrip("$€£¥ "))
    number = found and _read(found)
    return number if number and number.value is not None and number.value.is_finite() else None


def _read(found: regex.Match[str]) -> Number:
    def scaled(value: Decimal, by: int) -> Decimal:
        if found["tens"]:
            value = _MATH.multiply(value, _MATH.create_decimal(f"1e{found['tens']}"))
        if found["power"]:
            value = Context(50, traps=[]).power(value, Decimal(found["power"]))
        value = value if by == 1 else _MATH.multiply(value, by)
        return value.copy_negate() if found["minus"] else value

    value, others = _values(found["digits"])
    scale, other_scale = 1, 1
    for word in found.captures("scale")[:9]:
        scale *= _SIGNS_OF_SCALE.get(word) or _SCALES[word.casefold()]
    if letter := found["letter"]:  # 5m may be metres, and 5K kelvins
        other_scale = _LETTERS_OF_SCALE[letter.lower()]
        if found["money"] or letter == "k":
            scale, other_scale = other_scale, scale
    or_else = [scaled(each, scale) for each in others]
    if value is not None and other_scale != scale:  # the question may have asked for millions
        or_else.append(scaled(value, other_scale))
    value = None if value is None else scaled(value, scale)
    return Number(*found.span(), value, tuple(or_else), bool(found["percent"]))


def _values(digits: str) -> tuple[Decimal | None, list[Decimal]]:
    """Return what digits and their separators most likely mean, and what else they could."""
    if both := _GROUP_OR_DECIMALS.fullmatch(digits):
        grouped, decimal = Decimal(both[1] + both[2]), Decimal(f"{both[1]}.{both[2]}")
        return (grouped, [decimal]) if "," in digits else (decimal, [grouped])
    if _DECIMAL.fullmatch(digits) or _GROUPED.fullmatch(digits):
        return Decimal(regex.sub("[,' _]", "", digits)), []
    if _DECIMAL_COMMA.fullmatch(digits):
        return Decimal(regex.sub("[.' ]", "", digits).replace(",", ".")), []
    if parts := _FRACTION.fullmatch(digits):
        whole, above, below = (Decimal(part or 0) for part in parts.groups())
        marks = [above] if parts[3] in _FULL_MARKS else []  # 8/10 may be a mark of 8
        return _MATH.add(whole, _MATH.divide(above, below)), marks
    listed = digits.removesuffix(":00").split(",")
    return None, [*map(Decimal, listed)] if all(map(_DECIMAL.fullmatch, listed)) else []


def _is_same(one: Decimal, other: Decimal) -> bool:
    """Compare whole numbers exactly, and forgive others the last digits of a float."""
    if not one.is_finite():
        return False
    if all(each == _MATH.to_integral_value(each) for each in (one, other)):
        return one == other
    return _MATH.abs(_MATH.subtract(one, other)) <= _MATH.multiply(_FLOAT_ERROR, other.copy_abs())
