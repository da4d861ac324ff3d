"""The table of checks: how each kind is written, and its verdict on a reply.

To add a kind, write its function here and give it a row in `KINDS`.
"""

import math
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

from playground.checks import Check, Match, NoVerdict, Opinion, Verdict
from playground.checks.expected_calls import call_of, format_calls, is_tool_name, parse_calls
from playground.checks.functions import Functions, NoVerdictError
from playground.checks.verdicts import has_pattern, makes_call, passes, why_unusable
from playground.core.capabilities import Probabilities
from playground.core.errors import ErrorKind, UsageError, suggest
from playground.core.events import EndCause, FinishReason
from playground.core.reply import Reply
from playground.core.samples import answer_text
from playground.core.text import excerpt
from playground.reports.quantities import percent

CALLS, ERROR, JUDGE, PYTHON = "calls", "error", "judge", "python"
BLANK = "blank"
"""The kind of a check whose text a row leaves blank. It cannot be written, and has no verdict."""
_NOT = "not"
_LONGEST_QUOTED, _LONGEST_REASON = 60, 2000
# These tell nothing about the request: any other would have failed too.
_NOT_THE_REQUESTS_FAULT = (
    ErrorKind.AUTH, ErrorKind.RATE_LIMIT, ErrorKind.CONNECTION, ErrorKind.TIMEOUT,
    ErrorKind.LOCAL_MODEL, ErrorKind.INTERNAL,
)  # fmt: skip


class Subject(NamedTuple):
    """A reply that has ended, and what some kinds of check need beside it."""

    reply: Reply
    row: Mapping[str, Any] = {}
    labels: Collection[str] = ()
    """The answers that recur in a set, such as the classes of a classification task."""
    functions: Functions | None = None
    opinions: Mapping[str, Opinion] = {}
    """The judge's answer to each question."""


class _Outcome(NamedTuple):
    holds: bool | NoVerdict
    reason: str = ""
    """What was seen, which explains a failure of the check or else of its negation."""


class Kind(NamedTuple):
    form: str
    """How it is written, for help and errors."""
    test: Callable[[str | None, Subject, bool], _Outcome]
    """Takes the text after the colon, the subject, and whether to compare exactly."""
    why_unusable: Callable[[str], str] = lambda _: ""
    """Returns a clause that says why a text is invalid for this kind, or "" if it is valid."""
    needs_text: bool = True


def parse_check(written: str, exact: bool = False) -> Check:
    """Read a check such as "not:contains:sorry", or raise `UsageError`. Its text stays as it is."""
    negated, (kind, colon, text) = False, written.partition(":")
    while (kind := kind.strip().lower()) == _NOT and colon:
        negated, (kind, colon, text) = not negated, text.partition(":")
    shown = excerpt(written, _LONGEST_QUOTED)
    if kind not in KINDS:
        raise UsageError(f'There is no check "{shown}". {suggest(kind, [*KINDS, "not:CHECK"])}')
    if not text.strip() and (colon or KINDS[kind].needs_text):
        raise UsageError(f'The check "{shown}" lacks its text. Write it as {KINDS[kind].form}.')
    if not (exact and kind in [*Match]):
        text = text.lstrip(" ")  # a space after the colon is only habit
    return Check(written, kind, (text,) * bool(colon), negated, exact)


def verdict_of(check: Check, subject: Subject) -> Verdict:
    """Return a check's verdict. This may block, and may raise `UncheckedError`."""
    if check.kind == BLANK:
        return Verdict(check.name, None, no_verdict=NoVerdict.BLANK)
    if check.kind != ERROR and (why := why_unfinished(subject.reply)):
        return Verdict(check.name, None, no_verdict=why)
    test = KINDS[check.kind].test
    outcomes = [test(text, subject, check.exact) for text in check.texts or [None]]
    if check.as_list and answer_text(subject.reply).strip() == check.as_list:
        outcomes.append(_Outcome(True, "The reply is that list."))
    holds, reason = max(outcomes, key=lambda each: (each.holds is True, each.holds is not False))
    opinion = subject.opinions[check.texts[0]] if check.kind == JUDGE else None
    if isinstance(holds, NoVerdict):
        return Verdict(check.name, None, reason[:_LONGEST_REASON], holds, opinion)
    passed, is_its_own = holds != check.negated, check.kind in (JUDGE, PYTHON)
    reason = reason[:_LONGEST_REASON] if is_its_own or not passed else ""
    return Verdict(check.name, passed, reason, opinion=opinion)


def why_unfinished(reply: Reply) -> NoVerdict | None:
    """Return why a reply was cut short, unless the user's own token limit did it."""
    if reply.error:
        return NoVerdict.NO_REPLY
    if reply.finish_reason is FinishReason.CONTENT_FILTER:
        return NoVerdict.CONTENT_FILTER
    if reply.finish_reason is not FinishReason.LENGTH:
        return None
    if reply.end_cause is EndCause.CONTEXT:
        return NoVerdict.CONTEXT
    limit, written = reply.request.params.get("max_tokens"), reply.usage.completion_tokens
    if limit is None:
        return NoVerdict.DEFAULT_LIMIT
    if written is not None and written < limit:
        return NoVerdict.MODEL_LIMIT
    has_thought = reply.has_reasoning or reply.usage.reasoning_tokens
    return NoVerdict.STILL_REASONING if has_thought and not answer_text(reply).strip() else None


