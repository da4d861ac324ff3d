"""Which of the numbers in a reply is its answer."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import regex

from playground.checks.number_words import with_digits
from playground.checks.numbers import Number, find_numbers, in_plain_notation
from playground.checks.undressing import marked_answers, retracts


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
# What follows an answer and is not about to give one.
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
    """Return whether a reply's answer is a number, or None if it can be read both ways."""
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
    """Return whether a text with no digits could give a number in words that are not known here."""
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
    chosen = _singled_out(numbers, sentence, is_marked) or numbers
    starts = {each.start for each in chosen}
    for one, other in pairwise(numbers):
        gap = sentence[one.end : other.start]
        is_range = gap == " and " and _BETWEEN.match(sentence, one.start)
        if (is_range or _ALTERNATIVE.fullmatch(gap)) and starts & {one.start, other.start}:
            chosen = [*chosen, one, other] if len(starts) == 1 else chosen
    return [_unless_in_doubt(each, sentence) for each in chosen]


def _singled_out(numbers: list[Number], sentence: str, is_marked: bool) -> list[Number]:
    """Return the number that a sentence sets above its others. "$18 from 9 eggs" has none."""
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


def _unless_in_doubt(number: Number, sentence: str) -> Number:
    """Return a number, which in "at least 5" or "Is it 5?" is only perhaps the answer."""
    before = (each.match(sentence, number.start) for each in (_BOUND_BEFORE, _DOUBTED_BEFORE))
    after = (each.match(sentence, number.end) for each in (_BOUND_AFTER, _DOUBTED_AFTER))
    if (any(before) or any(after)) and number.value is not None:
        return number._replace(value=None, or_else=(number.value,))
    return number


def _covered(pattern: regex.Pattern[str], text: str) -> bytearray:
    """Return, for each character of a text, whether it is inside a match."""
    covered = bytearray(len(text))
    for found in pattern.finditer(text):
        covered[found.start() : found.end()] = b"\1" * len(found[0])
    return covered
