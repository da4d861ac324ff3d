"""A run's figures in a few words, the same in the app, on the command line and on the page."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from playground.checks import Match, NoVerdict, Verdict
from playground.core.text import excerpt
from playground.reports.quantities import EMPTY_ANSWER, format_count, format_interval, percent
from playground.runs.eval.record import Case, Result, Task
from playground.runs.eval.row_checks import task_checks
from playground.runs.eval.runner import SetRunner
from playground.runs.eval.scoreboard import State, state_of
from playground.runs.eval.set_run import SetRun
from playground.runs.eval.summary import Agreement, Summary, VariantSummary

MARKS = {
    State.PENDING: "·",
    State.FAILED: "!",
    State.UNJUDGED: " ",
    State.NO_VERDICT: "?",
    State.WRONG: "✗",
    State.RIGHT: "✓",
}


class Reason(NamedTuple):
    cause: str
    cure: str


NO_VERDICT_WORDS = {
    NoVerdict.CONTENT_FILTER: Reason(
        "The provider's content filter ended the reply.",
        "Reword the row, or use a model with another filter.",
    ),
    NoVerdict.DEFAULT_LIMIT: Reason(
        "A default limit on its length cut the reply off.",
        "Set --max-tokens: higher for the whole reply, or low to judge only its start.",
    ),
    NoVerdict.CONTEXT: Reason(
        "The reply filled the model's context.",
        "Shorten the prompt, use a longer context, or set a --max-tokens that fits.",
    ),
    NoVerdict.MODEL_LIMIT: Reason(
        "The model's context or its own limit cut the reply off before max tokens.",
        "Shorten the prompt, use a model that can write more, or set a --max-tokens that fits.",
    ),
    NoVerdict.STILL_REASONING: Reason(
        "Max tokens ran out while the model was still reasoning.",
        "Raise --max-tokens, or lower --reasoning-effort.",
    ),
    NoVerdict.AMBIGUOUS: Reason(
        "The reply can be read as the expected answer, and as another.",
        'Ask for the answer alone or after "Answer:", or use another --check or --choice.',
    ),
    NoVerdict.TIE: Reason(
        "The expected choice is exactly as likely as another.",
        "Use choices that the model can tell apart.",
    ),
    NoVerdict.NO_PROBABILITIES: Reason(
        "The model gave no raw probabilities, which an unsure: check needs.",
        "Use a model that gives them, or leave that check out.",
    ),
    NoVerdict.NO_REPLY: Reason(
        "The request failed, so the other checks have no reply to read.",
        "Give a row that should fail only its error check.",
    ),
    NoVerdict.CHECK_RAISED: Reason(
        "A Python check raised an exception, or returned no verdict.",
        "Mend it, and judge these replies again with --reuse.",
    ),
    NoVerdict.JUDGE_UNCLEAR: Reason(
        "The judge answered neither yes nor no.",
        "Ask a question that has one of those answers, or use another judge.",
    ),
    NoVerdict.BLANK: Reason(
        "A cell that the check needs is blank.",
        'Fill it in, or put checks that only some rows have in a column named "checks".',
    ),
}


def format_p_value(p: float) -> str:
    """Return a p-value, rounded so that one just under 0.05 does not look like 0.05."""
    return "p < 0.001" if p < 0.001 else f"p = {min(p, 0.049) if p < 0.05 else p:.3f}"


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(math.ceil(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def verdict(summary: Summary, variant: int) -> str:
    """Return which variants the rows show this one to be better than, numbered from 1."""
    beaten = summary.beaten_by(variant)
    if beaten and len(summary.variants) == 2:
        return "better"
    return f"better than {', '.join(str(at + 1) for at in sorted(beaten))}" if beaten else ""


def format_finding(run: SetRun, summary: Summary) -> str:
    """Return what a finished run shows, in a sentence or two, or nothing if it judged nothing."""
    variants, tests = summary.variants, summary.comparisons
    if any(each.pending for each in variants) or not any(each.judged for each in variants):
        return ""
    said, changes = [], [each.changes for each in variants if each.changes]
    noun = "row" if len(variants) == 1 else "answer"
    if broke := sum(each.broke for each in changes):
        said.append(f"{format_count(broke, noun)} broke since {run.baseline_name}.")
    if doubtful := sum(each.may_have_broken for each in changes):
        since = "" if broke else f" since {run.baseline_name}"
        said.append(f"{format_count(doubtful, noun)} may have broken{since}.")
    best = [at for at in range(len(variants)) if len(summary.beaten_by(at)) == len(variants) - 1]
    if len(variants) == 1:
        said.append(_format_own_accuracy(variants[0]))
    elif best:
        others = "the other" if len(variants) == 2 else "all the others"
        said.append(f"Variant {best[0] + 1} is better than {others}.")
    elif len(tests) < math.comb(len(variants), 2) or not all(test.settled for test in tests):
        said.append("Whether one variant is clearly the best depends on the unjudged rows.")
    elif any(test.better is not None for test in tests):
        said.append("Some variants are better than others, and none is clearly the best.")
    else:
        said.append("These rows show no clear difference between the variants.")
    all_wrong = all(not v.accuracy and v.judged > v.failed + v.no_verdict for v in variants)
    if all_wrong and _needs_the_answer_alone(run.outline.task):
        said.append("If the replies say more than the answer, ask for it alone, or rank choices.")
    return " ".join(said)


def _format_own_accuracy(variant: VariantSummary) -> str:
    if not variant.is_open:
        rows = format_count(variant.judged, "row")
        return f"Its accuracy is {percent(variant.accuracy or 0, 0)} on {rows}."
    counts = {"failed": variant.failed, "got no verdict": variant.no_verdict}
    why = " and ".join(
        f"{format_count(n, 'request')} that {what}" for what, n in counts.items() if n
    )
    return f"Its accuracy is {format_range(variant, 0)}, depending on {why or 'unjudged rows'}."


def _needs_the_answer_alone(task: Task) -> bool:
    return not (task.scores or lists_checks(task)) and task.check in (None, Match.EQUALS)


def format_rate(rate: float | None, interval: Sequence[float] | None) -> str:
    if rate is None or interval is None:
        return ""
    return f"{percent(rate, 0)} ({format_interval(interval, 0)})"


def format_accuracy(variant: VariantSummary) -> str:
    return format_rate(variant.accuracy, variant.interval)


def format_range(variant: VariantSummary, decimals: int = 1) -> str:
    """Return the accuracies that a variant's unjudged rows allow, or nothing if it has none."""
    if not (variant.is_open and variant.accuracy_range):
        return ""
    low, high = (percent(end, decimals) for end in variant.accuracy_range)
    return f"{low.removesuffix('%')}–{high}"