def logprobs_of(reply: Reply) -> list[float | None]:
    """Return the logprob of each token of the answer and of its tool calls."""
    lists = (reply.tokens, *(call.token_list for call in reply.tool_calls))
    return [tokens.logprob(at) for tokens in lists for at in range(len(tokens))]


_MATCH_WORDS = {
    Match.EQUALS: ("is not", "is"),
    Match.CONTAINS: ("does not contain", "contains"),
    Match.REGEX: ("does not match", "matches"),
    Match.NUMBER: ("does not give", "gives"),
    Match.JSON: ("is not the JSON", "is the JSON"),
}


def _matches(match: Match, text: str | None, subject: Subject, exact: bool) -> _Outcome:
    holds = passes(match, subject.reply, text, exact, subject.labels)
    if holds is None:
        return _Outcome(NoVerdict.AMBIGUOUS)
    if text is None:
        fitting = " that fits the schema" if subject.reply.request.schema else ""
        return _Outcome(holds, f"The reply is {'' if holds else 'not '}valid JSON{fitting}.")
    shown = excerpt(text, _LONGEST_QUOTED)
    return _Outcome(holds, f'The reply {_MATCH_WORDS[match][holds]} "{shown}".')


def _calls(text: str | None, subject: Subject, exact: bool) -> _Outcome:
    made = [*map(call_of, subject.reply.tool_calls)]
    if expected := parse_calls(text or ""):
        holds = all(makes_call(made, call) for call in expected)
    else:
        holds = any(call.name == (text or "").strip() for call in made)
    called = excerpt(format_calls(subject.reply.tool_calls), 4 * _LONGEST_QUOTED) or "no tool"
    return _Outcome(holds, f"The reply calls {called}.")


def _why_no_call(text: str) -> str:
    if parse_calls(text) or is_tool_name(text):
        return ""
    return 'is not a tool\'s name, or a call such as refund({"amount": 5})'


def _error(pattern: str | None, subject: Subject, exact: bool) -> _Outcome:
    if not (error := subject.reply.error):
        return _Outcome(False, "The request did not fail.")
    holds = pattern is None or any(
        has_pattern(text, pattern, exact) for text in (error.message, error.kind)
    )
    is_open = error.kind in _NOT_THE_REQUESTS_FAULT and not (pattern and holds)
    return _Outcome(NoVerdict.NO_REPLY if is_open else holds, f"The request failed. {error.cause}")


def _probability(text: str) -> float:
    try:
        return float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        return math.nan


def _unsure(text: str | None, subject: Subject, exact: bool) -> _Outcome:
    reply = subject.reply
    logprobs = logprobs_of(reply)
    least = math.exp(min((each for each in logprobs if each is not None), default=0))
    holds = least < _probability(text or "")
    if reply.probabilities is Probabilities.POST_SAMPLER or (None in logprobs and not holds):
        return _Outcome(NoVerdict.NO_PROBABILITIES)
    return _Outcome(holds, f"The reply's least likely token has {percent(least)}.")


def _why_no_probability(text: str) -> str:
    return "" if 0 < _probability(text) <= 1 else "is not a probability, such as 0.5"


def _judged(question: str | None, subject: Subject, exact: bool) -> _Outcome:
    opinion = subject.opinions[question or ""]
    if opinion.yes is None:
        return _Outcome(NoVerdict.JUDGE_UNCLEAR)
    share = "" if opinion.share is None else f", with {percent(opinion.share)} for yes"
    doubt = " It is unsure." if opinion.unsure else ""
    return _Outcome(opinion.yes, f"The judge says {'yes' if opinion.yes else 'no'}{share}.{doubt}")


def _python(name: str | None, subject: Subject, exact: bool) -> _Outcome:
    assert subject.functions
    try:
        return _Outcome(*subject.functions.call(name or "", subject.reply, subject.row))
    except NoVerdictError as error:
        return _Outcome(NoVerdict.CHECK_RAISED, str(error))


def _match(match: Match, form: str) -> Kind:
    return Kind(form, partial(_matches, match), partial(why_unusable, match), needs_text=False)


KINDS: dict[str, Kind] = {
    Match.EQUALS: _match(Match.EQUALS, "equals:TEXT"),
    Match.CONTAINS: _match(Match.CONTAINS, "contains:TEXT"),
    Match.REGEX: _match(Match.REGEX, "regex:PATTERN"),
    Match.NUMBER: _match(Match.NUMBER, "number:N"),
    Match.JSON: _match(Match.JSON, "json[:VALUE]"),
    CALLS: Kind("calls:TOOL[(JSON)]", _calls, _why_no_call),
    ERROR: Kind("error[:PATTERN]", _error, partial(why_unusable, Match.REGEX), needs_text=False),
    "unsure": Kind("unsure:P", _unsure, _why_no_probability),
    JUDGE: Kind("judge:QUESTION", _judged),
    PYTHON: Kind("python:FILE.py:FUNCTION", _python),
}
