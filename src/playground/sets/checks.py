"""The checks on a reply that a model wrote."""

import json
import math
import re
import unicodedata
from contextlib import suppress
from decimal import Decimal
from typing import Any

import regex

from playground.analysis.patterns import compile_pattern, is_found
from playground.analysis.validation import is_unchecked, schema_problems
from playground.core.prompt_set import Check
from playground.core.reply import Reply
from playground.core.samples import answer_text

_NUMBER = re.compile(
    r"(?:(?<![\w)%])(?:[-\u2212]|(?<!\w\*\*)\u2013)[$€£]?)?"
    r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?<![\w.])(?=\.\d))"
    r"(?:\.\d+)?(?:[eE][-+]?\d+)?"
)
_FENCED = re.compile(r"```\w*[^\S\n]*\n(.*?)```", re.DOTALL)
_SLOW_PATTERN = "The expected pattern took too long on this reply. Simplify it."
_NOT_JSON = object()


class UncheckedError(Exception):
    """A reply is neither right nor wrong, since its check could not be made."""


def folded(text: str, exact: bool = False) -> str:
    """Return a text as it is compared: without its case and its outer spaces, unless `exact`."""
    return text if exact else unicodedata.normalize("NFC", text.strip().casefold())


def why_unusable(check: Check, expected: str) -> str:
    """Return why no reply could be checked against `expected`, as a clause, or else nothing."""
    if check is Check.NUMBER and not _NUMBER.fullmatch(expected.strip().strip("$€£%+ ")):
        return "is not a number. Write it like 1234.5"
    if check is Check.JSON and _json_value(expected) is _NOT_JSON:
        return "is not JSON"
    if check is Check.REGEX:
        try:
            compile_pattern(expected)
        except (regex.error, RecursionError) as error:
            return f"is not a regular expression: {error}"
    return ""


def passes(check: Check, reply: Reply, expected: str | None, exact: bool) -> bool:
    """Return whether a reply passes, or raise `UncheckedError`."""
    if expected is None or check is Check.JSON:
        return _passes_json(reply, expected, exact)
    answer, sought = folded(answer_text(reply), exact), folded(expected, exact)
    match check:
        case Check.EQUALS:
            return sought in (answer, *(folded(call.name, exact) for call in reply.tool_calls[:1]))
        case Check.CONTAINS:
            return sought in answer
        case Check.NUMBER:
            return _is_same_number(_last_number(answer), _last_number(expected))
    try:
        return is_found(expected, answer if exact else answer_text(reply).strip(), not exact)
    except TimeoutError:
        raise UncheckedError(_SLOW_PATTERN) from None


def _last_number(text: str) -> str:
    found = _NUMBER.findall(text.replace("{,}", ","))  # which is how LaTeX groups digits
    return re.sub("[\u2212\u2013]", "-", re.sub("[,$€£]", "", found[-1])) if found else "nan"


def _is_same_number(one: str, other: str) -> bool:
    """Compare whole numbers exactly, and forgive others the last digits of a float."""
    if all(re.fullmatch(r"-?\d+(\.0*)?", each) for each in (one, other)):
        return Decimal(one) == Decimal(other)
    return math.isclose(float(one), float(other), rel_tol=1e-14)


def _passes_json(reply: Reply, expected: str | None, exact: bool) -> bool:
    request, call = reply.request, next(iter(reply.tool_calls), None)
    text = (call.text or "{}") if call else request.prefill + reply.text
    if not (exact or call) and _json_value(text) is _NOT_JSON and (fenced := _FENCED.search(text)):
        text = fenced[1]
    if (value := _json_value(text)) is _NOT_JSON:
        return False
    if expected is None:
        schema = request.schema and request.schema.schema
        problems = call.problems if call else schema_problems(text, schema) if schema else ()
        if problems and is_unchecked(problems):
            raise UncheckedError(*problems)
        return not problems
    forms = [value, {"name": call.name, "arguments": value}] if call else [value]
    return any(_same(form, _json_value(expected), exact) for form in forms)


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
        return folded(one, exact) == folded(other, exact)
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)
