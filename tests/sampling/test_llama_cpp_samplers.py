"""DRY, XTC and top-n-sigma against llama.cpp's own samplers, on the same logits and histories."""

import ctypes
import random
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.sampling.dry import RepeatPenalty
from playground.sampling.sampler import Sampler
from tests.conftest import need_llama

pytestmark = pytest.mark.models

SIZE = 400  # the first ids of the vocabulary, which hold its single bytes
_ROW = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])


class LlamaCpp:
    def __init__(self, api, vocabulary):
        self.api, self._vocabulary = api, vocabulary
        self.ids = {self.piece(token): token for token in range(SIZE)}

    def piece(self, token):
        buffer = ctypes.create_string_buffer(64)
        return buffer[: self.api.llama_token_to_piece(self._vocabulary, token, buffer, 64, 0, True)]

    def dry(self, params):
        breakers = [each.encode() for each in params.get("dry_sequence_breakers", '\n:"*')]
        last_n = params.get("dry_penalty_last_n", -1)
        return self.api.llama_sampler_init_dry(
            self._vocabulary, params["dry_multiplier"], params.get("dry_base", 1.75),
            params.get("dry_allowed_length", 2), 4096 if last_n < 0 else last_n,
            (ctypes.c_char_p * len(breakers))(*breakers), len(breakers),
        )  # fmt: skip

    @contextmanager
    def chain(self, *samplers, history=()):
        chain = self.api.llama_sampler_chain_init(self.api.llama_sampler_chain_default_params())
        try:
            for sampler in samplers:
                self.api.llama_sampler_chain_add(chain, sampler)
            for token in history:
                self.api.llama_sampler_accept(chain, token)
            yield chain
        finally:
            self.api.llama_sampler_free(chain)

    def apply(self, chain, logits):
        """Return the logits that the chain leaves, with -inf for a token that it drops."""
        rows = np.zeros(len(logits), _ROW)
        rows["id"], rows["logit"] = range(len(logits)), logits
        data = rows.ctypes.data_as(self.api.llama_token_data_p)
        array = self.api.llama_token_data_array(data, len(rows), -1, False)
        self.api.llama_sampler_apply(chain, ctypes.byref(array))
        kept = np.frombuffer(ctypes.string_at(array.data, array.size * _ROW.itemsize), _ROW)
        after = np.full(len(logits), -np.inf)
        after[kept["id"]] = kept["logit"]
        return after

    def shares(self, chain, logits):
        after = self.apply(chain, logits)
        return np.exp(after - np.logaddexp.reduce(after))


@pytest.fixture(scope="module")
def llama(request):
    need_llama()
    from playground.providers.local.gguf import backend

    model = backend._load(request.getfixturevalue("smol_gguf"), vocab_only=True)
    yield LlamaCpp(backend.llama, backend.llama.llama_model_get_vocab(model))
    backend.llama.llama_model_free(model)


def logits_of(seed):
    logits = np.random.default_rng(seed).normal(0, 3, SIZE).astype(np.float32)
    logits[seed % SIZE] = -np.inf
    return logits


def repetitive(llama, seed, length):
    """Return ids that repeat in short and long stretches, with breakers among them."""
    chance, text = random.Random(seed), ""
    while len(text) < length:
        start = chance.randrange(len(text) + 1)
        text += text[start : start + chance.randrange(14)] + chance.choice("aaabbbccc:\n")
    return [llama.ids[character.encode()] for character in text[:length]]


def ours(sampler, logits):
    ids, shares = sampler.candidates(logits)
    return np.bincount(ids, shares, len(logits))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dry_allowed_length": 0, "dry_penalty_last_n": 9},
        {"dry_allowed_length": 4, "dry_base": 1.1, "dry_sequence_breakers": ()},
        {"dry_allowed_length": 1, "dry_base": 1, "dry_penalty_last_n": 30},
        {"dry_sequence_breakers": ("cb", "a:a")},
        {"dry_penalty_last_n": 0},
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_dry_takes_the_same_from_each_logit_after_every_token(options, seed, llama):
    params, history = {"dry_multiplier": 0.8} | options, repetitive(llama, seed, 160)
    penalty, penalised = RepeatPenalty(params, llama.piece), 0
    penalty.extend(history[: 30 * seed])
    with llama.chain(llama.dry(params), history=history[: 30 * seed]) as chain:
        for token in history[30 * seed :]:
            logits = np.zeros(SIZE, np.float32)
            theirs = llama.apply(chain, logits)
            penalty.apply(logits)
            np.testing.assert_allclose(logits, theirs, rtol=1e-4)
            penalised += logits.any()
            penalty.extend([token])
            llama.api.llama_sampler_accept(chain, token)
    assert bool(penalised) == (options.get("dry_penalty_last_n") != 0)


@given(st.integers(0, 999), st.sampled_from([0.3, 1, 2.5]), st.sampled_from([0, 0.4, 1, 3]))
def test_top_n_sigma_keeps_the_same_tokens_at_any_temperature(llama, seed, sigmas, temperature):
    api, logits = llama.api, logits_of(seed)
    stages = api.llama_sampler_init_top_n_sigma(sigmas), api.llama_sampler_init_temp(temperature)
    with llama.chain(*stages) as chain:
        theirs = llama.shares(chain, logits)
    sampler = Sampler({"top_n_sigma": sigmas, "temperature": temperature})
    np.testing.assert_allclose(ours(sampler, logits), theirs, atol=1e-5)


@pytest.mark.parametrize("threshold", [0.02, 0.1, 0.3, 0.6])
@pytest.mark.parametrize(("temperature", "min_p"), [(0, 0.05), (0.5, 0), (1, 0.05), (2, 0)])
def test_the_whole_chain_is_in_the_same_order(threshold, temperature, min_p, llama):
    params = {
        "dry_multiplier": 3, "top_n_sigma": 1.5, "top_k": 12, "min_p": min_p,
        "xtc_probability": 1, "xtc_threshold": threshold, "temperature": temperature,
    }  # fmt: skip
    api, history = llama.api, [llama.ids[letter.encode()] for letter in "abcdabc"]
    with llama.chain(
        llama.dry(params),
        api.llama_sampler_init_top_n_sigma(1.5),
        api.llama_sampler_init_top_k(12),
        api.llama_sampler_init_min_p(min_p, 0),
        api.llama_sampler_init_xtc(1, threshold, 0, 1),
        api.llama_sampler_init_temp(temperature),
        history=history,
    ) as chain:
        for seed in range(20):
            logits = logits_of(seed)
            logits[llama.ids[b"d"]] = 13  # the likeliest, until DRY has had its turn
            sampler = Sampler(params, history, piece=llama.piece)
            np.testing.assert_allclose(
                ours(sampler, logits), llama.shares(chain, logits), atol=1e-5
            )


@pytest.mark.parametrize("temperature", [0, 1])
def test_xtc_strikes_as_often(temperature, llama):
    api, logits = llama.api, np.log(np.array([0.5, 0.25, 0.2, 0.05], np.float32))
    stages = api.llama_sampler_init_xtc(0.3, 0.1, 0, 1), api.llama_sampler_init_temp(temperature)
    with llama.chain(*stages) as chain:
        theirs = np.mean([llama.shares(chain, logits) for _ in range(3000)], axis=0)
    sampler = Sampler({"xtc_probability": 0.3, "temperature": temperature, "seed": 1})
    drawn = np.bincount([sampler.sample(logits) for _ in range(3000)], minlength=4) / 3000
    assert drawn == pytest.approx(theirs, abs=0.035)
