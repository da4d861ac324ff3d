"""Telling rounding from training, on seeded random weights and llama.cpp's own quantisers."""

import gguf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.core.inspection import TensorSample, Weights
from playground.runs.verify.evidence import first_edit, prompt_diff
from playground.runs.verify.stages.numbers import describe_changes
from playground.runs.verify.weights import Match, TensorMatch, WeightComparison, compare_weights

TYPES = [gguf.GGMLQuantizationType[name] for name in ("BF16", "F16", "Q8_0", "Q5_1", "Q4_0")]


def match_of(original, exported, kind):
    data = gguf.quantize(exported.astype(np.float32), kind)
    rounded, bits = gguf.dequantize(data, kind), 8 * data.nbytes / exported.size
    old = TensorSample(dict(enumerate(original.astype(np.float32))), 32)
    new = TensorSample(dict(enumerate(rounded)), bits)
    return compare_weights(Weights({"a.weight": old}), Weights({"a.weight": new})).tensors[0].match


@pytest.mark.parametrize("kind", TYPES, ids=lambda kind: kind.name)
@pytest.mark.parametrize("seed", range(5))
def test_rounding_is_told_from_a_change_far_smaller_than_it(kind, seed):
    dice = np.random.default_rng(seed)
    weights = dice.standard_t(3, (8, 2048))  # with outliers, as real weights have
    assert match_of(weights, weights, kind) is Match.ROUNDED
    assert match_of(weights, weights + dice.normal(0, 0.03, weights.shape), kind) is Match.CHANGED
    assert match_of(weights, dice.normal(size=weights.shape), kind) is Match.UNRELATED


def test_a_norm_that_is_stored_with_one_added_is_not_changed():
    norm = np.random.default_rng(0).normal(0, 0.3, (1, 256))
    assert match_of(norm, norm + 1, gguf.GGMLQuantizationType.F32) is Match.ROUNDED


TEXTS = st.lists(st.sampled_from(["<|a|>", "\n", " ", "user", "é", "\x1b"]), max_size=12).map(
    "".join
)


@given(TEXTS, TEXTS)
def test_any_difference_between_two_prompts_is_named_and_shown(one, other):
    before, removed, added = first_edit(one, other)
    assert (before + removed in one, before + added in other) == (True, True)
    assert bool(removed or added) == (one != other)
    lines = prompt_diff("", one, other).text.split("\n")[2:]
    assert any(line.startswith(("-", "+")) for line in lines) == (one != other)


@pytest.mark.parametrize(
    ("changed", "unrelated", "words"),
    [
        ("norm", 7, "7 of 10 tensors bear no likeness, and 1 more differ. It is another model"),
        ("norm", 2, "1 of 10 tensors differ by more than rounding, and 2 more could not be"),
        ("token_embd", 2, "and 2 other tensors could not be matched"),
        ("token_embd", 0, "its other weights agree"),
    ],
)
def test_tensors_that_bear_no_likeness_never_count_as_agreeing(changed, unrelated, words):
    matches = [Match.UNRELATED] * unrelated + [Match.ROUNDED] * (9 - unrelated)
    others = [TensorMatch(f"blk.{at}.ffn_up.weight", match, 0) for at, match in enumerate(matches)]
    found = WeightComparison([TensorMatch(f"{changed}.weight", Match.CHANGED, 1), *others], 8)
    assert words in describe_changes(found, "It", "the checkpoint", has_adapter=False)
