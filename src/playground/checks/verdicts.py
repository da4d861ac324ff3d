"""Decides whether a reply passes a check. A verdict of None means that the reply is ambiguous."""

import json
import re
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import regex

from playground.analysis.patterns import compile_pattern, is_found
from playground.analysis.validation import UncheckedError, schema_problems
from playground.checks import Match
from playground.checks.expected_calls import ExpectedCall, call_of, parse_calls
from playground.checks.numbers import (
    ends_with_number,
    in_plain_notation,
    read_number,
    states_number,
)
from playground.checks.text import (
    Place,
    caseless,
    find_words,
    keeps_case,
    marked_answers,
    plain,
    retracts,
    unwrapped_forms,
)
from playground.core.reply import Reply
from playground.core.reply_part import ReplyPart
from playground.core.samples import answer_text

_FENCED = re.compile(r"```\w*+[^\S\n]*+\n(.*?)```", re.DOTALL)
_AMID_PROSE = re.compile(r"\A[^{\[]*+(.*[}\]])", re.DOTALL)
_NAMES_A_CASE = re.compile(r"\[[^\]]*?(?:[A-Za-z]-[A-Za-z]|:upper:|:lower:)|\\[pP]\{L[lu]")
_SLOW_PATTERN = "The expected pattern took too long on this reply. Simplify it."
_NOT_JSON = object()


def folded(text: str, exact: bool = False) -> str:
    """Return a text without its case and its outer spaces, or unchanged if `exact`."""
    return text if exact else unicodedata.normalize("NFC", text.strip().casefold())


def why_unusable(check: Match, expected: str) -> str:
    """Return a clause that says why `expected` is invalid for this check, or "" if it is valid."""
    if check is Match.NUMBER and (
        not read_number(expected) or re.search(r",\d\d?\b(?!,)", expected)
    ):
        return "is not a number. Write it like 1234.5"
    if check is Match.JSON and _json_value(expected) is _NOT_JSON:
        return "is not JSON"
    if check is Match.REGEX:
        try:
            compile_pattern(expected)
        except (regex.error, RecursionError) as error:
            return f"is not a regular expression: {error}"
    return ""


def passes(
    check: Match, reply: Reply, expected: str | None, exact: bool, labels: Collection[str] = ()
) -> bool | None:
    """Return whether a reply passes, or None if it is ambiguous. This may raise `UncheckedError`.

    `labels` are the answers that recur in the set, such as the classes of a classification task.
    """
    if expected is None or check is Match.JSON:
        return _passes_json(reply, expected, exact)
    answer = answer_text(reply)
    match check:
        case Match.EQUALS if reply.tool_calls:
            return _makes_calls(reply, expected, exact)
        case Match.EQUALS if _is_a_call(expected, reply):
            return False  # writing a call as text is not calling the tool
        case Match.EQUALS:
            return answer == expected if exact else is_answer(answer, expected, tuple(labels))
        case Match.CONTAINS if reply.tool_calls and (calls := parse_calls(expected)):
            return all(makes_call([*map(call_of, reply.tool_calls)], call) for call in calls)
        case Match.CONTAINS if parse_calls(expected) and _is_a_call(expected, reply):
            return False
        case Match.CONTAINS:
            return contains_answer(answer, expected, labels, exact)
        case Match.NUMBER:
            number = read_number(expected)
            assert number, "`why_unusable` lets no other row through"
            return (ends_with_number if exact else states_number)(answer, number)
    return has_pattern(answer if exact else answer.strip(), expected, exact)


def has_pattern(text: str, pattern: str, exact: bool) -> bool:
    try:
        return is_found(pattern, text, not (exact or _NAMES_A_CASE.search(pattern)))
    except TimeoutError:
        raise UncheckedError(_SLOW_PATTERN) from None


def makes_call(made: Sequence[ExpectedCall], call: ExpectedCall) -> bool:
    return any(_same([*each], [*call], exact=True) for each in made)


