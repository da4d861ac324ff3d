"""The lens and patching, against plain hooks and published figures."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import playground
from playground.core.layers import Text
from playground.runs.layers.alignment import align
from playground.runs.layers.record import Patching
from tests.api.test_in_memory import state_of
from tests.cli.test_run import run
from tests.support.bench import GPT2
from tests.support.training import tiny_pair

pytestmark = pytest.mark.slow

GIVING = "<|endoftext|>After John and Mary went to the store, {} gave a bottle of milk to"
RAW = {"mode": "completion"}


@pytest.fixture
def pair(home):
    return tiny_pair(home / "tiny")


@pytest.fixture
def client(python_client):
    return python_client()


@given(st.lists(st.integers(0, 4), max_size=12), st.lists(st.integers(0, 4), max_size=12))
def test_an_alignment_keeps_the_order_and_the_shared_start(own, source):
    places = align([9, *own], [9, *source])
    paired = [each for each in places if each is not None]
    assert (len(places), places[0]) == (len(own) + 1, 0)
    assert paired == sorted({*paired})
    assert paired[-1] <= len(source)


@pytest.mark.models
def test_no_state_is_named_from_the_rounding_of_half_precision(client, fetch):
    def finding(dtype, *prompts, **tokens):
        model = f"transformers:{fetch(GPT2)},dtype={dtype}"
        found = client.layers(model, prompts[0], patch_from=prompts[1], **tokens, **RAW)
        return found.results[0].finding

    close = "She quickly walked to", "She slowly walked to"
    assert "restored at `·quickly`" in finding("float32", *close, target=" the", versus=" a")
    assert "Use dtype float32" in finding("bfloat16", *close, target=" the", versus=" a")
    far = GIVING.format("John"), GIVING.format("Mary")
    assert "restored at `·John`" in finding("bfloat16", *far, target=" John", versus=" Mary")


@pytest.mark.models
def test_the_published_pair_of_gpt2(client, fetch):
    names = {"target": " John", "versus": " Mary", "patch_from": GIVING.format("Mary")}
    found = client.layers(f"transformers:{fetch(GPT2)}", GIVING.format("John"), **names, **RAW)
    (result,) = found.results
    patching, second = result.patching, result.tokens.index(" gave") - 1
    assert (patching.own, patching.source) == pytest.approx((-2.738, 4.276), abs=0.002)
    assert patching.effects[0][second] == pytest.approx(patching.source, abs=0.002)
    assert {row[second - 1] for row in patching.effects} == {patching.own}
    assert (len(result.layers), len(patching.effects)) == (13, 12)
    assert "`·John` (token 10) in layers 0 to" in result.finding


def test_the_last_layer_is_the_models_own_output(client, home):
    pair = tiny_pair(home / "capped", name="Gemma2ForCausalLM", final_logit_softcapping=2.0)
    before = state_of(pair[0])
    (result,) = client.layers(pair, "Calm se", target="a", map=True, **RAW).results
    tokens = client.score(pair, "Calm sea").tokens
    assert result.layers[-1].logprob == pytest.approx(tokens[-1].logprob, abs=1e-4)
    own = [cell.logprob for cell in result.map[-1]]
    assert own == pytest.approx([token.top[0].logprob for token in tokens[1:]], abs=1e-4)
    assert [row[-1].text for row in result.map] == [each.top[0].text for each in result.layers]
    assert state_of(pair[0]) == before


def test_prompts_of_unequal_length_are_aligned_or_refused(client, pair):
    (result,) = client.layers(pair, "a big boat", patch_from="a red old boat", **RAW).results
    assert "".join(each or "_" for each in result.patching.source_tokens) == "a ___ boat"
    assert [each is None for each in result.patching.effects[1]].count(True) == 3
    with pytest.raises(playground.ModelError, match='from token 2 on, one has "xy" in 2'):
        client.layers(pair, "a xy", patch_from="a boat", **RAW)


def test_a_gap_that_patches_overshoot_names_no_state():
    patching = Patching(6.1, 6.3, "", "", Text([]), [], [])
    patching.add(0, [6.3])
    assert patching.share(0, 0) == pytest.approx(1)
    patching.add(1, [4.9])
    assert patching.share(0, 0) is None


def test_the_second_prompt_can_have_its_own_prefill(client, pair):
    found = client.layers(
        pair, "big", prefill="A big", target="a", patch_from="red", patch_prefill="A red"
    )
    (other,) = client.layers(pair, "red", prefill="A red", target="a").results
    assert found.results[0].patching.source == pytest.approx(other.layers[-1].logprob, abs=1e-5)


def test_a_long_prompt_is_patched_in_parts_with_the_same_figures(client, pair, monkeypatch):
    def effects():
        found = client.layers(pair, "a big boat", patch_from="a red boat", **RAW)
        return [each for row in found.results[0].patching.effects for each in row]

    whole = effects()
    monkeypatch.setattr("playground.providers.local.transformers.patching._MOST_TOKENS", 20)
    monkeypatch.setattr("playground.runs.layers.work._PLACES_AT_ONCE", 3)
    assert effects() == pytest.approx(whole, abs=1e-4)


def test_an_adapter_parts_from_its_base_after_its_block(client, pair):
    import peft

    config = peft.LoraConfig(layers_to_transform=[1], init_lora_weights=False, lora_alpha=64)
    tuned = peft.get_peft_model(pair[0], config), pair[1]
    models = [playground.without_adapter(*tuned), tuned]
    base, own = client.layers(models, "Calm", patch_from_first=True, **RAW).results
    assert (base.parts_at, own.parts_at, own.target) == (None, 2, base.target)
    assert own.patching.source == base.layers[-1].logprob
    assert own.patching.effects[1] == pytest.approx([own.patching.own] * 4, abs=1e-4)
    assert own.patching.effects[2][-1] != pytest.approx(own.patching.own, abs=1e-2)


@pytest.mark.parametrize("model", ["demo:bigram", "lab:a"])
def test_another_model_is_refused(model, client):
    with pytest.raises(playground.ModelError, match="transformers"):
        client.layers(model, "Calm")


def test_the_command_is_saved_and_exports_its_plots(pair, home):
    flags = ("--map", "--patch-from", "<i>old</i>", "--versus", "z", "-o", "a.html", "-o", "a.json")
    done = run("layers", "-m", "transformers:tiny", "<b>big</b>", *flags)
    assert (done.returncode, "not the model's belief" in done.stdout) == (0, True)
    page, found = (home / "a.html").read_text(), json.loads((home / "a.json").read_text())
    assert (page.count("<polyline"), "<b>big" in page, "<i>old" in page) == (4, False, False)
    assert json.loads(run("export", str(found["id"]), "--format", "json").stdout) == found
