"""Whether a reply is an expected text, or contains it. None means that it can be read both ways."""

from collections.abc import Collection
from functools import lru_cache

import regex

from playground.checks.numbers import in_plain_notation, read_number
from playground.checks.plain_text import caseless, keeps_case, plain
from playground.checks.stated_number import states_number
from playground.checks.undressing import marked_answers, retracts, undressed
from playground.checks.whole_words import Place, find_words

_OPPOSITES = {"yes": "no", "no": "yes", "true": "false", "false": "true"}
_MOST_WORDS_IN_A_LABEL = 4
_EXPLANATION_FOLLOWS = regex.compile(
    r"[.!]\**\s|[\n。]| [-\u2013] |\u2014| \(|,? (?=(?:because|since)\b)|, (?=(?:as|which)\b)"
    r"|(?<=\b(?:yes|no|true|false)\**)[,:;]\** |(?<=^\W{0,3}[a-h]\**)[):]\** ",
    regex.IGNORECASE,
)
_PROSE = regex.compile(r"\b\p{L}++(?:'\p{L}++)?,? \p{L}++,? [\p{L}\d]|\p{Han}{4}")
_ANOTHER_OPTION = regex.compile(r"(?<![\w'])[A-H](?:[).:]|$)|^\W*(?:and|&) ", regex.MULTILINE)
_ARTICLE = regex.compile(r"\b(?:a|(?<=^|[\n.!?] ?)A)(?= (?!(?:is|was|and|or|would|seems)\b)\p{Ll})")
_DENIED = regex.compile(
    r"(?<=(?:\b(?:not|never|neither|nor)|n't)(?: an?| the| be)? [*\"'`]{0,2}|[不非没沒无無未]是?)"
)
_CONDITION = regex.compile(r"(?:only )?(?:if|provided|as long as|except)\b", regex.IGNORECASE)
_ALSO_COMMON_WORDS = ("AM", "AS", "AT", "IN", "IS", "IT", "ME", "OR", "US", "WHO")
_OPTIONAL_SPACE = regex.compile(
    r"(?<=\d) (?=[\p{L}%°])|(?<=\w) (?=[+=*/] \w)|(?<=\w [+=*/]) (?=\w)"
)
_INTRODUCED = regex.compile(r"(?<=(?:\b(?:is|are|was|be|say)|'s|[:=\n,是]|^the) ?[*\"'`]{0,2})")
_ENDS_A_CLAUSE = regex.compile(r"[*\"'`]*(?:[.,;:!?\n)]|$)")
_WITH_A_UNIT = regex.compile(
    r"\p{Sc}?(-?[\d.,]+)(?: ?[\p{Sc}°][CF]?|(?: \p{Ll}[\p{Ll}/²³]*){1,2})?"
)
_BOLD_MARK = regex.compile(r"(?<!\w)\*\*(?=\w)|(?<=\w)\*\*(?!\w)")
_THOUSANDS = regex.compile(r"(?<=\d),(?=\d{3}\b)")


def is_answer(reply: str, expected: str, labels: Collection[str] = ()) -> bool | None:
    """Return whether a reply gives an answer and no other. `labels` are all the set's answers."""
    reply, expected = plain(reply), plain(expected)
    verdict = _is_answer(reply, undressed(expected, only_typesetting=True), labels)
    return None if verdict and not keeps_case(reply, expected) else verdict


def _is_answer(reply: str, forms: list[str], labels: Collection[str]) -> bool | None:
    if (verdict := _opens_with(reply, forms, labels)) is not False:
        return verdict
    marks = marked_answers(reply)
    if (marked := {_opens_with(each, forms, labels) for each in marks}) - {False}:
        return True if marked == {True} else None
    if number := read_number(forms[-1]):  # 3.10 is 3.1 as a number, and not as a version
        return None if states_number(reply, number) else False
    return None if _is_mentioned("\n".join(["", *marks]) if marks else reply, forms[-1]) else False


def contains_answer(
    reply: str, expected: str, labels: Collection[str] = (), exact: bool = False
) -> bool | None:
    """Return whether a reply has a phrase as whole words, and not as a part of a longer label.

    A reply that denies the phrase, or that gives another of the labels too, can be read both ways.
    """
    if exact:
        places = _outside_labels(expected, reply, labels)
        return any(place.stands_alone for place in places) or (None if places else False)
    verdict = _gives(reply, expected, labels)
    others = (label for label in labels if _searchable(label) not in _searchable(expected))
    if verdict and any(_gives(reply, label, labels) for label in others):
        return None
    return None if verdict and not keeps_case(plain(reply), plain(expected)) else verdict


