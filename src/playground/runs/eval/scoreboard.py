"""Every result's figures, in arrays that take a few bytes a cell and are quick to filter."""

import re
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import deepcopy
from enum import IntEnum, StrEnum

import numpy as np
from numpy.typing import NDArray

from playground.checks import NoVerdict, Opinion, Verdict
from playground.checks.verdicts import folded
from playground.runs.eval.record import Cell, Result

UNSURE_BELOW = 0.6
_MOST_REMARKS = 20
_KIND = re.compile(r"(?:not:)?[a-z-]{3,20}:")


class State(IntEnum):
    PENDING = 0
    FAILED = 1
    UNJUDGED = 2
    """The cell has an answer, and its row expects none."""
    NO_VERDICT = 3
    WRONG = 4
    RIGHT = 5


def state_of(result: Result | None) -> State:
    if result is None or result.error or result.unchecked:
        return State.FAILED if result and result.error else State.PENDING
    if result.no_verdict:
        return State.NO_VERDICT
    return {None: State.UNJUDGED, True: State.RIGHT, False: State.WRONG}[result.correct]


class RowFilter(StrEnum):
    WRONG = "wrong"
    UNSURE = "unsure"
    DISAGREE = "disagree"
    FAILED = "failed"
    """The rows that failed or got no verdict."""
    CHANGED = "changed"


class CheckTotals:
    """What one check's verdicts on one variant's answers add up to."""

    def __init__(self) -> None:
        self.verdicts: Counter[bool | None] = Counter()
        self.unsure = 0
        self.first_failure: tuple[int, str] | None = None
        """The first row that fails it, and the reason."""

    def add(self, row: int, verdict: Verdict) -> None:
        self.verdicts[verdict.passed] += 1
        self.unsure += bool(verdict.opinion and verdict.opinion.unsure)
        if verdict.passed is False and not (self.first_failure and self.first_failure[0] <= row):
            self.first_failure = row, verdict.reason


class JudgeTotals:
    """How often the judge agrees with the labels in the data, and with the user's marks."""

    def __init__(self, marks: Mapping[int, bool]) -> None:
        self.marks = dict(marks)
        self.labelled: dict[str, Counter[tuple[bool, bool]]] = {}
        """For each of the judge's checks, how often it met each label with each answer."""
        self.marked: dict[int, tuple[str, bool]] = {}
        """The check and the judge's answer for each question that has a mark, by its key."""
        self.dollars: float | None = 0.0

    def add(self, check: str, opinion: Opinion, label: bool | None = None) -> None:
        counts = self.labelled.setdefault(check, Counter())
        if opinion.yes is not None and label is not None:
            counts[label, opinion.yes] += 1
        elif opinion.yes is not None and opinion.key in self.marks:
            self.marked[opinion.key] = check, opinion.yes

    def answers(self, check: str) -> Counter[tuple[bool, bool]]:
        """Return how often the judge met each label or mark with each answer."""
        own = ((key, yes) for key, (name, yes) in self.marked.items() if name == check)
        marked = Counter((self.marks[key], yes) for key, yes in own if key in self.marks)
        return marked + self.labelled.get(check, Counter())


class Totals:
    """What one variant's answers add up to."""

    def __init__(self) -> None:
        self.sums: Counter[str] = Counter()
        self.known: Counter[str] = Counter()
        """For each sum, the number of answers that contributed to it."""
        self.cut_off = self.reused = 0
        self.checks: dict[str, CheckTotals] = {}
        self.no_verdicts: Counter[NoVerdict] = Counter()
        self.confusion: Counter[tuple[int, int]] = Counter()
        self.notices: Counter[str] = Counter()

    def add(self, result: Result) -> None:
        for name in ("prompt_tokens", "completion_tokens", "dollars", "logprob", "target_tokens"):
            if (value := getattr(result, name)) is not None:
                self.sums[name] += value
                self.known[name] += 1
        self.cut_off += result.cut_off
        self.reused += result.reused
        if result.no_verdict:
            self.no_verdicts[result.no_verdict] += 1
        if result.labels:
            self.confusion[result.labels] += 1
        for notice in result.notices:
            if notice in self.notices or len(self.notices) < _MOST_REMARKS:
                self.notices[notice] += 1


