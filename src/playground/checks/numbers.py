"""Reads the numbers in a reply, in digits or in English words, and finds which is its answer."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from decimal import Context, Decimal
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import regex

from playground.checks.text import LETTER, marked_answers, plain, retracts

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
    """Replace number words with digits, so that "twenty-one" becomes "21".

    If the text has digits too, only a number that is stated outright ("it is five") is replaced.
    """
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
    """None for digits that are not a single number, such as a date or a time."""
    other_values: tuple[Decimal, ...] = ()
    """Its other possible values. For example, 1.000 is a thousand in much of the world."""
    is_percent: bool = False

    def equals(self, expected: "Number") -> bool | None:
        """Return None if only a less likely reading matches. 50% equals both 50 and 0.5."""
        assert expected.value is not None
        sought = [expected.value]
        if self.is_percent != expected.is_percent:
            sought.append(_MATH.scaleb(expected.value, 2 if self.is_percent else -2))
        if self.value is not None and any(_is_same(self.value, each) for each in sought):
            return True
        return None if any(_is_same(each, expected.value) for each in self.other_values) else False


def in_plain_notation(text: str) -> str:
    """Rewrite LaTeX, superscripts and signs such as ½ in the notation that `find_numbers` reads."""
    text = regex.sub("[⁻⁺]?[⁰¹²³⁴-⁹]+", lambda m: f"^{m[0].translate(_SUPERSCRIPTS)}", plain(text))
    for pattern, plainly in _NOTATIONS:
        text = pattern.sub(plainly, text)
    return regex.sub(
        "[¼-¾⅐-⅞]", lambda m: unicodedata.normalize("NFKC", m[0]).replace("\u2044", "/"), text
    )


def find_numbers(text: str) -> Iterator[Number]:
    """Yield the numbers in a text in plain notation. CO2, m^2 and GPT-4 have none."""
    return map(_read, _NUMBER.finditer(text))


def read_number(text: str) -> Number | None:
    """Parse a text that is just one number, with or without a currency. Otherwise return None."""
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
    other_values = [scaled(each, scale) for each in others]
    if value is not None and other_scale != scale:  # the question may have asked for millions
        other_values.append(scaled(value, other_scale))
    value = None if value is None else scaled(value, scale)
    return Number(*found.span(), value, tuple(other_values), bool(found["percent"]))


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
    """Compare whole numbers exactly, and others to within the rounding error of a float."""
    if not one.is_finite():
        return False
    if all(each == _MATH.to_integral_value(each) for each in (one, other)):
        return one == other
    return _MATH.abs(_MATH.subtract(one, other)) <= _MATH.multiply(_FLOAT_ERROR, other.copy_abs())


def _pattern(source: str) -> regex.Pattern[str]:
    return regex.compile(source, regex.IGNORECASE | regex.MULTILINE)


_OPERATOR = r"(?:[+\u00d7÷/·^]|(?<!\*)\*(?!\*)|(?<= )[-x](?= )|times|plus|minus|divided by)"
_AFTER_AN_OPERATOR = _pattern(
    rf"(?<=(?:[\d)}}%]|\b[a-z]|\\pi) ?{_OPERATOR} ?[({{]?|(?:√|sqrt)[({{]?)"
)
_BEFORE_AN_OPERATOR = _pattern(
    rf" ?(?:{_OPERATOR} ?\p{{Sc}}?[\d(\\]|π|\\?pi\b|√|\\sqrt|squared|cubed|factorial)"
)
_AS_A_SHARE = _pattern(r"(?<=% of \p{Sc}?)|(?<=%) of \p{Sc}?\d")
_AFTER_EQUALS = _pattern(r"(?<== ?[*$]{0,2})")
_DENIED = _pattern(r"(?<=(?:\bnot|n't(?: be)?|instead of|rather than|≠|!=) ?\**)")
# A question, or a clause that says no, does not assert its number.
_DOUBTED_BEFORE = _pattern(
    r"(?<=(?:\b(?:not|cannot|never|whether|nicht|pas|non|não|не)|n't|不是)(?: [^\s,;:]+){0,6} ?)"
)
_DOUBTED_AFTER = _pattern(r"\**(?:\?| (?:is|was|would be)(?: (?:not|incorrect|wrong|false)\b|n't))")
_BOUND_AFTER = _pattern(
    r" or (?:more|less|fewer|higher|lower)\b|\+(?! ?\w)|(?-i:[inxyz])\b"
    # Other languages' words for thousands and more are not worked out.
    r"| (?:mil|mille|mio|mrd|tausend|m[ei]l+(?:ions|ionen|iard|ón|ones|hão|hões|ion[ei]|joen)\w*"
    r"|млн|млрд|тыс\w*|милли(?:он|ард)\w*)\b"
)
_BOUND_BEFORE = _pattern(
    r"(?<=(?:(?:more|less|greater|fewer) than|at least|at most|up to|\w ?[<>]|^<|[≤≥±]|\\pm) ?)"
    r"|(?<=^>)"
)
_AS_THE_PREDICATE = _pattern(
    r"(?<=(?:\b(?:is|are|was|were|be|equals?|comes to|get|gives|total of)|'s|:)"
    r"(?: about| approximately| exactly| only)? [*$]{0,2})"
)
_AS_A_DETAIL = _pattern(
    r"(?<=(?:\b(?:in|for|per|after|before|of|on|at|over|from|by|with|than|each|every|and|into|to)"
    r"(?: the| all| an?)?|\d,) )"
)
# Between the ends of a range, two guesses, or the parts of an amount such as 2 hours 30 minutes.
_ALTERNATIVE = _pattern(
    r"\** ?(?:[-\u2013\u2014~]|to|(?:\S+ )?or(?: maybe)?|(?:hours?|h|minutes?|min|ft|feet|lbs?)"
    r"(?: and)?)? ?\**"
)
_BETWEEN = _pattern(r"(?<=between \**)")
_IN_BOLD = _pattern(r"\*\*[^*]++\*\*")
_ASIDE = _pattern(
    r"(?<!\\)\([^()]*+\)|(?<=\d.{0,40})\b(?:because|since|which|i\.e\.)\b.*"
    r"|^\W*(?:(?:so|therefore|thus),? )?(?:if|since|because|after|when|given|with) .{0,200}?, "
)
# Text after the answer that gives no new one, such as a citation or a verification.
_FOOTNOTE = _pattern(
    r"(?<=[\w.%] ?)\[\d\d?\]|^[ *#-]*+confidence\b.*"
    r"|(?<=\d[^\d]{0,200})(?<=^|[.!] )[ *#]*+(?:let's |let me |to )?(?:double-)?"
    r"(?:check|verify|verification|proof)\b[\w *]{0,20}:(?s:.*)"
)
_CONCLUDES = _pattern(r"=|^\W*(?:so|therefore|thus|hence|finally|in total|total)\b")
_SENTENCE_END = _pattern(r"(?<=[.!?])\s++|[\n。]")
_CHINESE_NUMERAL = _pattern("[零一二两三四五六七八九十百千]")
_ENGLISH = _pattern(r"\b(?:the|is|are|it|i|to|of|no|not|and|you|that|this|yes|sorry|unknown)\b")
_NONE_AT_ALL = _pattern(r"\b(?:none|nothing|nil|(?:are|is|has|have) no)\b")
_STEP = _pattern(r"^[ #*]*+(?:step \d+|\d\d?[.)](?=\** \S))")


def states_number(reply: str, expected: Number) -> bool | None:
    """Return whether a reply's answer is the expected number, or None if the reply is ambiguous."""
    text = in_plain_notation(with_digits(reply))
    if len(_STEP.findall(text)) > 1:
        text = _STEP.sub("", text)
    if not regex.search(r"\d", text):
        return None if _may_spell_it(text, expected) else False
    text = _FOOTNOTE.sub(lambda found: found[0] * _changes_the_answer(found[0]), text)
    sentences = _sentences(text)
    last, ending = _first_stated(reversed(sentences))
    marks = marked_answers(text)
    if marked := [each for mark in marks for each in _stated(_sentences(mark)[0], is_marked=True)]:
        return _verdict(marked + ending * retracts(marks[-1]), expected)
    first, opening = _first_stated(sentences)
    if first is last:
        return _verdict(ending, expected)
    concludes = bool(_CONCLUDES.search(last)) or retracts(last)
    if _is_bare(first):  # the answer, and then its explanation
        return _verdict(opening + ending * (concludes or _is_bare(last)), expected)
    if concludes:
        return _verdict(ending, expected)
    if all(_AS_A_DETAIL.match(last, each.start) for each in ending):  # as in "It ended in 2006."
        ending = opening + ending
    verdict = _verdict(ending, expected)
    # Small models answer early, and then ramble.
    earlier = (each for sentence in sentences for each in _stated(sentence))
    return None if verdict is False and any(each.equals(expected) for each in earlier) else verdict


