"""What a shrink found, in sentences."""

from collections import Counter
from collections.abc import Sequence

from playground.analysis.statistics import wilson_interval
from playground.checks import Check, Match
from playground.checks.table import CALLS, ERROR, JUDGE
from playground.core.events import Status
from playground.core.text import excerpt
from playground.reports.details import format_dollars
from playground.reports.quantities import format_count
from playground.runs.shrink.evidence import Tally
from playground.runs.shrink.record import Cause, Shrink

_VERBS: dict[str, str] = {
    CALLS: "call {}",
    ERROR: 'fail with "{}"',
    Match.CONTAINS: 'contain "{}"',
    Match.EQUALS: 'equal "{}"',
    Match.REGEX: 'match "{}"',
    Match.NUMBER: "give {}",
}
_NUMBERS = dict(enumerate(("two", "three", "four", "five", "six", "seven", "eight", "nine"), 2))
_SLIPPED = "With more cut, it goes wrong for another reason, so the rest was kept."
_NOT = "do not "
_PLURALS = {"property": "properties"}


def format_behaviour(checks: Sequence[Check]) -> str:
    return " and ".join(map(_format_check, checks))


def _format_check(check: Check) -> str:
    if check.kind == ERROR and not check.texts:
        return "succeed" if check.negated else "fail with this error"
    if check.kind == JUDGE:
        return 'get "{}" to "{}"'.format(
            "no" if check.negated else "yes", excerpt(check.texts[0], 80)
        )
    if check.kind in _VERBS:
        return _NOT * check.negated + _VERBS[check.kind].format(excerpt(check.texts[0], 60))
    return f"meet {excerpt(check.name, 80)}"


def format_finding(shrink: Shrink) -> str:
    """Return the verdict, or why there is none."""
    whole, causes = shrink.whole, shrink.causes
    if shrink.status is Status.FAILED and shrink.request == shrink.original:
        return shrink.error
    if shrink.status is Status.COMPLETED and not (shrink.is_shown or shrink.is_out_of_budget):
        if whole.shown and shrink.works:
            return f"The request that works shows it too: {_count(shrink.works, shrink)}."
        return f"The whole request does not show it: {_count(whole, shrink)}."
    if causes is None:
        why = shrink.error or "It was stopped."
        if shrink.is_out_of_budget and shrink.status is Status.COMPLETED:
            why = f"A budget of {format_count(shrink.budget, 'request')} is too small to finish."
        return f"{why} The cause is not known yet."
    if not causes:
        return _format_no_cause(shrink)
    subject = f"Without {format_causes(causes)}"
    if shrink.cured:
        return f"{subject}, {_count(shrink.without, shrink)}."
    if shrink.is_main_cause:
        without = _count(shrink.without, shrink, "still ")
        return f"{subject}, only {without}, so that is the main cause, and there is a rarer one."
    if shrink.cured is False:
        return f"{subject}, {_count(shrink.without, shrink, 'still ')}, so there is a second cause."
    why = "the request fails in another way" if shrink.without.refused else "too few were judged"
    return f"{subject}, it is not known whether replies {shrink.behaviour}: {why}."


def _format_no_cause(shrink: Shrink) -> str:
    fresh, whole = _count(shrink.reproduced, shrink), shrink.whole
    against = f"against {whole.shown:,} of {whole.judged:,} with the whole request"
    if shrink.is_chance:
        without = _count(shrink.without, shrink)
        return f"No cause was found. Without what is left, {without}, {against}. It may be chance."
    if _is_more_often(shrink.reproduced, whole):
        return (
            f"No cause was found. With everything cut, {fresh}, {against}. That may be for "
            "another reason, so keep more, such as the right tool."
        )
    also = f" It still had {' and '.join(shrink.fixed)}, which may be the cause." * bool(
        shrink.fixed
    )
    if shrink.keep or shrink.keep_question:
        return f"What you kept is enough by itself: {fresh}.{also}"
    return (
        f"With nothing in the request, {fresh}, and no cut was found that cures it.{also} Keep "
        "the question, or give a narrower check."
    )


def _is_more_often(tally: Tally, other: Tally) -> bool:
    if not (tally.judged and other.judged):
        return False
    return (
        wilson_interval(tally.shown / tally.judged, tally.judged).low > other.shown / other.judged
    )


def format_causes(causes: Sequence[Cause]) -> str:
    """Return a phrase such as "these two sentences" or "this tool and this parameter"."""
    counts = Counter(each.kind for each in causes)
    if len(counts) > 2:
        counts = Counter(piece=len(causes))
    return " and ".join(
        f"this {kind}"
        if count == 1
        else f"these {_NUMBERS.get(count, count)} {_PLURALS.get(kind, kind + 's')}"
        for kind, count in counts.items()
    )


def format_rates(shrink: Shrink) -> list[str]:
    """Return how often the whole request and the smallest one showed the behaviour."""
    if not shrink.is_shown:
        return []
    before, after = shrink.characters
    lines = [f"The whole request has {before:,} characters, and {_count(shrink.whole, shrink)}."]
    has_slipped = shrink.has_context and bool(shrink.causes)
    least = "result" if has_slipped else "smallest" + " so far" * (not shrink.minimal)
    if shrink.reproduced.sent:
        fresh = _count(shrink.reproduced, shrink).replace(" repl", " fresh repl", 1)
        lines.append(f"The {least} has {after:,}, and {fresh}.")
    elif shrink.status is not Status.COMPLETED or shrink.is_out_of_budget:
        lines.append(f"The {least} has {after:,}, and was not checked again.")
    return lines + [_SLIPPED] * has_slipped


def format_spent(shrink: Shrink) -> str:
    cost = "" if shrink.dollars is None else f" · {format_dollars(shrink.dollars)}"
    return format_count(shrink.requests, "request") + cost


def format_headline(shrink: Shrink) -> str:
    before, after = shrink.characters
    size = f"{before:,} → {after:,} characters" if shrink.is_shown else "not reproduced"
    return f"{size} · {format_spent(shrink)}"


def _count(tally: Tally, shrink: Shrink, adverb: str = "") -> str:
    unjudged = f", and {tally.unclear:,} got no verdict" if tally.unclear else ""
    total, count, what = tally.sent - tally.unclear, tally.shown, adverb + shrink.behaviour
    if 0 < tally.absent == total and len(shrink.checks) == 1 and what.startswith(_NOT):
        count, what = total, what.removeprefix(_NOT)  # and not "0 of 3 replies do not"
    return f"{count:,} of {total:,} replies {what}{unjudged}"
