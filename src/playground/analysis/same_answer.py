"""Whether a reply is an expected text, or contains it. None means that it can be read both ways."""

from collections.abc import Collection

import regex

from playground.analysis.numbers import read_number
from playground.analysis.plain_text import caseless, plain
from playground.analysis.stated_number import states_number
from playground.analysis.undressing import marked_answers, retracts, undressed
from playground.analysis.whole_words import Place, find_words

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
_DENIED = regex.compile(r"(?<=(?:\b(?:not|never|neither|nor)|n't)(?: an?| the| be)? [*\"'`]{0,2})")
_INTRODUCED = regex.compile(r"(?<=(?:\b(?:is|are|was|be|say)|'s|[:=\n,是]|^the) ?[*\"'`]{0,2})")
_ENDS_A_CLAUSE = regex.compile(r"[*\"'`]*(?:[.,;:!?\n)]|$)")
_WITH_A_UNIT = regex.compile(
    r"\p{Sc}?(-?[\d.,]+)(?: ?[\p{Sc}°][CF]?|(?: \p{Ll}[\p{Ll}/²³]*){1,2})?"
)
_THOUSANDS = regex.compile(r"(?<=\d),(?=\d{3}\b)")


def is_answer(reply: str, expected: str, labels: Collection[str] = ()) -> bool | None:
    """Return whether a reply gives an answer and no other. `labels` are all the set's answers."""
    reply, forms = plain(reply), undressed(plain(expected), only_typesetting=True)
    if (verdict := _opens_with(reply, forms, labels)) is not False:
        return verdict
    if marked := {_opens_with(each, forms, labels) for each in marked_answers(reply)} - {False}:
        is_unanimous = all(_opens_with(each, forms, labels) for each in marked_answers(reply))
        return True if marked == {True} and is_unanimous else None
    if number := read_number(forms[-1]):  # 3.10 is 3.1 as a number, and not as a version
        return None if states_number(reply, number) else False
    return None if _is_mentioned(reply, forms[-1]) else False


def contains_answer(
    reply: str, expected: str, labels: Collection[str] = (), exact: bool = False
) -> bool | None:
    """Return whether a reply has a phrase as whole words, and not as a part of a longer label."""
    if not exact:
        reply = _searchable(_ARTICLE.sub("", plain(reply)) if expected == "A" else reply)
        expected = _searchable(expected)
    places = [*find_words(expected, reply)]
    labels = [label if exact else _searchable(label) for label in labels] if places else []
    inside = {
        at
        for label in labels
        if label != expected and expected in label
        for start, end, _ in find_words(label, reply)
        for at in range(start, end)
    }
    places = [place for place in places if place.start not in inside]
    # Among labels, "not safe" does not give the label safe, whatever words it has.
    is_label = expected in labels
    if any(p.stands_alone and not (is_label and _DENIED.match(reply, p.start)) for p in places):
        return True
    return None if places else False


def _searchable(text: str) -> str:
    return _THOUSANDS.sub("", " ".join(caseless(plain(text)).split()))


def _is_dressed(text: str, forms: list[str]) -> bool:
    sought, layers = {*map(caseless, forms)}, undressed(text)
    if not sought.isdisjoint(map(caseless, layers)):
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
            return True if not is_a_list and _only_explains(rest, forms, labels) else None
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
    """Return where a text gives an answer without denying it. "No idea" does not give no."""
    text = _searchable(_ARTICLE.sub("", text) if answer == "a" else text)
    return [
        place
        for place in find_words(answer, text)
        if not _DENIED.match(text, place.start)
        and (answer != "no" or _ENDS_A_CLAUSE.match(text, place.end))
    ]


def _is_mentioned(reply: str, expected: str) -> bool:
    """Return whether a sentence has the answer in it. "New York City" is only another name."""
    answer, text = _searchable(expected), _searchable(reply)
    if not (places := _places(reply, answer)) or text == answer:
        return False
    if len(text.split()) >= len(answer.split()) + 3 or "\n" in reply:
        return True
    is_doubted = text.rstrip(".?") == answer
    return is_doubted or any(_INTRODUCED.match(text, place.start) for place in places)
