"""The statistics of a set, against SciPy's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from playground.analysis.statistics import calibration, holm, sign_test, wilson_interval

COUNTS = st.integers(0, 30) | st.integers(0, 500_000)


@given(COUNTS, COUNTS.filter(bool), st.booleans())
def test_the_interval_is_wilsons(one, other, swapped):
    right, count = other if swapped else one, one + other
    expected = stats.binomtest(right, count).proportion_ci(method="wilson")
    assert wilson_interval(right / count, count) == pytest.approx(tuple(expected), abs=1e-9)


@given(COUNTS, st.integers(-1500, 1500))
def test_the_paired_test_is_the_exact_binomial_one(wins, gap):
    losses = max(0, wins + gap)
    expected = stats.binomtest(wins, wins + losses).pvalue if wins + losses else 1
    assert sign_test(wins, losses) == pytest.approx(expected, rel=1e-6, abs=1e-290)


def test_holm_steps_down_and_keeps_the_order():
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


def test_calibration_bins_as_scipy_does():
    dice = np.random.default_rng(1)
    confidences = np.append(dice.random(500), 1).astype(np.float32)
    correct = dice.random(501) < confidences**2
    accuracy, sure, sizes = (
        stats.binned_statistic(confidences, values, how, 10, (0, 1)).statistic
        for values, how in ((correct, "mean"), (confidences, "mean"), (correct, "count"))
    )
    bins, error = calibration(confidences, correct)
    assert [each.accuracy for each in bins] == pytest.approx(accuracy)
    assert error == pytest.approx(np.average(abs(sure - accuracy), weights=sizes), abs=1e-6)