def format_shortfall(variant: VariantSummary, threshold: float) -> str:
    """Return why a variant does not pass `--fail-under`."""
    if variant.accuracy_range and variant.is_open:
        how = "under" if variant.accuracy_range.high < threshold else "so it may be under"
        accuracy = f"{format_range(variant)} with its unjudged rows, {how}"
    else:
        accuracy = (
            f"{'no accuracy' if variant.accuracy is None else percent(variant.accuracy)}, under"
        )
    return f"{variant.label} has {accuracy} {percent(threshold)}"


def format_task(task: Task) -> str:
    if task.scores:
        way = "choices ranked by logprob" if task.ranks else "the target's logprob"
    else:
        way = _format_checks(task) if task.judges else "replies collected"
    return way + (f" · {task.repeat} repeats" if task.repeat > 1 else "")


def _format_checks(task: Task) -> str:
    names = [check.name for check in task_checks(task)]
    if task.rows_have_checks:
        return (
            f"{format_count(len(names), 'check')} and the rows' own"
            if names
            else "the rows' own checks"
        )
    return f"check: {excerpt(names[0], 40)}" if len(names) == 1 else f"{len(names)} checks"


def lists_checks(task: Task) -> bool:
    """Return whether a set's checks say more than its accuracy and its expected answers do."""
    return bool(task.checks) or (task.rows_have_checks and not task.scores)