def ends_with_number(reply: str, expected: Number) -> bool:
    """Return whether the last number that a reply writes in digits is this one."""
    return any(last.equals(expected) for last in [*find_numbers(in_plain_notation(reply))][-1:])


def _may_spell_it(text: str, expected: Number) -> bool:
    """Return whether a text without digits may spell the number in words that we cannot read."""
    if expected.value == 0 and _NONE_AT_ALL.search(text):
        return True
    is_foreign = any(map(str.isalpha, text)) and not _ENGLISH.search(text)
    return is_foreign or bool(_CHINESE_NUMERAL.search(text))


def _changes_the_answer(footnote: str) -> bool:
    return retracts(footnote) or bool(marked_answers(footnote))


def _verdict(numbers: Sequence[Number], expected: Number) -> bool | None:
    verdicts = {number.equals(expected) for number in numbers} or {False}
    return verdicts.pop() if len(verdicts) == 1 else None


def _sentences(text: str) -> list[str]:
    return [each for each in _SENTENCE_END.split(text) if any(map(str.isalnum, each))] or [""]


def _is_bare(sentence: str) -> bool:
    return not any(map(str.isalpha, sentence)) and len([*find_numbers(sentence)]) == 1


def _first_stated(sentences: Iterable[str]) -> tuple[str, list[Number]]:
    return next(((each, found) for each in sentences if (found := _stated(each))), ("", []))


