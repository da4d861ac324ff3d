"""A run's figures in a few words, the same in the app, on the command line and on the page."""

import math
from collections.abc import Sequence

from playground.core.prompt_set import Result, Task
from playground.core.text import excerpt
from playground.formatting.words import EMPTY_ANSWER, count_words, interval_words, percent
from playground.sets.runner import SetRunner
from playground.sets.scoreboard import State, state_of
from playground.sets.set_run import SetRun
from playground.sets.summary import Summary, VariantSummary

MARKS = {
    State.PENDING: "·",
    State.FAILED: "!",
    State.UNJUDGED: " ",
    State.WRONG: "✗",
    State.RIGHT: "✓",
}


def p_words(p: float) -> str:
    """Return a p-value, rounded down so that one just under 0.05 does not look like 0.05."""
    return "p < 0.001" if p < 0.001 else f"p = {math.floor(p * 1000 + 1e-6) / 1000:.3f}"


def duration_words(seconds: float) -> str:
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


def accuracy_words(variant: VariantSummary) -> str:
    if variant.accuracy is None or variant.interval is None:
        return ""
    return f"{percent(variant.accuracy, 0)} ({interval_words(variant.interval, 0)})"


def task_words(task: Task) -> str:
    if task.scores:
        way = "choices ranked by logprob" if task.ranks else "the target's logprob"
    else:
        way = f"check: {task.check or 'equals'}" if task.judges else "replies collected"
    return way + (f" · {task.repeat} repeats" if task.repeat > 1 else "")


def run_words(run: SetRun) -> str:
    words = [run.title, count_words(run.outline.rows, "row"), task_words(run.outline.task)]
    return " · ".join([f"Set {run.number}", *words] if run.number else words)


def activity_words(runner: SetRunner) -> str:
    """Return what a run is waiting for, or else how long it has to go."""
    for model, progress in runner.loading.items():
        return f"{progress.status} {excerpt(model.name.rpartition('/')[2], 30)}"
    if providers := runner.throttled:
        return f"{providers[0]} is rate-limited"
    return "" if (left := runner.seconds_left) is None else f"{duration_words(left)} left"


def cell_words(results: Sequence[Result | None]) -> tuple[State, str, str]:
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