def _is_a_call(expected: str, reply: Reply) -> bool:
    """Return whether `expected` is a call to one of the request's tools."""
    names = [call.name for call in parse_calls(expected) or ()] or [expected.strip()]
    return any(tool.name in names for tool in reply.request.tools)


def _makes_calls(reply: Reply, expected: str, exact: bool) -> bool:
    """Compare the calls and their arguments. If only a name is expected, check the first call's."""
    if calls := parse_calls(expected):
        return _same_calls([*map(call_of, reply.tool_calls)], calls, exact=True)
    given = (reply.tool_calls[0].name, answer_text(reply))
    return folded(expected, exact) in (folded(each, exact) for each in given)


def _same_calls(made: Sequence[ExpectedCall], expected: Sequence[Any], exact: bool) -> bool:
    """Return whether the calls are the same, in any order."""
    left = [[*call] for call in made]
    for call in expected:
        same = (at for at, each in enumerate(left) if _same(each, [*call], exact))
        if (place := next(same, None)) is None:
            return False
        del left[place]
    return not left


def _passes_json(reply: Reply, expected: str | None, exact: bool) -> bool | None:
    if reply.tool_calls:
        return _calls_pass_json(reply, expected, exact)
    texts = [reply.request.prefill + reply.text]
    if not exact and _json_value(texts[0]) is _NOT_JSON:
        texts = _FENCED.findall(texts[0]) or (_AMID_PROSE.findall(texts[0]) if expected else [])
    values = [(text, value) for text in texts if (value := _json_value(text)) is not _NOT_JSON]
    if expected is None:
        schema = reply.request.schema and reply.request.schema.schema
        verdicts = {not (schema and schema_problems(text, schema)) for text, _ in values}
    else:
        verdicts = {_same(value, _json_value(expected), exact) for _, value in values}
    return None if len(verdicts) > 1 else any(verdicts)


def _calls_pass_json(reply: Reply, expected: str | None, exact: bool) -> bool:
    """Compare calls with one call's arguments, a {name, arguments} object, or a list of those."""
    if any(_json_value(call.text or "{}") is _NOT_JSON for call in reply.tool_calls):
        return False
    if expected is None:
        return all(_is_valid(call) for call in reply.tool_calls)
    made, value = [*map(call_of, reply.tool_calls)], _json_value(expected)
    if len(made) == 1 and _same(made[0].arguments, value, exact):
        return True
    calls = value if isinstance(value, list) else [value]
    if not all(isinstance(each, dict) and each.keys() == {"name", "arguments"} for each in calls):
        return False
    return _same_calls(made, [(each["name"], each["arguments"]) for each in calls], exact)


def _is_valid(call: ReplyPart) -> bool:
    if call.unchecked:
        raise UncheckedError(*call.problems or ())
    return not call.problems


def _json_value(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text, parse_constant=int)  # which refuses NaN
    return _NOT_JSON


def _same(one: Any, other: Any, exact: bool) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[k], other[k], exact) for k in other)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other, [exact] * len(one)))
    if isinstance(one, str) and isinstance(other, str):
        return folded(one, exact) == folded(other, exact) and keeps_case(one, other)
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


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


@lru_cache(64)  # the rows of a classification task repeat a few pairs
def is_answer(reply: str, expected: str, labels: tuple[str, ...] = ()) -> bool | None:
    """Return whether a reply gives the expected answer and no other, or None if it is ambiguous.

    `labels` are all the answers that the set expects.
    """
    reply, expected = plain(reply), plain(expected)
    verdict = _is_answer(reply, unwrapped_forms(expected, only_typesetting=True), labels)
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
    """Return whether a reply contains a phrase as whole words, outside any longer label.

    The result is None if the reply negates the phrase, or also gives another of the labels.
    """
    if exact or not plain(expected):  # nothing is left of a zero-width space, for example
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
    """Find a phrase outside any longer label. For example, "spam" in "not spam" does not count."""
    inside = {
        at
        for label in labels
        if label != phrase and phrase in label
        for start, end, _ in find_words(label, text)
        for at in range(start, end)
    }
    return [place for place in find_words(phrase, text) if place.start not in inside]