def _gives(reply: str, label: str, labels: Collection[str]) -> bool | None:
    reply, sought = plain(reply), _searchable(label)
    if label == "A":
        reply = _ARTICLE.sub("", reply)
    elif label in _ALSO_COMMON_WORDS and len(reply.split()) > 1:
        reply = regex.sub(rf"\b(?:{label.lower()}|{label.title()})\b", "", reply)
    if sought not in (text := _searchable(reply)):
        return False
    places = _outside_labels(sought, text, [*map(_searchable, labels)])
    if any(place.stands_alone and _is_asserted(sought, text, place) for place in places):
        return True
    return None if places else False


def _outside_labels(phrase: str, text: str, labels: Collection[str]) -> list[Place]:
    """Return the places of a phrase, but for those in a longer label, as spam is in "not spam"."""
    inside = {
        at
        for label in labels
        if label != phrase and phrase in label
        for start, end, _ in find_words(label, text)
        for at in range(start, end)
    }
    return [place for place in find_words(phrase, text) if place.start not in inside]


def _is_asserted(answer: str, text: str, place: Place) -> bool:
    """Return whether a text gives an answer here. "Not safe" does not, nor does "no idea"."""
    is_a_determiner = answer == "no" and not _ENDS_A_CLAUSE.match(text, place.end)
    return not (is_a_determiner or _DENIED.match(text, place.start))


@lru_cache(512)  # a reply is searched for each label
def _searchable(text: str) -> str:
    text = regex.sub(r"(?<=\b(?:is|are|was))n't", " not", caseless(plain(text)))
    return _THOUSANDS.sub("", " ".join(_BOLD_MARK.sub("", text).split())) or text


def _comparable(text: str) -> str:
    return _OPTIONAL_SPACE.sub("", caseless(in_plain_notation(text) if "\\" in text else text))


def _is_dressed(text: str, forms: list[str]) -> bool:
    sought, layers = {*map(_comparable, forms)}, undressed(text)
    if not sought.isdisjoint(map(_comparable, layers)):
        return True
    amount, number = _WITH_A_UNIT.fullmatch(layers[-1]), read_number(forms[-1])
    if not (amount and number) or _THOUSANDS.sub("", amount[1]) != _THOUSANDS.sub("", forms[-1]):
        return False
    return bool(states_number(layers[-1], number)) and not retracts(layers[-1][amount.end(1) + 1 :])


def _opens_with(text: str, forms: list[str], labels: Collection[str]) -> bool | None:
    """Return whether a text is the answer, alone or before an explanation that keeps to it."""
    if _is_dressed(text, forms):
        return True
    for gap in filter(None, map(_EXPLANATION_FOLLOWS.search, undressed(text))):
        head, rest = gap.string[: gap.end()], gap.string[gap.end() :].strip()
        if _is_dressed(head.rstrip(" \n,:;(-\u2013\u2014"), forms):
            is_a_list = head.removesuffix(". ").isdecimal()
            if is_a_list or (head.endswith(", ") and _CONDITION.match(rest)):
                return None
            return _only_explains(rest, forms, labels) or None
    return False


def _only_explains(rest: str, forms: list[str], labels: Collection[str]) -> bool:
    """Return whether what follows an answer is prose that gives no other."""
    answer = caseless(forms[-1])
    if retracts(rest) or len(answer.split()) > _MOST_WORDS_IN_A_LABEL:
        return False
    if len(answer) == 1 and answer.isalpha():
        return not _ANOTHER_OPTION.search(rest)
    others = {*map(_searchable, labels), _OPPOSITES.get(answer, answer)} - {answer}
    if any(_places(rest, other) for other in others):
        return False
    if any(not _is_dressed(mark, forms) for mark in marked_answers(rest)):
        return False
    return bool(_PROSE.search(rest)) or (answer in _OPPOSITES and " " in rest)


def _places(text: str, answer: str) -> list[Place]:
    text = _searchable(_ARTICLE.sub("", text) if answer == "a" else text)
    return [place for place in find_words(answer, text) if _is_asserted(answer, text, place)]


def _is_mentioned(reply: str, expected: str) -> bool:
    """Return whether a sentence has the answer in it. "New York City" is only another name."""
    answer, text = _searchable(expected), _searchable(reply)
    if not (places := _places(reply, answer)) or text == answer:
        return False
    if len(text.split()) >= len(answer.split()) + 3 or "\n" in reply:
        return True
    is_doubted = text.rstrip(".?") == answer
    return is_doubted or any(_INTRODUCED.match(text, place.start) for place in places)
