"""What a run's results add up to. Scripts read these fields as JSON: add, but change none."""

import math
from itertools import combinations
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, Struct, convert, structs
from numpy.typing import NDArray

from playground.analysis.statistics import (
    SIGNIFICANCE,
    Interval,
    calibration,
    holm,
    sign_test,
    wilson_interval,
)
from playground.checks import NoVerdict
from playground.core.params import plain_params
from playground.runs.eval.baseline import sure_changes
from playground.runs.eval.judging import OTHER_LABEL
from playground.runs.eval.scoreboard import CheckTotals, Scoreboard, State, Totals
from playground.runs.eval.set_run import SetRun

_LARGEST_EXPONENT = 700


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
    """This is None for an answer that matches no label."""
    count: int


class Changes(Struct):
    fixed: int
    broke: int
    p: float
    rows: int
    """The rows that were judged in both runs."""
    unjudged: int
    """The rows of both runs that lack a verdict in either."""
    settled: bool
    """Whether `p` stays on the same side of 0.05 whatever the unjudged rows' verdicts are."""
    may_have_broken: int
    """The rows that were right and now lack a verdict, or that may be a right row, reworded."""


class Agreement(Struct):
    """How often the judge gave the answer that a label or a mark says is right."""

    agreed: int
    labelled: int
    rate: float
    interval: Interval
    labelled_yes: int
    false_yes: int
    """How often it said yes where the right answer is no."""
    false_no: int

    @property
    def beats_a_constant(self) -> bool:
        """Whether it agrees more often than a judge would that always gave one answer."""
        return self.agreed > max(self.labelled_yes, self.labelled - self.labelled_yes)


class JudgeSummary(Struct):
    model: str
    agreement: Agreement | None
    """That of the check on which it agrees least, or None unless every check has labels."""
    checks: dict[str, Agreement | None]
    dollars: float | None


class RowReason(Struct):
    row: int
    reason: str


class CheckSummary(Struct):
    check: str
    pass_rate: float | None
    interval: Interval | None
    passed: int
    judged: int
    no_verdict: int
    unsure: int
    """How many of its verdicts are a judge's, and unsure."""
    agreement: Agreement | None
    first_failure: RowReason | None


class Votes(Struct):
    wins: int
    votes: int
    """The votes that were not ties."""
    ties: int
    rate: float | None
    interval: Interval | None


class _StatedChanges(Struct):
    fixed: int
    broke: int
    p: Annotated[float, Meta(ge=0, le=1)]
    rows: int | None = None
    unjudged: int | None = None
    settled: bool = True
    may_have_broken: int = 0


class StatedFigures(Struct):
    """The figures of a variant that cannot be worked out from an earlier release's export."""

    accuracy_norm: float | None = None
    token_perplexity: float | None = None
    changes: _StatedChanges | None = None
    votes: Votes | None = None
    confusion: list[Confusion] = []


class VariantSummary(Struct):
    label: str
    model: str
    system: str | None
    params: dict[str, object]
    rows: int
    judged: int
    """The number of rows from which the accuracy is computed."""
    answered: int
    failed: int
    pending: int
    cut_off: int
    accuracy: float | None
    interval: Interval | None
    accuracy_norm: float | None
    perplexity: float | None
    """Per row, as lm-evaluation-harness has it. On screen it is the inverse probability."""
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
    accuracy_range: Interval | None
    """The bounds on its accuracy, if all unjudged requests were wrong or all were right."""
    no_verdict: int
    no_verdict_reasons: dict[NoVerdict, int]
    token_perplexity: float | None
    checks: list[CheckSummary]
    reused: int
    judge_agreement: Agreement | None

    @property
    def is_open(self) -> bool:
        """Whether rows that have not been judged could change its accuracy."""
        return bool(self.accuracy_range and self.accuracy_range.low < self.accuracy_range.high)

    def reaches(self, accuracy: float) -> bool:
        """Return whether the variant reaches an accuracy even if unjudged rows are wrong."""
        return (self.accuracy_range.low if self.accuracy_range else 0) >= accuracy


class PairedTest(Struct):
    variants: tuple[int, int]
    rows: int
    """The rows on which both were judged."""
    wins: tuple[int, int]
    difference: float
    """The first one's accuracy less the second's, on those rows."""
    p: float
    """The p-value, corrected for multiple comparisons."""
    better: int | None
    settled: bool = True
    """Whether `better` would be the same however the unjudged rows came out."""


