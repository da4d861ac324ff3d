import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.analysis.confidence import Measure, Peaks
from playground.analysis.divergence import first_difference
from playground.core.events import Alternative, Token
from playground.core.token_list import TokenList
from playground.sampling.lens import estimate_distribution, exact_distribution, sample_shares
from playground.sampling.sampler import Sampler

PIECES = st.lists(st.sampled_from(["a", "ab", "b", " ", "é", "è", "日本"]), max_size=8)
SAMPLING = st.fixed_dictionaries(
    {"temperature": st.sampled_from([0, 0.3, 1, 1.7])},
    optional={
        "top_k": st.integers(0, 30),
        "top_p": st.sampled_from([0, 0.37, 0.83, 1]),
        "min_p": st.sampled_from([0, 0.07, 0.4]),
    },
)


def listed(*tokens):
    result = TokenList()
    for token in tokens:
        result.append(token if isinstance(token, Token) else Token(token))
    return result


def rated(text, probability, **others):
    top = [(text, probability), *((name.replace("_", " "), p) for name, p in others.items())]
    return Token(text, math.log(probability), tuple(Alternative(t, math.log(p)) for t, p in top))


def distribution(seed, top_n):
    logits = np.random.default_rng(seed).normal(0, 2, 200).astype(np.float32)
    ids = np.argsort(-logits)[:top_n].tolist()
    return logits, ids, (logits - np.logaddexp.reduce(logits.astype(float)))[ids].tolist()


@given(st.lists(PIECES, min_size=2, max_size=4))
def test_the_first_difference_is_the_first_differing_byte_in_every_tokenization(replies):
    texts = ["".join(pieces).encode() for pieces in replies]
    found = first_difference([listed(*pieces) for pieces in replies])
    assert (found is None) == (len(set(texts)) == 1)
    if found:
        assert len({text[: found.offset] for text in texts}) == 1
        assert len({text[: found.offset + 1] for text in texts}) > 1
        for pieces, side in zip(replies, found.sides, strict=True):
            before, through = ("".join(pieces[:n]).encode() for n in (side.at, side.at + 1))
            assert len(before) == side.start <= found.offset
            assert found.offset < len(through) or side.token is None


def test_what_each_gave_the_others_choice():
    whole = listed(rated(" Canberra", 0.5, _Can=0.1, _Canada=0.2))
    split = listed(rated(" Can", 0.9), rated("ada", 0.6, ber=0.3, berra=0.05))
    other_split = listed(rated(" C", 0.9), rated("anada", 0.6))
    offers = [side.offers for side in first_difference([whole, split, other_split]).sides]
    assert [[offer and offer.text for offer in row] for row in offers] == [
        [" Canberra", " Can", " Canada"],
        ["ber", "ada", "ada"],
        [None, "anada", "anada"],
    ]


@given(st.integers(0, 999), st.integers(1, 12), SAMPLING)
def test_the_lens_with_every_logit_is_the_sampler(seed, top_n, params):
    logits, ids, logprobs = distribution(seed, top_n)
    drawn = dict(zip(*Sampler(params).candidates(logits), strict=True))
    shares, survivors = sample_shares(exact_distribution(logprobs, ids, logits), params)
    assert shares[:-1] == [pytest.approx(drawn[i], abs=1e-4) if i in drawn else None for i in ids]
    assert survivors == len(drawn)


@given(st.integers(0, 999), st.integers(1, 12), SAMPLING)
def test_the_lens_with_the_top_n_adds_up_and_keeps_the_unknown_mass(seed, top_n, params):
    logits, ids, logprobs = distribution(seed, top_n)
    spread = estimate_distribution(logprobs, logprobs[-1])
    assert sum(filter(None, sample_shares(spread, params).shares)) == pytest.approx(1, abs=1e-4)
    *raw, unknown = sample_shares(spread, {}).shares
    assert [*raw, unknown] == pytest.approx(
        [*np.exp(logprobs), 1 - np.exp(logprobs).sum()], abs=1e-4
    )
    within = {"temperature": params["temperature"], "top_k": top_n}
    exact = sample_shares(exact_distribution(logprobs, ids, logits), within).shares
    assert sample_shares(spread, within).shares == pytest.approx(exact, abs=1e-4)


@given(
    st.lists(st.none() | st.floats(-20, 0), max_size=200), st.integers(1, 30), st.integers(1, 50)
)
def test_each_cell_of_the_strip_is_the_peak_of_its_tokens_however_they_came(logprobs, most, step):
    tokens = TokenList()
    peaks = Peaks(tokens, most)
    for at in range(0, len(logprobs), step):
        for logprob in logprobs[at : at + step]:
            tokens.append(Token("a", logprob))
        peaks.catch_up()
    bits = [-1 if logprob is None else -logprob / math.log(2) for logprob in logprobs]
    stretches = [bits[at : at + peaks.span] for at in range(0, len(bits), peaks.span)]
    assert [cell.bits for cell in peaks.cells] == [max(each) for each in stretches]
    assert all(bits[cell.token] == cell.bits for cell in peaks.cells)
    assert len(peaks.cells) <= most


def test_each_measure_steps_on_what_is_known():
    top = tuple(Alternative(str(n), -2.0) for n in range(10))
    tokens = listed(Token("a", -0.01, rank=1, entropy=2.5), Token("b", -9, top), Token("c"))
    steps = {measure: [measure.step(tokens, at) for at in range(3)] for measure in Measure}
    assert steps == {"probability": [0, 5, None], "entropy": [3, None, None], "rank": [0, 5, None]}