def format_agreement(agreement: Agreement | None) -> str:
    if agreement is None:
        return "not measured"
    return f"agrees {format_rate(agreement.rate, agreement.interval)}"


def with_agreement(text: str, summary: Summary) -> str:
    """Return a figure with the judge's agreement beside it, if it rests on a judge."""
    return f"{text} · judge {format_agreement(summary.judge.agreement)}" if summary.judge else text


def format_tracebacks(run: SetRun) -> Iterator[str]:
    for name, text in run.outline.tracebacks.items():
        yield f"The check {name} raised an exception. The first:\n{text}"


def reason_of(verdict: Verdict) -> str:
    """Return a verdict's own reason, or else the cause of there being no verdict."""
    cause = NO_VERDICT_WORDS[verdict.no_verdict].cause if verdict.no_verdict else ""
    return verdict.reason or cause


def format_verdict(verdict: Verdict) -> str:
    """Return a check's name and its reason, after its mark."""
    mark = {True: "✓", False: "✗", None: "?"}[verdict.passed]
    reason = reason_of(verdict)
    return f"{mark} {excerpt(verdict.check, 80)}{' — ' * bool(reason)}{reason}"


def format_why(case: Case, results: Sequence[Result | None]) -> str:
    """Return why the worst of a row's repeats is not right, or nothing if it is."""
    worst = min(results, key=state_of)
    if worst is None or state_of(worst) is State.PENDING:
        return "It has not been run to its end."
    if worst.error:
        return worst.error.message
    if unmet := [verdict for verdict in worst.checks if not verdict.passed]:
        return " ".join(map(format_verdict, sorted(unmet, key=lambda each: each.passed is None)))
    if worst.correct is False:
        return f'Expected "{excerpt(case.expected or "", 80)}".'
    return "" if worst.correct else format_no_verdict([worst]) or "The row expects nothing."


def format_run(run: SetRun) -> str:
    named = dict.fromkeys([run.title, format_count(run.outline.rows, "row")])
    words = [*named, format_task(run.outline.task)]
    return " · ".join([f"Set {run.number}", *words] if run.number else words)


def format_activity(runner: SetRunner) -> str:
    """Return what a run is waiting for, or else how long it has to go."""
    if runner.unsaved_because:
        return "waiting for history, which is locked or has no room"
    for model, progress in runner.loading.items():
        return f"{progress.status} {excerpt(model.name.rpartition('/')[2], 30)}"
    if providers := runner.throttled:
        return f"{providers[0]} is rate-limited"
    return "" if (left := runner.seconds_left) is None else f"{format_duration(left)} left"


def format_no_verdict(results: Sequence[Result | None]) -> str:
    """Return why one of a row's repeats has no verdict, or nothing if none lacks one."""
    reasons = (result.no_verdict for result in results if result and result.no_verdict)
    return next((NO_VERDICT_WORDS[reason].cause for reason in reasons), "")


def format_cell(results: Sequence[Result | None]) -> tuple[State, str, str]:
    """Return the worst state of a row's repeats under one variant, an answer, and a figure."""
    ended = [result for result in results if result]
    if not ended:
        return State.PENDING, "", ""
    worst = min(ended, key=state_of)
    figure = "" if worst.confidence is None else percent(worst.confidence, 0)
    if len(results) > 1 and (judged := [r.correct for r in ended if r.correct is not None]):
        figure = f"{sum(judged)}/{len(judged)}"
    answer = worst.answer if worst.answer.strip() else EMPTY_ANSWER
    return state_of(worst), worst.error.message if worst.error else answer, figure
