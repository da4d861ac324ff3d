"""The checks on a reply that a model wrote."""

import json
import re
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import regex

from playground.analysis.patterns import compile_pattern, is_found
from playground.analysis.validation import is_unchecked, schema_problems
from playground.checks import Check
from playground.checks.expected_calls import ExpectedCall, call_of, parse_calls
from playground.checks.numbers import read_number
from playground.checks.plain_text import keeps_case
from playground.checks.same_answer import contains_answer, is_answer
from playground.checks.stated_number import ends_with_number, states_number
from playground.core.reply import Reply
from playground.core.samples import answer_text

_FENCED = re.compile(r"```\w*+[^\S\n]*+\n(.*?)```", re.DOTALL)
_AMID_PROSE = re.compile(r"\A[^{\[]*+(.*[}\]])", re.DOTALL)
_NAMES_A_CASE = re.compile(r"\[[^\]]*?(?:[A-Za-z]-[A-Za-z]|:upper:|:lower:)|\\[pP]\{L[lu]")
_SLOW_PATTERN = "The expected pattern took too long on this reply. Simplify it."
_NOT_JSON = object()


class UncheckedError(Exception):
    """A reply is neither right nor wrong, since its check could not be made."""


def folded(text: str, exact: bool = False) -> str:
    """Return a text as it is compared: without its case and its outer spaces, unless `exact`."""
    return text if exact else unicodedata.normalize("NFC", text.strip().casefold())


def why_unusable(check: Check, expected: str) -> str:
    """Return why no reply could be checked against `expected`, as a clause, or else nothing."""
    if check is Check.NUMBER and (
        not read_number(expected) or re.search(r",\d\d?\b(?!,)", expected)
    ):
        return "is not a number. Write it like 1234.5"
    if check is Check.JSON and _json_value(expected) is _NOT_JSON:
        return "is not JSON"
    if check is Check.REGEX:
        try:
            compile_pattern(expected)
        except (regex.error, RecursionError) as error:
            return f"is not a regular expression: {error}"
    return ""


def passes(
    check: Check, reply: Reply, expected: str | None, exact: bool, labels: Collection[str] = ()
) -> bool | None:
    """Return whether a reply passes, or None if it is ambiguous. It may raise `UncheckedError`.

    `labels` are the few answers that the set's rows expect, if they recur.
    """
    if expected is None or check is Check.JSON:
        return _passes_json(reply, expected, exact)
    answer = answer_text(reply)
    match check:
        case Check.EQUALS if reply.tool_calls:
            return _makes_calls(reply, expected, exact)
        case Check.EQUALS if _is_a_call(expected, reply):
            return False  # to write a call out is not to make it
        case Check.EQUALS:
            return answer == expected if exact else is_answer(answer, expected, labels)
        case Check.CONTAINS if reply.tool_calls and (calls := parse_calls(expected)):
            made = [[*call_of(call)] for call in reply.tool_calls]
            return all(any(_same(each, [*call], True) for each in made) for call in calls)
        case Check.CONTAINS if parse_calls(expected) and _is_a_call(expected, reply):
            return False
        case Check.CONTAINS:
            return contains_answer(answer, expected, labels, exact)
        case Check.NUMBER:
            number = read_number(expected)
            assert number, "`why_unusable` lets no other row through"
            return (ends_with_number if exact else states_number)(answer, number)
    ignores_case = not (exact or _NAMES_A_CASE.search(expected))
    try:
        return is_found(expected, answer if exact else answer.strip(), ignores_case)
    except TimeoutError:
        raise UncheckedError(_SLOW_PATTERN) from None


def _is_a_call(expected: str, reply: Reply) -> bool:
    """Return whether what is expected is a call of one of the tools that the model was given."""
    names = [call.name for call in parse_calls(expected) or ()] or [expected.strip()]
    return any(tool.name in names for tool in reply.request.tools)


def _makes_calls(reply: Reply, expected: str, exact: bool) -> bool:
    """Check the calls with their arguments, or else the first one's name if only that is given."""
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
        verdicts = {
            _has_none(schema_problems(text, schema) if schema else ()) for text, _ in values
        }
    else:
        verdicts = {_same(value, _json_value(expected), exact) for _, value in values}
    return None if len(verdicts) > 1 else any(verdicts)


def _calls_pass_json(reply: Reply, expected: str | None, exact: bool) -> bool:
    """Expected is one call's arguments, or its name and arguments, or a list of those."""
    if any(_json_value(call.text or "{}") is _NOT_JSON for call in reply.tool_calls):
        return False
    if expected is None:
        return all(_has_none(call.problems or ()) for call in reply.tool_calls)
    made, value = [*map(call_of, reply.tool_calls)], _json_value(expected)
    if len(made) == 1 and _same(made[0].arguments, value, exact):
        return True
    calls = value if isinstance(value, list) else [value]
    if not all(isinstance(each, dict) and each.keys() == {"name", "arguments"} for each in calls):
        return False
    return _same_calls(made, [(each["name"], each["arguments"]) for each in calls], exact)


def _has_none(problems: Sequence[str]) -> bool:
    if problems and is_unchecked(problems):
        raise UncheckedError(*problems)
    return not problems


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
