import numpy as np
import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st

from playground.analysis.confidence import format_percent, ramp_step
from playground.core.errors import ModelError
from playground.sampling.distribution import measure
from playground.sampling.sampler import Sampler

VOCABULARY = 300
settings = st.fixed_dictionaries(
    {},
    optional={
        "logit_bias": st.dictionaries(st.integers(1, VOCABULARY - 1), st.floats(-9, 9), min_size=1),
        "repetition_penalty": st.floats(0.5, 2),
        "temperature": st.floats(0.3, 2),
        "top_k": st.integers(1, 2 * VOCABULARY),
        "top_p": st.floats(0.01, 0.99),
        "min_p": st.floats(0, 0.99),
        "typical_p": st.floats(0.01, 0.99),
    },
)
PROCESSORS = {
    "logit_bias": lambda b: hf.SequenceBiasLogitsProcessor([[[t], v] for t, v in b.items()]),
    "repetition_penalty": hf.RepetitionPenaltyLogitsProcessor,
    "temperature": hf.TemperatureLogitsWarper,
    "top_k": hf.TopKLogitsWarper,
    "top_p": hf.TopPLogitsWarper,
    "min_p": hf.MinPLogitsWarper,
    "typical_p": hf.TypicalLogitsWarper,
}


def random_logits(seed):
    return np.random.default_rng(seed).normal(0, 3, VOCABULARY).astype(np.float32)


def dense(sampler, logits):
    ids, probabilities = sampler.candidates(logits)
    return np.bincount(ids, probabilities, len(logits))


@given(st.integers(0, 10**6), settings)
def test_the_sampler_agrees_with_transformers_logits_processors(seed, params):
    logits, prompt = random_logits(seed), list(range(0, VOCABULARY, 7))
    scores = torch.tensor(logits)[None]
    for name, processor in PROCESSORS.items():
        if name in params:
            scores = processor(params[name])(torch.tensor([prompt]), scores)
    np.testing.assert_allclose(
        dense(Sampler(params, prompt), logits), scores[0].softmax(-1), atol=1e-5
    )


def test_presence_and_frequency_count_the_reply_and_not_the_prompt():
    sampler = Sampler({"presence_penalty": 0.5, "frequency_penalty": 1}, prompt=[3])
    for token in (0, 0, 1):
        sampler.accept(token)
    weights = np.exp([-2.5, -1.5, 0, 0])
    assert dense(sampler, np.zeros(4, np.float32)) == pytest.approx(weights / weights.sum())


@pytest.mark.parametrize(
    "params",
    [{"temperature": 0}, {"temperature": 1e-40}, {"top_p": 0}, {"top_k": 1}, {"min_p": 1}],
)
def test_the_extremes_are_greedy(params):
    logits = random_logits(1)
    assert Sampler(params).sample(logits) == logits.argmax()


def test_draws_follow_the_distribution_and_a_seed_repeats_them():
    logits = np.log(np.array([0.6, 0.3, 0.1], np.float32))

    def draws(seed):
        sampler = Sampler({"seed": seed})
        return [sampler.sample(logits) for _ in range(3000)]

    assert draws(1) == draws(1) != draws(2)
    assert np.bincount(draws(1)) / 3000 == pytest.approx([0.6, 0.3, 0.1], abs=0.03)


@given(st.integers(0, 10**6), st.integers(0, VOCABULARY - 1), st.integers(1, 20))
def test_measuring_agrees_with_torch(seed, token, top_n):
    logits = random_logits(seed).round(1)  # ties, as half precision has
    reference = torch.distributions.Categorical(logits=torch.tensor(logits, dtype=torch.float64))
    order = reference.logits.argsort(descending=True, stable=True).tolist()
    measured = measure(logits, token, top_n)
    assert measured.logprob == pytest.approx(reference.logits[token].item(), abs=1e-5)
    assert measured.entropy == pytest.approx(reference.entropy().item(), abs=1e-4)
    assert measured.rank == order.index(token) + 1
    assert [other for other, _ in measured.top] == order[:top_n]


def test_impossible_tokens_are_no_alternatives():
    measured = measure(np.array([0, -np.inf, 0], np.float32), 2, top_n=10)
    assert [token for token, _ in measured.top] == [0, 2]
    assert measured.entropy == pytest.approx(np.log(2))