def _stated(sentence: str, is_marked: bool = False) -> list[Number]:
    """Return the number that a sentence gives as its result, or all that could be it."""
    numbers = [each for each in find_numbers(sentence) if _may_be_a_result(each, sentence)]
    asides = _covered(_ASIDE, sentence)
    outside = [each for each in numbers if not asides[each.start]]
    if not all(_is_in_a_share(each, sentence) for each in outside):  # "20% of 500, which is 100"
        numbers = outside
    if not numbers:
        return []
    chosen = _stressed(numbers, sentence, is_marked) or numbers
    starts = {each.start for each in chosen}
    for one, other in pairwise(numbers):
        gap = sentence[one.end : other.start]
        is_range = gap == " and " and _BETWEEN.match(sentence, one.start)
        if (is_range or _ALTERNATIVE.fullmatch(gap)) and starts & {one.start, other.start}:
            chosen = [*chosen, one, other] if len(starts) == 1 else chosen
    return [_mark_if_uncertain(each, sentence) for each in chosen]


def _stressed(numbers: list[Number], sentence: str, is_marked: bool) -> list[Number]:
    """Return the number that a sentence stresses, as in bold. "$18 from 9 eggs" has none."""
    bold = _covered(_IN_BOLD, sentence)
    if len(emphasised := [each for each in numbers if bold[each.start]]) == 1:
        return emphasised
    if results := [each for each in numbers if _AFTER_EQUALS.match(sentence, each.start)]:
        return results[-1:]
    if is_marked:
        others = [each for each in numbers if not _is_in_a_share(each, sentence)]
        return others[:1] or numbers[:1]
    predicates = [each for each in numbers if _AS_THE_PREDICATE.match(sentence, each.start)]
    return predicates if predicates == numbers[-1:] else []


def _is_in_a_share(number: Number, sentence: str) -> bool:
    return any(_AS_A_SHARE.match(sentence, at) for at in (number.start, number.end))


def _may_be_a_result(number: Number, sentence: str) -> bool:
    return not (
        _AFTER_AN_OPERATOR.match(sentence, number.start)
        or _BEFORE_AN_OPERATOR.match(sentence, number.end)
        or _DENIED.match(sentence, number.start)
    )


def _mark_if_uncertain(number: Number, sentence: str) -> Number:
    """Mark a number as uncertain if it is a bound or a question, like "at least 5" or "5?"."""
    before = (each.match(sentence, number.start) for each in (_BOUND_BEFORE, _DOUBTED_BEFORE))
    after = (each.match(sentence, number.end) for each in (_BOUND_AFTER, _DOUBTED_AFTER))
    if (any(before) or any(after)) and number.value is not None:
        return number._replace(value=None, other_values=(number.value,))
    return number


def _covered(pattern: regex.Pattern[str], text: str) -> bytearray:
    """Return, for each character of a text, whether it is inside a match."""
    covered = bytearray(len(text))
    for found in pattern.finditer(text):
        covered[found.start() : found.end()] = b"\1" * len(found[0])
    return covered
