"""The lens against the sampler that really draws a reply."""

import math
from dataclasses import replace

import numpy as np
import pytest

from playground.core.errors import UsageError
from playground.core.events import Alternative, Token
from playground.core.request import Mode
from playground.core.token_place import ANSWER, TokenPlace
from playground.providers.local.decoding.generate import decode
from playground.providers.local.decoding.kv_cache import KVCachePool
from playground.providers.local.demo.backend import DemoLoader
from playground.providers.local.interface import never
from playground.sampling.lens import estimated_at, left_out, sample_shares
from playground.sampling.sampler import Sampler
from playground.session import branching
from playground.session.lens import distributions, shaping_params
from tests.support.bench import ask
from tests.support.plain_pass import run_together

PROMPT = "The keeper of the boats and the keeper of the"
TOP = (Alternative(" a", math.log(0.5)), Alternative(" b", math.log(0.3)))
REMOTE = Token(" a", math.log(0.5), (*TOP, Alternative(" c", math.log(0.2))))


async def exact_at(workbench, reply, at, token=None):
    token = token or reply.tokens[at]
    spreads = distributions(workbench, reply, token, lambda: [*reply.tokens][:at])
    return [spread async for spread in spreads][1]


def real_draws(request, monkeypatch):
    """Decode in this process, and return the probabilities that each token was drawn with."""
    draws, candidates = [], Sampler.candidates

    def noting(sampler, *given):
        ids, shares = candidates(sampler, *given)
        draws.append(dict(zip(ids.tolist(), shares.tolist(), strict=True)))
        return ids, shares

    pool = KVCachePool(DemoLoader(request.model).load(print))
    with monkeypatch.context() as patch:
        patch.setattr(Sampler, "candidates", noting)
        run_together(pool, [decode(pool, request, never)])
    return draws


@pytest.mark.parametrize(
    "params",
    [
        {"repetition_penalty": 1.6},
        {"presence_penalty": -1.5, "frequency_penalty": 0.4, "top_k": 9},
        {"bias_text": {"the": -100.0, " sea": 6.0}, "logit_bias": {40: 7.0}},
        {"dry_multiplier": 2.0, "dry_allowed_length": 1, "dry_sequence_breakers": (",",)},
        {"top_n_sigma": 2.5, "xtc_probability": 0.4, "xtc_threshold": 0.05},
    ],
)
async def test_a_local_lens_gives_the_shares_that_were_drawn_with(params, bench, monkeypatch):
    workbench = bench("demo:bigram", seed=3, max_tokens=25, **params)
    workbench.params["logit_bias"] = {0: -100.0, **params.get("logit_bias", {})}  # never the end
    workbench.mode = Mode.COMPLETION
    reply = await ask(workbench, PROMPT)
    in_force, mattered = shaping_params(workbench, workbench.panes[0]), False
    draws = real_draws(reply.request, monkeypatch)
    for at, (token, drawn) in enumerate(zip(reply.tokens, draws, strict=True)):
        spread = await exact_at(workbench, reply, at)
        shares, survivors = sample_shares(spread, in_force)
        wanted = [
            drawn.get(each) and pytest.approx(drawn[each], abs=1e-4) for each in token.top_ids
        ]
        assert (shares[:10], survivors, left_out(spread, in_force)) == (wanted, len(drawn), [])
        without = {name: value for name, value in in_force.items() if name not in params}
        mattered |= sample_shares(spread, without).shares[:10] != wanted
    assert mattered


async def test_a_token_that_a_schema_ruled_out_has_no_share(bench):
    workbench = bench("demo:bigram", seed=3, max_tokens=2)
    reply = await ask(workbench, PROMPT)
    token = replace(reply.tokens[1], ruled_out=(0, 2))
    for spread in (estimated_at(token, []), await exact_at(workbench, reply, 1, token)):
        shares = sample_shares(spread, {}).shares
        allowed = 1 - math.exp(token.top[0].logprob) - math.exp(token.top[2].logprob)
        assert shares[:3] == [
            None,
            pytest.approx(np.exp(token.top[1].logprob) / allowed, 1e-3),
            None,
        ]


async def test_a_text_that_gets_its_bias_later_is_applied_where_it_is_listed(bench):
    workbench = bench("demo:bigram", seed=3, max_tokens=2)
    reply = await ask(workbench, PROMPT)
    spread = await exact_at(workbench, reply, 1)
    params = {"bias_text": {reply.tokens[1].top[0].text: -100, " zebra": 1}}
    assert sample_shares(spread, params).shares[0] is None
    assert left_out(spread, params) == ["text bias on unlisted tokens"]


@pytest.mark.parametrize(
    ("params", "changes", "names"),
    [
        ({"presence_penalty": 0.5, "frequency_penalty": 1}, [-2.5, -1.5, 0], []),
        ({"bias_text": {" c": 2, " z": 1}}, [0, 0, 2], ["text bias on unlisted tokens"]),
        ({"dry_multiplier": 3}, [0, -3, 0], ["DRY over the prompt"]),
        (
            {"repetition_penalty": 2, "top_n_sigma": 0.1, "logit_bias": {1: 9}},
            [0, 0, 0],
            ["logit bias", "repetition", "top-nσ"],
        ),
    ],
)
def test_a_remote_lens_applies_what_the_reply_tells_and_names_the_rest(params, changes, names):
    spread = estimated_at(REMOTE, [Token(text) for text in (" x", " a", " b", " x", " a")])
    weights = np.array([0.5, 0.3, 0.2]) * np.exp(changes)
    assert sample_shares(spread, params).shares[:3] == pytest.approx(weights / weights.sum(), 1e-4)
    assert left_out(spread, params) == names


def test_a_remote_lens_applies_a_bias_by_id_where_the_server_gave_ids():
    spread = estimated_at(replace(REMOTE, id=70, top_ids=(70, 80, 90)), [])
    params = {"logit_bias": {70: -100}}
    assert sample_shares(spread, params).shares[:3] == [None, *map(pytest.approx, (0.6, 0.4))]
    assert left_out(spread, params) == []


async def test_a_token_that_a_schema_ruled_out_cannot_be_branched_to(bench):
    workbench = bench("demo:bigram")
    reply, (pane,) = await ask(workbench, PROMPT), workbench.panes
    reply.apply(Token("{", -4, (Alternative("a", -1),), ruled_out=(0,)), 0)
    place = TokenPlace(ANSWER, len(reply.tokens) - 1)
    with pytest.raises(UsageError, match="rules this token out"):
        branching.branch(workbench, pane, pane.tree.current, place, 0)