def test_the_ramp_goes_by_absolute_probability():
    steps = [ramp_step(np.log(p)) for p in (1, 0.91, 0.89, 0.5, 0.2, 0.05, 0.01)]
    assert steps == [0, 0, 1, 2, 3, 4, 5]


def test_percentages_never_round_to_certainty():
    shown = [format_percent(p) for p in (1, 0.99999, 0.412, 0.0042, 1e-9)]
    assert shown == ["100.0%", ">99.9%", "41.2%", "0.42%", "<0.01%"]


def test_suppressed_tokens_are_never_drawn_and_some_only_at_the_start():
    sampler = Sampler({"temperature": 0}, suppressed=[0, 99], suppressed_first=[1])
    logits = np.array([3, 2, 1], np.float32)
    assert [sampler.sample(logits) for _ in range(3)] == [2, 1, 1]


EVERY_STAGE = st.fixed_dictionaries(
    {"temperature": st.sampled_from([0, 1e-5, 0.7, 5])},
    optional={
        "repetition_penalty": st.sampled_from([0.01, 10]),
        "frequency_penalty": st.just(2),
        "top_k": st.sampled_from([1, 50]),
        "top_p": st.sampled_from([0, 0.9]),
        "min_p": st.just(0.1),
        "typical_p": st.sampled_from([0, 0.5]),
        "top_n_sigma": st.sampled_from([-1, 0.01, 2]),
        "xtc_probability": st.sampled_from([0.5, 1]),
        "xtc_threshold": st.sampled_from([0, 0.1]),
        "dry_multiplier": st.sampled_from([0.8, 100]),
        "dry_base": st.sampled_from([1, 100]),
        "dry_allowed_length": st.sampled_from([0, 2]),
    },
)


@pytest.mark.filterwarnings("error")
@given(st.sets(st.integers(1, VOCABULARY - 1), min_size=1, max_size=4), EVERY_STAGE)
def test_no_stage_draws_a_token_that_is_masked_or_banned(allowed, params):
    logits = np.full(VOCABULARY, -np.inf, np.float32)
    logits[[0, *allowed]] = [80, *random_logits(1)[list(allowed)]]
    sampler = Sampler(params | {"logit_bias": {0: -100}, "seed": 1}, [0, *[min(allowed)] * 200])
    ids, shares = sampler.candidates(logits)
    assert shares.sum() == pytest.approx(1, abs=1e-5)
    assert {*ids, *(sampler.sample(logits) for _ in range(10))} <= allowed


def test_banning_every_possible_token_is_an_error():
    with pytest.raises(ModelError, match="Lift a ban"):
        Sampler({"logit_bias": {0: -100}}).sample(np.array([1, -np.inf], np.float32))


def test_dry_finds_a_breaker_however_the_tokens_split_it():
    pieces = [b"a", b"xE", b"N", b"Dx", b"b", b"c"]

    def penalty(*breakers):
        params = {"dry_multiplier": 1, "dry_base": 2, "dry_sequence_breakers": breakers}
        sampler = Sampler(params, [0, 1, 2, 3, 4, 4, 5, 0, 1, 2, 3, 4, 4], piece=pieces.__getitem__)
        shares = dense(sampler, np.zeros(6, np.float32))
        return round(np.log(shares[0] / shares[5]))

    assert [penalty("none"), penalty("END"), penalty("c")] == [2**4, 2**0, 0]


@pytest.mark.parametrize(
    ("params", "drawn"),
    [
        ({}, [219, 183, 198, 9, 266, 199, 170, 103]),
        (
            {"top_k": 5, "min_p": 0.3, "repetition_penalty": 1.3, "logit_bias": {183: -100}},
            [219, 273, 291, 9, 266, 220, 170, 103],
        ),
    ],
)
def test_a_seed_gives_the_tokens_that_it_always_has(params, drawn):
    sampler = Sampler(params | {"seed": 7})
    assert [sampler.sample(random_logits(step)) for step in range(8)] == drawn


@pytest.mark.parametrize(("tail", "least", "most"), [(1e-9, 0, 0), (0.01, 3, 20)])
def test_the_tail_of_a_large_vocabulary_is_drawn_as_seldom_as_it_should_be(tail, least, most):
    logits = np.full(2**18, np.log(tail / 2**18), np.float32)
    logits[0] = np.log(1 - tail)
    sampler = Sampler({"temperature": 1, "seed": 0})
    assert least <= sum(sampler.sample(logits) > 0 for _ in range(1000)) <= most