def _is_asserted(answer: str, text: str, place: Place) -> bool:
    """Return whether the answer at this place is asserted. In "not safe" or "no idea" it is not."""
    is_a_determiner = answer == "no" and not _ENDS_A_CLAUSE.match(text, place.end)
    return not (is_a_determiner or _DENIED.match(text, place.start))


@lru_cache(512)  # a reply is searched for each label
def _searchable(text: str) -> str:
    text = regex.sub(r"(?<=\b(?:is|are|was))n't", " not", caseless(plain(text)))
    return _THOUSANDS.sub("", " ".join(_BOLD_MARK.sub("", text).split())) or text


def _comparable(text: str) -> str:
    return _OPTIONAL_SPACE.sub("", caseless(in_plain_notation(text) if "\\" in text else text))


def _is_wrapped_answer(text: str, forms: list[str]) -> bool:
    sought, layers = {*map(_comparable, forms)}, unwrapped_forms(text)
    if not sought.isdisjoint(map(_comparable, layers)):
        return True
    amount, number = _WITH_A_UNIT.fullmatch(layers[-1]), read_number(forms[-1])
    if not (amount and number) or _THOUSANDS.sub("", amount[1]) != _THOUSANDS.sub("", forms[-1]):
        return False
    return bool(states_number(layers[-1], number)) and not retracts(layers[-1][amount.end(1) + 1 :])


def _opens_with(text: str, forms: list[str], labels: Collection[str]) -> bool | None:
    """Return whether a text is the answer, alone or with an explanation that agrees with it."""
    if _is_wrapped_answer(text, forms):
        return True
    for gap in filter(None, map(_EXPLANATION_FOLLOWS.search, unwrapped_forms(text))):
        head, rest = gap.string[: gap.end()], gap.string[gap.end() :].strip()
        if _is_wrapped_answer(head.rstrip(" \n,:;(-\u2013\u2014"), forms):
            is_a_list = head.removesuffix(". ").isdecimal()
            if is_a_list or (head.endswith(", ") and _CONDITION.match(rest)):
                return None
            return _only_explains(rest, forms, labels) or None
    return False


def _only_explains(rest: str, forms: list[str], labels: Collection[str]) -> bool:
    """Return whether the text after an answer is prose that gives no other answer."""
    answer = caseless(forms[-1])
    if retracts(rest) or len(answer.split()) > _MOST_WORDS_IN_A_LABEL:
        return False
    if len(answer) == 1 and answer.isalpha():
        return not _ANOTHER_OPTION.search(rest)
    others = {*map(_searchable, labels), _OPPOSITES.get(answer, answer)} - {answer}
    if any(_places(rest, other) for other in others):
        return False
    if any(not _is_wrapped_answer(mark, forms) for mark in marked_answers(rest)):
        return False
    return bool(_PROSE.search(rest)) or (answer in _OPPOSITES and " " in rest)


def _places(text: str, answer: str) -> list[Place]:
    text = _searchable(_ARTICLE.sub("", text) if answer == "a" else text)
    return [place for place in find_words(answer, text) if _is_asserted(answer, text, place)]


def _is_mentioned(reply: str, expected: str) -> bool:
    """Return whether prose mentions the answer. A longer name, like "New York City", does not."""
    answer, text = _searchable(expected), _searchable(reply)
    if not (places := _places(reply, answer)) or text == answer:
        return False
    if len(text.split()) >= len(answer.split()) + 3 or "\n" in reply:
        return True
    is_doubted = text.rstrip(".?") == answer
    return is_doubted or any(_INTRODUCED.match(text, place.start) for place in places)
