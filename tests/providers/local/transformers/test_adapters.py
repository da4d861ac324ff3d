"""PEFT adapters, against a plain pass of PEFT's own model."""

import json
import sys

import peft
import pytest

from playground.core.errors import ModelError
from tests.support.plain_pass import TOLERANCE, PlainModel, compare, load_plain, loaded
from tests.support.tiny_models import make_tokenizer, save_adapter, save_tiny

pytestmark = pytest.mark.slow

LLAMA = "LlamaForCausalLM"
TARGETS = {"target_modules": ["q_proj", "v_proj", "down_proj"], "task_type": "CAUSAL_LM"}


@pytest.fixture
def base(home):
    return save_tiny(LLAMA, home / "base")


def edit_config(folder, **changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("name", "config", "batched"),
    [
        (LLAMA, peft.LoraConfig(**TARGETS), True),
        (LLAMA, peft.LoraConfig(**TARGETS, use_dora=True, modules_to_save=["lm_head"]), True),
        (LLAMA, peft.LoraConfig(target_modules=["embed_tokens", "lm_head"]), True),
        (LLAMA, peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3), False),
        ("GPT2LMHeadModel", peft.LoraConfig(fan_in_fan_out=True), True),
        ("Mistral3ForConditionalGeneration", peft.LoraConfig(**TARGETS), True),
        ("Qwen3_5ForConditionalGeneration", peft.LoraConfig(**TARGETS), False),
    ],
    ids=["lora", "dora", "embeddings", "prompt tuning", "gpt2", "wrapper", "two classes"],
)
def test_an_adapter_runs_on_its_base(name, config, batched, home):
    base = save_tiny(name, home / "base")
    plain = PlainModel(save_adapter(load_plain(name, base).model, config, home / "adapter"))
    ids = list(range(5, 25))
    assert (plain.logprobs(ids) - load_plain(name, base).logprobs(ids)).abs().max() > 0.1
    with loaded(home / "adapter") as backend:
        found = compare(backend, plain)
    assert found.worst < TOLERANCE, found.errors
    assert found.batched == batched


@pytest.mark.parametrize("saved", [None, ["embed_tokens", "lm_head"]])
def test_an_adapter_with_tokens_and_a_template_of_its_own(saved, base, home):
    model, tokenizer = load_plain(LLAMA, base).model, make_tokenizer()
    tokenizer.add_tokens([f"<new{n}>" for n in range(40)])
    tokenizer.chat_template = "<new39>{{ messages[0].content }}"
    model.resize_token_embeddings(len(tokenizer))
    config = peft.LoraConfig(**TARGETS, modules_to_save=saved)
    plain = PlainModel(save_adapter(model, config, home / "adapter"))
    tokenizer.save_pretrained(home / "adapter")
    with loaded(home / "adapter") as backend:
        assert backend.size == len(tokenizer) > 128
        assert backend._tokenizer.chat_template == tokenizer.chat_template
        assert compare(backend, plain).worst < TOLERANCE


def test_an_adapter_among_its_bases_own_files(base):
    plain = PlainModel(
        save_adapter(load_plain(LLAMA, base).model, peft.LoraConfig(**TARGETS), base)
    )
    with loaded(base) as backend:
        assert compare(backend, plain).worst < TOLERANCE


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"num_hidden_layers": 2}, "does not fit its base model: the model has no"),
        ({"num_hidden_layers": 4}, "does not fit its base model: the adapter lacks"),
        ({"intermediate_size": 48}, "does not fit its base model: their sizes differ"),
    ],
)
def test_an_adapter_for_another_base_is_refused(other, words, base, home):
    save_adapter(load_plain(LLAMA, base).model, peft.LoraConfig(**TARGETS), home / "adapter")
    save_tiny(LLAMA, base, **other)
    with pytest.raises(ModelError, match=words), loaded(home / "adapter"):
        pass


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"base_model_name_or_path": "/gone/base"}, "base model is not at /gone/base. Set"),
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"task_type": "SEQ_CLS"}, "trained for SEQ_CLS"),
    ],
)
def test_an_adapter_that_cannot_run_says_why(changes, words, base, home):
    save_adapter(load_plain(LLAMA, base).model, peft.LoraConfig(**TARGETS), home / "adapter")
    edit_config(home / "adapter", **changes)
    with pytest.raises(ModelError, match=words), loaded(home / "adapter"):
        pass


def test_without_peft_it_says_what_to_install(base, home, monkeypatch):
    save_adapter(load_plain(LLAMA, base).model, peft.LoraConfig(**TARGETS), home / "adapter")
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(ModelError, match=r"(?s)needs peft.* peft$"), loaded(home / "adapter"):
        pass
