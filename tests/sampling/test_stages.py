"""The tables of stages, which are the only place that names a sampling parameter's effect."""

import numpy as np
import pytest

from playground.core.params import PARAMS
from playground.providers.local.interface import sampler_support
from playground.sampling import sampler
from playground.sampling.lens import estimate_distribution, left_out, sample_shares


def test_local_models_take_their_defaults_from_the_stages():
    support = sampler_support(None, {})
    assert sampler.DEFAULTS.keys() <= PARAMS.keys()
    assert {name: support[name].default for name in sampler.DEFAULTS} == sampler.DEFAULTS


def test_the_values_that_need_no_notice_are_those_at_which_a_stage_is_off():
    off = {name: param.off for name, param in PARAMS.items() if param.off is not None}
    assert off
    assert off.items() <= sampler.DEFAULTS.items()
    assert not any(stage.is_on(sampler.DEFAULTS) for stage in sampler.STAGES if stage.defaults)


def test_a_new_stage_reaches_the_sampler_and_the_lens(monkeypatch):
    def epsilon(logits, weights, params):
        return np.flatnonzero(weights / weights.sum() >= params["epsilon"])

    stage = sampler.Stage(epsilon, {"epsilon": 0}, lambda params: params["epsilon"] > 0)
    monkeypatch.setattr(sampler, "CUTOFF_STAGES", (*sampler.CUTOFF_STAGES, stage))
    logprobs = np.log([0.6, 0.3, 0.1], dtype=np.float32)
    assert sampler.Sampler({"epsilon": 0.2}).candidates(logprobs).ids.tolist() == [0, 1]
    shares = sample_shares(estimate_distribution(logprobs, logprobs[-1]), {"epsilon": 0.2}).shares
    assert shares[:3] == pytest.approx([2 / 3, 1 / 3, None])


def test_the_lens_names_the_stages_that_top_logprobs_cannot_feed():
    estimate = estimate_distribution([-0.5, -1.5], -1.5)
    params = {"dry_multiplier": 1, "top_n_sigma": 1, "repetition_penalty": 1.2}
    assert left_out(estimate, params) == ["repetition", "top-nσ", "DRY over the prompt"]
    assert left_out(estimate, {"top_n_sigma": -1, "repetition_penalty": 1}) == []
