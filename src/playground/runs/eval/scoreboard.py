"""Every result's figures, in arrays that take a few bytes a cell and are quick to filter."""

import zlib
from collections import Counter
from copy import deepcopy
from enum import IntEnum, StrEnum

import numpy as np
from numpy.typing import NDArray

from playground.checks.verdicts import folded
from playground.runs.eval.record import Cell, NoVerdict, Result

UNSURE_BELOW = 0.6
_MOST_REMARKS = 20


class State(IntEnum):
    PENDING = 0
    FAILED = 1
    UNJUDGED = 2
    """The cell has an answer, and its row expects none."""
    NO_VERDICT = 3
    WRONG = 4
    RIGHT = 5


def state_of(result: Result | None) -> State:
    if result is None or result.error:
        return State.FAILED if result else State.PENDING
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


class Totals:
    """What one variant's answers add up to."""

    def __init__(self) -> None:
        self.sums: Counter[str] = Counter()
        self.known: Counter[str] = Counter()
        """For each sum, the number of answers that contributed to it."""
        self.cut_off = 0
        self.no_verdicts: Counter[NoVerdict] = Counter()
        self.confusion: Counter[tuple[int, int]] = Counter()
        self.notices: Counter[str] = Counter()

    def add(self, result: Result) -> None:
        for name in ("prompt_tokens", "completion_tokens", "dollars", "logprob", "target_tokens"):
            if (value := getattr(result, name)) is not None:
                self.sums[name] += value
                self.known[name] += 1
        self.cut_off += result.cut_off
        if result.no_verdict:
            self.no_verdicts[result.no_verdict] += 1
        if result.labels:
            self.confusion[result.labels] += 1
        for notice in result.notices:
            if notice in self.notices or len(self.notices) < _MOST_REMARKS:
                self.notices[notice] += 1


class Scoreboard:
    """Each array is indexed by row, variant and repeat. NaN is a figure that is not known."""

    def __init__(self, rows: int, variants: int, repeats: int) -> None:
        shape = (rows, variants, repeats)
        self.states = np.zeros(shape, np.int8)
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
        if result.expects_nothing or state_of(result) is State.UNJUDGED:
            self.expecting[cell.row] = False
        if result.error:
            self.states[cell] = State.FAILED
            self.last_errors[cell.variant] = result.error.message
            return
        self.answered += 1
        self.right_by_character[cell] = bool(result.correct_norm)
        self.confidences[cell] = np.nan if result.confidence is None else result.confidence
        self.seconds[cell] = np.nan if result.seconds is None else result.seconds
        self.answers[cell] = zlib.crc32(folded(result.answer).encode())
        self.totals[cell.variant].add(result)
        self.states[cell] = state_of(result)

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
            cells = self.confidences < UNSURE_BELOW
        elif which is RowFilter.WRONG:
            cells = self.states == State.WRONG
        else:
            cells = (self.states == State.FAILED) | (self.states == State.NO_VERDICT)
        return np.asarray(cells.any(axis=(1, 2)))
