"""Real models, through the real worker process."""

import json
import os
import shutil

import pytest
import pytest_asyncio
import torch
import transformers

from playground.core.request import Mode
from tests.support.bench import SMOL, ask, make_workbench, start, until, workers

pytestmark = [pytest.mark.models, pytest.mark.asyncio(loop_scope="module")]

EXACT = {"exact": {"kind": "transformers", "device": "cpu", "dtype": "float32"}}
GPT2, T5 = "distilbert/distilgpt2", "google/flan-t5-small"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared():
    workbench = make_workbench(providers=EXACT)
    yield workbench
    await workbench.aclose()


@pytest.fixture
def using(shared, fetch):
    """One workbench for the module, so that each model is loaded once."""

    def configure(*names, mode=Mode.CHAT, system="", prefill="", **params):
        shared.panes.clear()
        for name in names:
            if not name.startswith("/"):
                fetch(name)
            shared.add(shared.registry.resolve(f"exact:{name}"))
        shared.mode, shared.system, shared.prefill, shared.params = mode, system, prefill, params
        return shared

    return configure


@pytest.mark.parametrize(
    ("name", "mode", "prompt"),
    [
        (SMOL, Mode.CHAT, "Tell me about the sea. " * 30),  # more than one chunk
        (SMOL, Mode.COMPLETION, "The capital of France is"),
        (GPT2, Mode.COMPLETION, "Once upon a time there was a"),
        (T5, Mode.CHAT, "Translate to German: The house is small and the garden is green."),
    ],
)
async def test_greedy_tokens_and_logprobs_are_transformers_own(name, mode, prompt, using, fetch):
    reply = await ask(using(name, mode=mode, temperature=0, max_tokens=12, top_n=5), prompt)

    tokenizer = transformers.AutoTokenizer.from_pretrained(fetch(name))
    auto = transformers.AutoModelForSeq2SeqLM if name == T5 else transformers.AutoModelForCausalLM
    model = auto.from_pretrained(fetch(name), dtype=torch.float32)
    if name == SMOL and mode is Mode.CHAT:
        chat = [{"role": "user", "content": prompt}]
        inputs = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt"
        )
    else:
        inputs = tokenizer(prompt, return_tensors="pt")
    output = model.generate(
        **inputs,
        max_new_tokens=12,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    ids = output.sequences[0, -len(output.logits) :].tolist()
    ids = ids[:-1] if ids[-1] == tokenizer.eos_token_id else ids

    assert reply.usage.prompt_tokens == inputs["input_ids"].shape[1]
    assert [token.id for token in reply.tokens] == ids
    assert reply.text == tokenizer.decode(ids, clean_up_tokenization_spaces=False)
    for token, logits in zip(reply.tokens, output.logits, strict=False):
        reference = torch.distributions.Categorical(logits=logits[0])
        assert token.logprob == pytest.approx(reference.logits[token.id].item(), abs=1e-3)
        assert token.entropy == pytest.approx(reference.entropy().item(), abs=1e-3)
        top = reference.logits.topk(5).values.tolist()
        assert [other.logprob for other in token.top] == pytest.approx(top, abs=1e-3)


async def test_figures_are_raw_whatever_the_sampler_does(using):
    exact = {"seed": 1, "max_tokens": 1}  # without a seed, the cache and the threads round it
    greedy = (await ask(using(SMOL, temperature=0, **exact))).tokens[0]
    banned = {greedy.id: -100.0}
    sampled = (await ask(using(SMOL, temperature=2, logit_bias=banned, **exact))).tokens[0]
    assert sampled.id != greedy.id
    assert sampled.top == greedy.top


async def test_panes_share_one_worker_and_a_seed_reproduces(using):
    await ask(using(SMOL, max_tokens=1))
    before = len(workers())
    workbench = using(SMOL, SMOL, SMOL, temperature=1.2, seed=7, max_tokens=10)
    workbench.panes[2].overrides["seed"] = 8
    await ask(workbench, "Tell me a story.")
    first, twin, other = (pane.reply.text for pane in workbench.panes)
    assert first == twin != other
    assert len(workers()) == before


async def test_a_stop_sequence_across_tokens(using):
    workbench = using(SMOL, temperature=0, stop=("nce is",))
    reply = await ask(workbench, "What is the capital of France?")
    assert (reply.text, reply.finish_reason) == ("The capital of Fra", "stop")


async def test_a_split_character_is_one_entry(using):
    reply = await ask(using(SMOL, mode=Mode.COMPLETION, temperature=0, max_tokens=6), "😀" * 8)
    assert reply.tokens[0].text == "😀"
    assert reply.tokens[0].span > 1
    assert reply.usage.completion_tokens == sum(token.span for token in reply.tokens) == 6


@pytest.mark.parametrize("name", [SMOL, T5])
async def test_a_prefill_is_continued_with_its_space(name, using):
    workbench = using(name, prefill="The capital of France is", temperature=0, max_tokens=2)
    assert (await ask(workbench, "What is the capital of France?")).text.startswith(" ")


async def test_a_long_prompt_is_cut_and_max_tokens_fitted(using):
    workbench = using(GPT2, system="Rules.", max_tokens=2)
    assert "context holds 1,024" in (await ask(workbench, "word " * 3000)).error.message
    workbench.truncate = True
    reply = await ask(workbench, "word " * 3000)
    workbench.truncate = False
    assert 1000 < reply.usage.prompt_tokens <= 1024 - 2
    assert "The system prompt was kept." in reply.notices[-1]

    reply = await ask(using(GPT2, mode=Mode.COMPLETION, max_tokens=50), " word" * 1020)
    assert (reply.usage.completion_tokens, reply.finish_reason) == (4, "length")
    assert reply.notices == ["max tokens was lowered from 50 to the 4 left in the context."]


async def test_cancelling_in_the_middle_of_a_long_prompt_frees_the_worker(using):
    workbench = using(SMOL, temperature=0, max_tokens=3)
    before = (await ask(workbench)).text
    start(workbench, "word " * 8000)
    await until(lambda: workbench.panes[0].reply.usage.prompt_tokens)
    assert (await ask(workbench)).text == before


async def test_a_folder_with_defaults_of_its_own(using, fetch, tmp_path):
    folder = shutil.copytree(fetch(GPT2), tmp_path / "mine", copy_function=os.symlink)
    (folder / "generation_config.json").unlink()
    generation = {"do_sample": True, "temperature": 0.6, "max_new_tokens": 3}
    (folder / "generation_config.json").write_text(json.dumps(generation))
    workbench = using(str(folder), seed=1)
    assert (await ask(workbench)).usage.completion_tokens == 3
    assert workbench.panes[0].capabilities.params["temperature"].default == 0.6


async def test_a_template_with_a_switch_for_thinking(using, fetch, tmp_path):
    folder = shutil.copytree(fetch(GPT2), tmp_path / "thinker", copy_function=os.symlink)
    template = "{{ messages[0].content }}{% if enable_thinking %}<think>{% endif %}"
    (folder / "chat_template.jinja").write_text(template)
    for effort, thinks in (("on", True), ("none", False)):
        workbench = using(str(folder), reasoning_effort=effort, max_tokens=8, temperature=1, seed=1)
        reply = await ask(workbench)
        assert (bool(reply.reasoning), bool(reply.text)) == (thinks, not thinks)


async def test_a_models_own_code_runs_only_if_the_config_allows_it(using, tmp_path, monkeypatch):
    ran = tmp_path / "ran"
    config = {"model_type": "homemade", "auto_map": {"AutoConfig": "homemade.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "homemade.py").write_text(f"open({str(ran)!r}, 'w').close()")
    reply = await ask(using(str(tmp_path)))
    assert "trust_remote_code = true" in reply.error.message
    assert not ran.exists()

    trusting = {"transformers": {"trust_remote_code": True}}
    workbench = make_workbench(f"transformers:{tmp_path}", providers=trusting)
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    await ask(workbench)
    await workbench.aclose()
    assert ran.exists()


async def test_truncated_weights_fail_in_words(using, fetch, tmp_path):
    folder = shutil.copytree(fetch(GPT2), tmp_path / "cut", copy_function=os.symlink)
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors").write_bytes(b"\0" * 100)
    reply = await ask(using(str(folder)))
    assert reply.error.kind == "local_model"
    assert "could not load" in reply.error.message