class Summary(Struct):
    variants: list[VariantSummary]
    comparisons: list[PairedTest]
    judge: JudgeSummary | None

    def under(self, accuracy: float | None) -> list[VariantSummary]:
        """Return the variants that are not sure to reach an accuracy, if one is given."""
        return [each for each in self.variants if not each.reaches(accuracy or 0)]

    @property
    def lacks_an_accuracy(self) -> bool:
        """Whether some variant's replies came, and none got a verdict, or none from one check."""
        figures: list[VariantSummary | CheckSummary] = [*self.variants]
        figures += (check for variant in self.variants for check in variant.checks)
        return any(each.no_verdict and not each.judged for each in figures)

    def beaten_by(self, variant: int) -> list[int]:
        """Return the variants that this one is significantly better than."""
        won = (test for test in self.comparisons if test.better == variant)
        return [sum(test.variants) - variant for test in won]


def summarise(run: SetRun, board: Scoreboard | None = None) -> Summary:
    """Sum up the results so far, or those of a snapshot of the board. It reads only memory."""
    board = board or run.board
    scores, ranges = board.row_scores(), board.row_ranges()
    normed = board.row_scores(by_character=True) if run.outline.task.ranks else None
    regressed = run.regressed(board).sum(axis=0).tolist()
    variants = [
        _summarise_variant(
            run,
            board,
            at,
            scores[:, at],
            ranges[:, at],
            None if normed is None else normed[:, at],
            regressed[at],
        )
        for at in range(len(run.variants))
    ]
    judge = _summarise_judge(run.outline.task.judge, board) if run.outline.task.judge else None
    for variant in variants:
        variant.judge_agreement = judge.agreement if judge else None
    for at, stated in enumerate(convert(run.stated, list[StatedFigures])):
        variants[at] = structs.replace(variants[at], **structs.asdict(stated))
    return Summary(variants, _paired_tests(scores, ranges), judge)


def _summarise_judge(model: str, board: Scoreboard) -> JudgeSummary:
    checks = {name: _agreement(board, name) for name in board.judge.labelled}
    measured = [each for each in checks.values() if each]
    weakest = min(measured, key=lambda each: each.rate, default=None)
    dollars = board.judge.dollars if checks else None
    return JudgeSummary(model, weakest if len(measured) == len(checks) else None, checks, dollars)


def _agreement(board: Scoreboard, check: str) -> Agreement | None:
    if not (counts := board.judge.answers(check)):
        return None
    total, false_yes, false_no = counts.total(), counts[False, True], counts[True, False]
    agreed = total - false_yes - false_no
    interval = wilson_interval(agreed / total, total)
    labelled_yes = counts[True, True] + false_no
    return Agreement(agreed, total, agreed / total, interval, labelled_yes, false_yes, false_no)


def _summarise_check(board: Scoreboard, name: str, totals: CheckTotals) -> CheckSummary:
    passed, judged = totals.verdicts[True], totals.verdicts[True] + totals.verdicts[False]
    rows = math.ceil(judged / board.states.shape[2])  # a row's repeats are not independent
    return CheckSummary(
        name,
        passed / judged if judged else None,
        wilson_interval(passed / judged, rows) if judged else None,
        passed,
        judged,
        totals.verdicts[None],
        totals.unsure,
        _agreement(board, name),
        RowReason(*totals.first_failure) if totals.first_failure else None,
    )


def _summarise_variant(
    run: SetRun,
    board: Scoreboard,
    at: int,
    scores: NDArray[np.float64],
    ranges: NDArray[np.float64],
    normed: NDArray[np.float64] | None,
    regressed: int,
) -> VariantSummary:
    variant, task = run.variants[at], run.outline.task
    states, totals, judged = board.states[:, at], board.totals[at], ~np.isnan(scores)
    count, failed = int(judged.sum()), int((states == State.FAILED).sum())
    answered = int((states >= State.UNJUDGED).sum())
    accuracy = float(scores[judged].mean()) if count else None
    seconds = board.seconds[:, at][~np.isnan(board.seconds[:, at])]

    def total(name: str) -> int | None:
        """Return a sum, or None if any answer lacks that figure."""
        return totals.sums[name] if 0 < answered == totals.known[name] else None

    def perplexity(per: int | None) -> float | None:
        surprisal = -(total("logprob") or 0) / per if task.target and per else math.inf
        return math.exp(surprisal) if surprisal < _LARGEST_EXPONENT else None

    return VariantSummary(
        label=variant.reported_label,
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
        perplexity=perplexity(answered),
        latency=Latency(*np.percentile(seconds, [50, 95]).tolist()) if len(seconds) else None,
        prompt_tokens=total("prompt_tokens"),
        completion_tokens=total("completion_tokens"),
        dollars=total("dollars"),
        calibration=_calibration(board.confidences[:, at], states)
        if task.ranks and count
        else None,
        confusion=_confusion(totals, run.outline.labels),
        changes=None if run.before is None else _changes(ranges, run.before[:, at], regressed),
        votes=_votes(dict(run.votes), board.answers[:, :, 0], at) if run.votes else None,
        notices=list(totals.notices),
        error=board.last_errors[at] if failed else None,
        accuracy_range=_accuracy_range(states[board.expecting]) if task.judges else None,
        no_verdict=totals.no_verdicts.total(),
        no_verdict_reasons=dict(totals.no_verdicts),
        token_perplexity=perplexity(total("target_tokens")),
        checks=[
            _summarise_check(board, name, totals.checks[name])
            for name in dict.fromkeys([*board.checks, *sorted(totals.checks)])
            if name in totals.checks
        ],
        reused=totals.reused,
        judge_agreement=None,
    )


