"""What a run's results add up to. Scripts read these fields as JSON: add, but change none."""

import math
from itertools import combinations

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from playground.analysis.statistics import (
    SIGNIFICANCE,
    Interval,
    calibration,
    holm,
    sign_test,
    wilson_interval,
)
from playground.core.params import plain_params
from playground.sets.judging import OTHER_LABEL
from playground.sets.scoreboard import Scoreboard, State, Totals
from playground.sets.set_run import SetRun


class Latency(Struct):
    median_s: float
    p95_s: float


class CalibrationSummary(Struct):
    error: float
    bins: list[dict[str, float]]


class Confusion(Struct):
    """How often one answer was given where another, or the same, was expected."""

    expected: str
    answer: str | None
    """None for one that is none of the labels."""
    count: int


class Changes(Struct):
    fixed: int
    broke: int
    p: float
    rows: int
    """The rows that were judged in both runs."""


class Votes(Struct):
    wins: int
    votes: int
    """The votes that were not ties."""
    ties: int
    rate: float | None
    interval: Interval | None


class VariantSummary(Struct):
    label: str
    model: str
    system: str | None
    params: dict[str, object]
    rows: int
    judged: int
    """The rows that the accuracy is over."""
    answered: int
    failed: int
    pending: int
    cut_off: int
    accuracy: float | None
    interval: Interval | None
    accuracy_norm: float | None
    perplexity: float | None
    latency: Latency | None
    prompt_tokens: int | None
    completion_tokens: int | None
    dollars: float | None
    calibration: CalibrationSummary | None
    confusion: list[Confusion]
    changes: Changes | None
    votes: Votes | None
    notices: list[str]
    error: str | None
    """The message of its last failure."""


class PairedTest(Struct):
    variants: tuple[int, int]
    rows: int
    """The rows on which both were judged."""
    wins: tuple[int, int]
    difference: float
    """The first one's accuracy less the second's, on those rows."""
    p: float
    """The p-value, once it allows for the other pairs."""
    better: int | None


class Summary(Struct):
    variants: list[VariantSummary]
    comparisons: list[PairedTest]

    def under(self, accuracy: float | None) -> list[VariantSummary]:
        """Return the variants that do not reach an accuracy, if one is given."""
        return [each for each in self.variants if (each.accuracy or 0) < (accuracy or 0)]

    def beaten_by(self, variant: int) -> list[int]:
        """Return the variants that the rows show this one to be better than."""
        won = (test for test in self.comparisons if test.better == variant)
        return [sum(test.variants) - variant for test in won]


def summarise(run: SetRun, board: Scoreboard | None = None) -> Summary:
    """Sum up the results so far, or those of a snapshot of the board. It reads only memory."""
    board = board or run.board
    scores = board.row_scores()
    normed = board.row_scores(by_character=True) if run.outline.task.ranks else None
    variants = [
        _summarise_variant(run, board, at, scores[:, at], None if normed is None else normed[:, at])
        for at in range(len(run.variants))
    ]
    return Summary(variants, _paired_tests(scores))


def _summarise_variant(
    run: SetRun,
    board: Scoreboard,
    at: int,
    scores: NDArray[np.float64],
    normed: NDArray[np.float64] | None,
) -> VariantSummary:
    variant, task = run.variants[at], run.outline.task
    states, totals, judged = board.states[:, at], board.totals[at], ~np.isnan(scores)
    count, failed = int(judged.sum()), int((states == State.FAILED).sum())
    answered = int((states >= State.UNJUDGED).sum())
    accuracy = float(scores[judged].mean()) if count else None
    seconds = board.seconds[:, at][~np.isnan(board.seconds[:, at])]

    def total(name: str) -> int | None:
        """Return a sum, unless an answer lacks its figure."""
        return totals.sums[name] if 0 < answered == totals.known[name] else None

    surprisal = -(total("logprob") or 0) / max(1, answered)
    return VariantSummary(
        label=variant.label or str(variant.model),
        model=str(variant.model),
        system=variant.system or None,
        params=plain_params(variant.settings.params),
        rows=run.outline.rows,
        judged=count,
        answered=answered,
        failed=failed,
        pending=states.size - answered - failed,
        cut_off=totals.cut_off,
        accuracy=accuracy,
        interval=None if accuracy is None else wilson_interval(accuracy, count),
        accuracy_norm=float(normed[judged].mean()) if count and normed is not None else None,
        perplexity=math.exp(surprisal) if task.target and answered and surprisal < 700 else None,
        latency=Latency(*np.percentile(seconds, [50, 95]).tolist()) if len(seconds) else None,
        prompt_tokens=total("prompt_tokens"),
        completion_tokens=total("completion_tokens"),
        dollars=total("dollars"),
        calibration=_calibration(board.confidences[:, at], states)
        if task.ranks and count
        else None,
        confusion=_confusion(totals, run.outline.labels),
        changes=None if run.before is None else _changes(scores, run.before[:, at]),
        votes=_votes(dict(run.votes), board.answers[:, :, 0], at) if run.votes else None,
        notices=list(totals.notices),
        error=board.last_errors[at] if failed else None,
    )


def _calibration(confidences: NDArray[np.float32], states: NDArray[np.int8]) -> CalibrationSummary:
    judged = states >= State.WRONG
    bins, error = calibration(confidences[judged], states[judged] == State.RIGHT)
    return CalibrationSummary(error, [each._asdict() for each in bins])


def _confusion(totals: Totals, labels: tuple[str, ...]) -> list[Confusion]:
    return [
        Confusion(labels[expected], None if given == OTHER_LABEL else labels[given], count)
        for (expected, given), count in sorted(totals.confusion.items())
    ]


def _changes(now: NDArray[np.float64], before: NDArray[np.float64]) -> Changes | None:
    if not (rows := int((~np.isnan(now - before)).sum())):
        return None
    fixed, broke = int((now > before).sum()), int((now < before).sum())
    return Changes(fixed, broke, sign_test(fixed, broke), rows)


def _votes(votes: dict[int, int | None], answers: NDArray[np.uint32], variant: int) -> Votes:
    """Count a variant's wins, which include those of another that gave the same reply."""
    winners = {row: winner for row, winner in votes.items() if winner is not None}
    wins = int(sum(answers[row, won] == answers[row, variant] for row, won in winners.items()))
    ties = len(votes) - len(winners)
    if not (count := len(winners)):
        return Votes(0, 0, ties, None, None)
    return Votes(wins, count, ties, wins / count, wilson_interval(wins / count, count))


def _paired_tests(scores: NDArray[np.float64]) -> list[PairedTest]:
    tests = []
    for first, second in combinations(range(scores.shape[1]), 2):
        gaps = scores[:, first] - scores[:, second]
        if len(gaps := gaps[~np.isnan(gaps)]):
            wins = int((gaps > 0).sum()), int((gaps < 0).sum())
            p = sign_test(*wins)
            tests.append(PairedTest((first, second), len(gaps), wins, float(gaps.mean()), p, None))
    for test, p in zip(tests, holm([test.p for test in tests]), strict=True):
        test.p = p
        # With repeats, the one that wins more rows could still have the lower accuracy.
        if p < SIGNIFICANCE and (test.wins[0] - test.wins[1]) * test.difference > 0:
            test.better = test.variants[test.difference < 0]
    return tests
