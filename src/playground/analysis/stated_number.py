"""Which of the numbers in a reply is its answer."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import regex

from playground.analysis.number_words import with_digits
from playground.analysis.numbers import Number, find_numbers, in_plain_notation
from playground.analysis.undressing import marked_answers, retracts


def _pattern(source: str) -> regex.Pattern[str]:
    return regex.compile(source, regex.IGNORECASE | regex.MULTILINE)


_OPERATOR = r"(?:[+\u00d7÷/·^]|(?<!\*)\*(?!\*)|(?<= )[-x](?= )|times|plus|minus|divided by)"
_AFTER_AN_OPERATOR = _pattern(
    rf"(?<=(?:[\d)}}%]|\b[a-z]|\\pi) ?{_OPERATOR} ?[({{]?|(?:√|sqrt)[({{]?)"
)
_BEFORE_AN_OPERATOR = _pattern(
    rf" ?(?:{_OPERATOR} ?\p{{Sc}}?[\d(\\]|π|\\?pi\b|√|\\sqrt|squared|cubed)"
)
_AFTER_EQUALS = _pattern(r"(?<== ?[*$]{0,2})")
_DENIED = _pattern(r"(?<=(?:\bnot|n't(?: be)?|instead of|rather than|≠|!=) ?\**)")
_BOUND_AFTER = _pattern(r" or (?:more|less|fewer|higher|lower)\b|\+(?! ?\w)")
_BOUND_BEFORE = _pattern(
    r"(?<=(?:(?:more|less|greater|fewer) than|at least|at most|up to|\w ?[<>]|^<|[≤≥±]|\\pm) ?)"
    r"|(?<=^>)"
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
_ASIDE = _pattern(r"(?<!\\)\([^()]*+\)|(?<=\d.{0,40})\b(?:because|since|which|i\.e\.)\b.*")
_CONCLUDES = _pattern(r"=|^\W*(?:so|therefore|thus|hence|finally|in total|total)\b")
_SENTENCE_END = _pattern(r"(?<=[.!?])\s++|[\n。]")
_CHINESE_NUMERAL = _pattern("[零一二两三四五六七八九十百千]")
_STEP = _pattern(r"^[ #*]*+(?:step \d+|\d\d?[.)](?=\** \S))")


def states_number(reply: str, expected: Number) -> bool | None:
    """Return whether a reply's answer is a number, or None if it can be read both ways."""
    text = in_plain_notation(with_digits(reply))
    if len(_STEP.findall(text)) > 1:
        text = _STEP.sub("", text)
    if not regex.search(r"\d", text) and _CHINESE_NUMERAL.search(text):
        return None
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
    verdict = _verdict(ending, expected)
    # Small models answer in their first sentence, and then ramble.
    return None if not (verdict or concludes) and _verdict(opening, expected) else verdict


def ends_with_number(reply: str, expected: Number) -> bool:
    """Return whether the last number that a reply writes in digits is this one."""
    return any(last.equals(expected) for last in [*find_numbers(in_plain_notation(reply))][-1:])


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
    numbers = [each for each in numbers if not asides[each.start]] or numbers
    if not numbers:
        return []
    bold = _covered(_IN_BOLD, sentence)
    results = [each for each in numbers if _AFTER_EQUALS.match(sentence, each.start)]
    chosen = [each for each in numbers if bold[each.start]]
    if len(chosen) != 1:
        chosen = results[-1:] or (numbers[:1] if is_marked else numbers[-1:])
        if not (results or is_marked) and _AS_A_DETAIL.match(sentence, chosen[0].start):
            chosen = numbers  # as in "18 dollars in 3 days"
    starts = {each.start for each in chosen}
    for one, other in pairwise(numbers):
        gap = sentence[one.end : other.start]
        is_range = gap == " and " and _BETWEEN.match(sentence, one.start)
        if (is_range or _ALTERNATIVE.fullmatch(gap)) and starts & {one.start, other.start}:
            chosen = [*chosen, one, other] if len(starts) == 1 else chosen
    return [_unless_a_bound(each, sentence) for each in chosen]


def _may_be_a_result(number: Number, sentence: str) -> bool:
    return not (
        _AFTER_AN_OPERATOR.match(sentence, number.start)
        or _BEFORE_AN_OPERATOR.match(sentence, number.end)
        or _DENIED.match(sentence, number.start)
    )


def _unless_a_bound(number: Number, sentence: str) -> Number:
    """Return a number, which in "at least 5" is only perhaps the answer."""
    is_bound = _BOUND_BEFORE.match(sentence, number.start) or _BOUND_AFTER.match(
        sentence, number.end
    )
    if is_bound and number.value is not None:
        return number._replace(value=None, or_else=(number.value,))
    return number


def _covered(pattern: regex.Pattern[str], text: str) -> bytearray:
    """Return, for each character of a text, whether it is inside a match."""
    covered = bytearray(len(text))
    for found in pattern.finditer(text):
        covered[found.start() : found.end()] = b"\1" * len(found[0])
    return covered
