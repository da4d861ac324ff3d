"""One tiny model of each family against a plain forward pass. `make sweep` tries them all."""

import json
from unittest.mock import patch

import pytest
import torch
import transformers

from playground.core.messages import Message
from playground.core.request import Mode, Request
from playground.providers.local.transformers.shortcuts import LEVELS, Level
from tests.support.plain_pass import TOLERANCE, PlainModel, compare, load_plain, loaded, text_of
from tests.support.tiny_models import save_tiny

pytestmark = pytest.mark.slow

ROPE = {"rope_theta": 10000.0, "factor": 8.0}
ORIGINAL = {"original_max_position_embeddings": 64}
FACTORS = {"short_factor": [1.0] * 8, "long_factor": [2.0 + n for n in range(8)]}
LONGROPE = ROPE | ORIGINAL | FACTORS | {"rope_type": "longrope"}
MSCALES = {"short_mscale": 1.0, "long_mscale": 1.4}
DYNAMIC = {"rope_parameters": ROPE | {"rope_type": "dynamic"}, "max_position_embeddings": 64}
YARN = ROPE | ORIGINAL | {"rope_type": "yarn"}

# The class, its settings, and the shortcuts that it must be seen to take.
STEPS, REUSE, BATCH, NONE = "stepped", "stepped reused", "stepped reused batched", ""
ALL = f"{BATCH} branched guessed"
FUSED = f"{REUSE} branched guessed fused"
FAMILIES = {
    "llama": ("LlamaForCausalLM", {}, FUSED),
    "yarn": ("Qwen3ForCausalLM", {"rope_parameters": YARN}, FUSED),
    "biases": ("Qwen2ForCausalLM", {}, FUSED),
    "layers without rope": ("SmolLM3ForCausalLM", {}, FUSED),
    "longrope": ("Phi3ForCausalLM", {"rope_parameters": LONGROPE, **ORIGINAL}, ALL),
    "rope with two scales": ("PhimoeForCausalLM", {"rope_parameters": YARN | MSCALES}, ALL),
    "dynamic rope": ("LlamaForCausalLM", DYNAMIC, REUSE),
    "learned positions": ("GPT2LMHeadModel", {}, ALL),
    "alibi": ("BloomForCausalLM", {}, BATCH),
    "a window over places": ("GPTNeoForCausalLM", {}, BATCH),
    "a window in every layer": ("MistralForCausalLM", {}, ALL),
    "a window that the model ignores": ("LlamaForCausalLM", {"sliding_window": 24}, ALL),
    "windows and soft caps": ("Gemma2ForCausalLM", {"final_logit_softcapping": 3.0}, REUSE),
    "chunked attention": ("Llama4ForCausalLM", {}, REUSE),
    "scaled logits": ("GraniteForCausalLM", {"logits_scaling": 0.5}, ALL),
    "experts": ("MixtralForCausalLM", {}, ALL),
    "latent attention": ("DeepseekV3ForCausalLM", {}, ALL),
    "mamba": ("MambaForCausalLM", {}, STEPS),
    "falcon_mamba": ("FalconMambaForCausalLM", {}, STEPS),
    "jamba": ("JambaForCausalLM", {}, STEPS),
    "limited time steps": ("Mamba2ForCausalLM", {"time_step_limit": (0.5, 100.0)}, NONE),
    "zamba2": ("Zamba2ForCausalLM", {"use_mem_rope": True}, NONE),
    "linear attention": ("Qwen3NextForCausalLM", {}, STEPS),
    "no cache": ("OpenAIGPTLMHeadModel", {}, NONE),
    "bidirectional": ("Gemma3ForCausalLM", {"use_bidirectional_attention": True}, "saw_ahead"),
    "not causal": ("LlamaForCausalLM", {"is_causal": False}, "saw_ahead"),
    "vision wrapper": ("Mistral3ForConditionalGeneration", {}, ALL),
    "encoder-decoder": ("T5ForConditionalGeneration", {}, STEPS),
}


def taken(found):
    return {name for name in (*ALL.split(), "fused", "saw_ahead") if getattr(found, name)}


@pytest.mark.parametrize(("name", "settings", "shortcuts"), FAMILIES.values(), ids=FAMILIES)
def test_a_family_agrees_with_the_plain_pass(name, settings, shortcuts, home):
    plain = load_plain(name, save_tiny(name, home / "m", **settings))
    assert plain.context_effect() > 25 * TOLERANCE
    with loaded(home / "m") as backend:
        found = compare(backend, plain)
    assert found.worst < TOLERANCE, found.errors
    assert taken(found) >= set(shortcuts.split())
    assert found.saw_ahead == ("saw_ahead" in shortcuts)


def test_the_comparison_sees_a_shortcut_that_is_not_exact(home):
    plain = load_plain("MambaForCausalLM", save_tiny("MambaForCausalLM", home / "m"))
    with patch.dict(LEVELS, mamba=Level.CHUNKS), loaded(home / "m") as backend:
        assert compare(backend, plain).errors["scoring"] > 0.1


def test_a_model_type_that_was_never_swept_takes_no_shortcut(home):
    plain = load_plain("MambaForCausalLM", save_tiny("MambaForCausalLM", home / "m"))
    with patch.dict(LEVELS, clear=True), loaded(home / "m") as backend:
        found = compare(backend, plain)
    assert (found.worst < TOLERANCE, taken(found)) == (True, set())
    assert "reads everything again" in backend.capabilities.summary


def test_a_model_that_rounds_by_the_pass_says_so(home):
    request = Request("", (Message.of("user", "abc"),), Mode.COMPLETION)
    with loaded(save_tiny("LlamaForCausalLM", home / "m")) as backend:
        assert not backend.encode(request, answering=False).notices
        backend._model.is_loaded_in_8bit = True  # as transformers marks one from bitsandbytes
        assert "8-bit" in backend.encode(request, answering=False).notices[0]


OWN_CODE = """
from transformers import LlamaForCausalLM

class Own(LlamaForCausalLM):
    def forward(self, input_ids, **options):
        output = super().forward(input_ids, **options)
        output.logits = output.logits * (1 + input_ids[0, 0] % 3)
        return output
"""


def test_remote_code_takes_no_shortcut_though_it_claims_a_known_type(home, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(home / "code"))
    folder = save_tiny("LlamaForCausalLM", home / "own")
    (folder / "own.py").write_text(OWN_CODE)
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoModelForCausalLM": "own.Own"}
    (folder / "config.json").write_text(json.dumps(config))
    auto = transformers.AutoModelForCausalLM
    with patch.dict(auto._model_mapping._extra_content):  # loading it registers it
        plain = PlainModel(auto.from_pretrained(folder, trust_remote_code=True))
        with loaded(folder, trust_remote_code=True) as backend:
            found = compare(backend, plain)
    assert (found.worst < TOLERANCE, taken(found)) == (True, set())


def test_the_client_scores_past_the_original_context_as_one_pass_does(python_client, home):
    folder = save_tiny("Phi3ForCausalLM", home / "m", rope_parameters=LONGROPE, **ORIGINAL)
    client = python_client(transformers={"device": "cpu"})
    tokens = client.score(f"transformers:{folder}", text_of(300), mode="completion").tokens
    ids = [token.id for token in tokens]
    rows = load_plain("Phi3ForCausalLM", folder).logprobs(ids)
    expected = rows[torch.arange(299), ids[1:]].tolist()
    assert [token.logprob for token in tokens[1:]] == pytest.approx(expected, abs=TOLERANCE)