def _accuracy_range(states: NDArray[np.int8]) -> Interval | None:
    if not states.size:
        return None
    return Interval(float((states == State.RIGHT).mean()), float((states != State.WRONG).mean()))


def _calibration(confidences: NDArray[np.float32], states: NDArray[np.int8]) -> CalibrationSummary:
    judged = states >= State.WRONG
    bins, error = calibration(confidences[judged], states[judged] == State.RIGHT)
    return CalibrationSummary(error, [each._asdict() for each in bins])


def _confusion(totals: Totals, labels: tuple[str, ...]) -> list[Confusion]:
    return [
        Confusion(labels[expected], None if given == OTHER_LABEL else labels[given], count)
        for (expected, given), count in sorted(totals.confusion.items())
    ]


def _changes(
    now: NDArray[np.float64], before: NDArray[np.float64], regressed: int
) -> Changes | None:
    """Compare two `row_ranges` of one variant."""
    matched = ~np.isnan(now - before)[:, 0]
    if not matched.any():
        return None
    now, before = now[matched], before[matched]
    changes, widths = sure_changes(now, before), np.ptp([now, before], axis=-1)
    fixed, broke = int((changes > 0).sum()), int((changes < 0).sum())
    rows, unjudged = int((widths < 1).all(axis=0).sum()), int(widths.any(axis=0).sum())
    outcomes = {lead.side * (lead.p < SIGNIFICANCE) for lead in _extremes(now, before)}
    p, is_settled = sign_test(fixed, broke), len(outcomes) == 1
    return Changes(fixed, broke, p, rows, unjudged, is_settled, regressed - broke)


def _votes(votes: dict[int, int | None], answers: NDArray[np.uint32], variant: int) -> Votes:
    """Count a variant's wins, which include those of another that gave the same reply."""
    winners = {row: winner for row, winner in votes.items() if winner is not None}
    wins = int(sum(answers[row, won] == answers[row, variant] for row, won in winners.items()))
    ties = len(votes) - len(winners)
    if not (count := len(winners)):
        return Votes(0, 0, ties, None, None)
    return Votes(wins, count, ties, wins / count, wilson_interval(wins / count, count))


class _Lead(NamedTuple):
    side: int
    """1 if the first of two is ahead, -1 if the second is, or else 0."""
    p: float


def _lead(gaps: NDArray[np.float64]) -> _Lead:
    gaps = gaps[~np.isnan(gaps)]
    wins, losses = int((gaps > 0).sum()), int((gaps < 0).sum())
    # With repeats, the one that wins more rows could still have the lower accuracy.
    is_ahead = (wins - losses) * gaps.sum() > 0
    return _Lead(int(np.sign(wins - losses)) if is_ahead else 0, sign_test(wins, losses))


def _extremes(first: NDArray[np.float64], second: NDArray[np.float64]) -> tuple[_Lead, _Lead]:
    """Return the bounds on the lead, as unjudged rows favour the second variant or the first."""
    return _lead(first[:, 0] - second[:, 1]), _lead(first[:, 1] - second[:, 0])


def _paired_tests(scores: NDArray[np.float64], ranges: NDArray[np.float64]) -> list[PairedTest]:
    tests, extremes = [], []
    for first, second in combinations(range(scores.shape[1]), 2):
        gaps = scores[:, first] - scores[:, second]
        if len(gaps := gaps[~np.isnan(gaps)]):
            wins = int((gaps > 0).sum()), int((gaps < 0).sum())
            p = sign_test(*wins)
            tests.append(PairedTest((first, second), len(gaps), wins, float(gaps.mean()), p, None))
            extremes.append(_extremes(ranges[:, first], ranges[:, second]))
    # Holm's p grows with every p that goes in, so these two bound it for every outcome.
    most = holm([max(a.p, b.p) if a.side == b.side else 1.0 for a, b in extremes])
    least = holm([min(a.p, b.p) for a, b in extremes])
    for at, p in enumerate(holm([test.p for test in tests])):
        test, (worst, best) = tests[at], extremes[at]
        test.p = p
        if most[at] < SIGNIFICANCE and worst.side:
            test.better = test.variants[worst.side < 0]
        else:
            test.settled = least[at] >= SIGNIFICANCE or not (worst.side or best.side)
    return tests