class Scoreboard:
    """Each array is indexed by row, variant and repeat. NaN is a figure that is not known."""

    def __init__(
        self, shape: tuple[int, int, int], checks: Sequence[str], marks: Mapping[int, bool]
    ) -> None:
        """`checks` are those with a pass rate of their own. Others are counted by their kind."""
        rows, variants, _ = shape
        self.states = np.zeros(shape, np.int8)
        self.unchecked = np.zeros(shape, np.bool_)
        """Whether each cell has its reply, and lacks only its checks."""
        self.judge_is_unsure = np.zeros(shape, np.bool_)
        self.judge = JudgeTotals(marks)
        self.checks = tuple(checks)
        self.right_by_character = np.zeros(shape, np.bool_)
        self.confidences = np.full(shape, np.nan, np.float32)
        self.seconds = np.full(shape, np.nan, np.float32)
        self.answers = np.zeros(shape, np.uint32)
        """A hash of each answer."""
        self.expecting = np.ones(rows, np.bool_)
        """Whether each row expects an answer. This is assumed until a result shows otherwise."""
        self.totals = [Totals() for _ in range(variants)]
        self.last_errors = [""] * variants
        self.answered = 0
        self.failed = 0

    def add(self, cell: Cell, result: Result) -> None:
        """Record the result of a cell that was pending or had failed."""
        self.failed += bool(result.error) - int(self.states[cell] == State.FAILED)
        self.unchecked[cell] = result.unchecked
        if result.expects_nothing or state_of(result) is State.UNJUDGED:
            self.expecting[cell.row] = False
        if result.error:
            self.last_errors[cell.variant] = result.error.message
        if result.error or result.unchecked:
            self.states[cell] = state_of(result)
            return
        self._add_checks(cell, result)
        self.answered += 1
        self.right_by_character[cell] = bool(result.correct_norm)
        self.confidences[cell] = np.nan if result.confidence is None else result.confidence
        self.seconds[cell] = np.nan if result.seconds is None else result.seconds
        self.answers[cell] = zlib.crc32(folded(result.answer).encode())
        self.totals[cell.variant].add(result)
        self.states[cell] = state_of(result)

    def counted_as(self, check: str) -> str:
        """Return the name under which a check has its pass rate."""
        if check in self.checks:
            return check
        kind = _KIND.match(check)
        return f"{kind[0]}…" if kind else "other checks of the rows"

    def _add_checks(self, cell: Cell, result: Result) -> None:
        totals, judge = self.totals[cell.variant].checks, self.judge
        labelled = {each.opinion.key for each in result.labelled}
        for verdict in result.checks:
            if (name := self.counted_as(verdict.check)) not in totals:
                totals[name] = CheckTotals()
            totals[name].add(cell.row, verdict)
            if opinion := verdict.opinion:
                self.judge_is_unsure[cell] |= opinion.unsure
                if opinion.key not in labelled:
                    judge.add(name, opinion)
        for each in result.labelled:
            judge.add(self.counted_as(each.check), each.opinion, each.label)
        is_known = judge.dollars is not None and result.judge_dollars is not None
        if result.labelled or any(verdict.opinion for verdict in result.checks):
            judge.dollars = (judge.dollars or 0) + (result.judge_dollars or 0) if is_known else None

    def snapshot(self) -> "Scoreboard":
        """Return a copy, which another thread can sum up while results go on arriving."""
        return deepcopy(self)

    def row_scores(self, by_character: bool = False) -> NDArray[np.float64]:
        """Return the share of each row's repeats that each variant got right, or NaN for none."""
        right = self.right_by_character if by_character else self.states == State.RIGHT
        judged = (self.states >= State.WRONG).sum(axis=2)
        scores = np.full(judged.shape, np.nan)
        np.divide(right.sum(axis=2), judged, out=scores, where=judged > 0)
        return scores

    def row_ranges(self, rows: slice = slice(None)) -> NDArray[np.float64]:
        """Return the least and the most that each row and variant can score, on the last axis.

        A repeat that failed, is pending or has no verdict may be either. A row that expects nothing
        has NaN.
        """
        states = self.states[rows]
        ranges = np.stack([states == State.RIGHT, states != State.WRONG], axis=-1).mean(axis=2)
        return np.where(self.expecting[rows, None, None], ranges, np.nan)

    def rows_where(self, which: RowFilter) -> NDArray[np.bool_]:
        """Return whether each row has a cell of this kind, or two that disagree."""
        if which is RowFilter.DISAGREE:
            answered = self.states >= State.UNJUDGED
            lowest = self.answers.min(axis=(1, 2), where=answered, initial=2**32 - 1)
            cells = answered & (self.answers != lowest[:, None, None])
        elif which is RowFilter.UNSURE:
            cells = (self.confidences < UNSURE_BELOW) | self.judge_is_unsure
        elif which is RowFilter.WRONG:
            cells = self.states == State.WRONG
        else:
            cells = (self.states == State.FAILED) | (self.states == State.NO_VERDICT)
        return np.asarray(cells.any(axis=(1, 2)))
