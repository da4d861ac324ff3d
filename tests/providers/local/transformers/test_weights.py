"""Checkpoints that are quantised, too large, or not loadable at all."""

import json
import sys
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from playground.core.errors import ModelError
from playground.core.events import Token
from playground.core.messages import Message
from playground.core.notices import Notice
from playground.core.request import Mode, Request
from playground.providers.local.decoding.generate import decode
from playground.providers.local.decoding.kv_cache import KVCachePool
from playground.providers.local.interface import Prompt, never
from playground.providers.local.transformers import devices
from tests.support.plain_pass import (
    TOLERANCE,
    PlainModel,
    compare,
    load_plain,
    loaded,
    run_together,
)
from tests.support.tiny_models import VOCABULARY, save_adapter, save_tiny

pytestmark = pytest.mark.slow

LLAMA = "LlamaForCausalLM"


@pytest.fixture
def folder(home):
    return save_tiny(LLAMA, home / "m")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def refusal(folder):
    with pytest.raises(ModelError) as caught, loaded(folder):
        pass
    return caught.value.message


def generate(backend, prompt="Hello", mode=Mode.COMPLETION):
    params = {"max_tokens": 4, "top_n": 2, "temperature": 0}
    request, pool = (
        Request("", (Message.of("user", prompt),), mode, "", params),
        KVCachePool(backend),
    )
    return run_together(pool, [decode(pool, request, never)])[0]


def test_an_fp8_checkpoint_gives_the_figures_of_its_scaled_weights(folder):
    stored, scaled = load_file(folder / "model.safetensors"), {}
    for name in [name for name in stored if name.endswith("_proj.weight")]:
        stored[name] = (stored[name] * 64).to(torch.float8_e4m3fn)
        blocks = [side // 32 for side in stored[name].shape]
        stored[f"{name}_scale_inv"] = torch.full(blocks, 1 / 64)
        scaled[name] = stored[name].float() / 64
    plain = load_plain(LLAMA, folder)
    plain.model.load_state_dict(scaled, strict=False)
    save_file(stored, folder / "model.safetensors")
    settings = {"quant_method": "fp8", "weight_block_size": [32, 32]}
    edit(folder / "config.json", quantization_config=settings)
    with loaded(folder) as backend:
        assert backend.placement == "cpu, float32, fp8"
        assert compare(backend, plain).worst < TOLERANCE


@pytest.mark.parametrize("adapted", [False, True])
def test_a_model_too_large_for_its_device_is_spread(adapted, folder, home, monkeypatch):
    """Main memory stands in for the GPU here, and the disk for main memory."""
    plain = load_plain(LLAMA, folder)
    if adapted:
        folder = home / "adapter"
        plain = PlainModel(save_adapter(plain.model, peft.LoraConfig(), folder))
    monkeypatch.setattr(devices, "spread_over", lambda device, size: {"cpu": size * 3 // 4})
    with loaded(folder) as backend:
        assert backend.placement == "cpu + disk, float32"
        assert compare(backend, plain).worst < TOLERANCE


def test_an_adapter_that_replaces_offloaded_weights_is_refused(folder, home, monkeypatch):
    config = peft.LoraConfig(modules_to_save=["lm_head"])
    save_adapter(load_plain(LLAMA, folder).model, config, home / "adapter")
    monkeypatch.setattr(devices, "spread_over", lambda device, size: {"cpu": size * 3 // 4})
    assert "Merge it" in refusal(home / "adapter")


def test_only_a_model_too_large_is_spread_and_only_over_the_gpus_named(monkeypatch):
    free = {"cuda": 1000, "cuda:0": 1000, "cuda:1": 2000}
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda gpu: (free[gpu], 4000))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert devices.spread_over("cuda", 800) is None
    assert devices.spread_over("cuda", 950) == {0: 900, 1: 1800}
    assert devices.spread_over("cuda:1", 950) is None
    assert devices.spread_over("cuda:1", 5000) == {1: 1800}


def test_a_model_that_differs_on_a_gpu_goes_there_only_if_asked(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    names = "AXK2 DeepseekV32 DeepseekV4 Doge Dory Dots3Note GlmMoeDsa HYV4 Qwen4Exp Qwen4Moe"
    for name in names.split():
        kind = getattr(transformers, f"{name}ForCausalLM").config_class.model_type
        assert [devices.choose_device(each, kind) for each in ("auto", "gpu")] == ["cpu", "cuda"]
    assert devices.choose_device("auto", "llama") == "cuda"


def stored(folder, size, **config):
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").write_bytes(bytes(size))
    return folder


@pytest.fixture
def gpus_of_800_bytes(monkeypatch):
    about = SimpleNamespace(total_memory=800)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: about)
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 800)


@pytest.mark.parametrize(
    ("gpu", "size", "config", "dtype"),
    [
        ("cuda", 50, {"dtype": "bfloat16"}, "float32"),
        ("mps", 100, {"torch_dtype": "float32"}, "float32"),
        ("mps", 51, {"dtype": "bfloat16"}, "bfloat16"),
        ("mps", 10, {"quantization_config": {"quant_method": "fp8"}}, "bfloat16"),
    ],
)
def test_a_model_that_is_small_for_its_gpu_gets_float32(
    gpu, size, config, dtype, home, gpus_of_800_bytes
):
    assert devices.best_dtype(gpu, stored(home, size, **config)) == dtype


def test_the_precision_is_that_of_the_gpu_named(monkeypatch, home, gpus_of_800_bytes):
    current = ["cuda:0"]

    @contextmanager
    def device(name):
        current.append(name)
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "device", device)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: current[-1] == "cuda:0")
    for kind, without_bfloat16 in (("llama", "float16"), ("gemma3_text", "float32")):
        large = stored(home, 200, model_type=kind)
        chosen = [devices.best_dtype(gpu, large) for gpu in ("cuda:0", "cuda:1")]
        assert chosen == ["bfloat16", without_bfloat16]


def test_running_out_of_memory_on_mps_is_said_plainly(folder):
    def fail(*_):
        raise RuntimeError(
            "MPS backend out of memory (MPS allocated: 9.01 GB, max allowed: 9.07 GB)"
        )

    with loaded(folder) as backend:
        backend._model.register_forward_pre_hook(fail)
        with pytest.raises(ModelError, match="ran out of memory"):
            generate(backend)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"quantization_config": {"quant_method": "exl9"}}, "quantised by exl9"),
        ({"quantization_config": {"bits": 4, "group_size": 64}}, "by an unnamed method"),
        ({"quantization_config": {"quant_method": "aqlm"}}, "Install aqlm"),
        ({"quantization_config": {"quant_method": "gptq", "bits": 4}}, "Install "),
        ({"quantization_config": {"quant_method": "compressed-tensors"}}, "Install compressed"),
        ({"quantization_config": {"load_in_4bit": True}}, "Install bitsandbytes"),
        ({"model_type": "next_year"}, 'does not know the architecture "next_year"'),
        ({"model_type": "vit"}, 'no class that writes text with a "vit" model'),
    ],
)
def test_what_cannot_load_says_why(changes, words, folder):
    edit(folder / "config.json", **changes)
    assert words in refusal(folder)


def test_a_quantised_model_asks_for_accelerate(folder, monkeypatch):
    edit(folder / "config.json", quantization_config={"quant_method": "fp8"})
    monkeypatch.setitem(sys.modules, "accelerate", None)
    assert "A quantised model needs accelerate" in refusal(folder)


def test_a_folder_without_a_tokenizer_is_refused(folder):
    (folder / "tokenizer.json").unlink()
    edit(folder / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer")
    assert "has no tokenizer" in refusal(folder)
    (folder / "tokenizer_config.json").unlink()
    assert "has no tokenizer" in refusal(folder)


def test_a_token_that_the_model_lacks_is_named(home):
    words = "gave token 94, but this model's ids end at 59"
    folder = save_tiny(LLAMA, home / "m", vocab_size=60)
    with loaded(folder) as backend, pytest.raises(ModelError, match=words):
        generate(backend, "zz")


def test_it_is_refused_before_it_can_share_a_pass(home):
    request = Request("", (Message.of("user", "!!z"),), Mode.COMPLETION)
    with loaded(save_tiny(LLAMA, home / "m", vocab_size=60)) as backend:
        for read in (lambda: backend.encode(request, False), lambda: backend.split("z", False)):
            with pytest.raises(ModelError, match="gave token 94"):
                read()
        biased = replace(
            request,
            messages=(Message.of("user", "!"),),
            params={"bias_text": {"z": -9}, "max_tokens": 1},
        )
        (events,) = run_together(pool := KVCachePool(backend), [decode(pool, biased, never)])
    assert any("was left out" in event.text for event in events if isinstance(event, Notice))


def test_short_replies_are_not_padded_to_a_far_longer_one(home):
    folder = save_tiny(LLAMA, home / "m", max_position_embeddings=1024)
    texts = [[5, 6], [7, 8, 9] * 200, [10], [11, 12], [13]]
    with loaded(folder) as backend:
        sequences = [backend.open(Prompt(ids, False)) for ids in texts]
        for sequence, ids in zip(sequences, texts, strict=True):
            sequence.feed(ids, never, every=False)
        for count in (1, 2):
            rows = torch.tensor(np.concatenate(backend.step(sequences, [[4]] * len(texts))))
            for row, ids in zip(rows.log_softmax(-1), texts, strict=True):
                expected = load_plain(LLAMA, folder).logprobs(ids + [4] * count)[-1]
                assert (row - expected).abs().max() < TOLERANCE
        assert backend._batch.cache.layers[0].keys.shape[::2] == (4, 4)


def test_a_wrappers_template_is_found_among_its_processors_files(home):
    folder = save_tiny("Mistral3ForConditionalGeneration", home / "m")
    (folder / "chat_template.json").write_text('{"chat_template": "Q:{{ messages[0].content }}"}')
    with loaded(folder) as backend:
        assert backend.encode(Request("", (Message.of("user", "Hi"),)), False).text == "Q:Hi"


@pytest.mark.parametrize("key", ["suppress_tokens", "begin_suppress_tokens"])
def test_suppressed_tokens_are_not_drawn_and_figures_stay_raw(key, folder):
    def first_token_and_notices():
        with loaded(folder) as backend:
            events = generate(backend)
        notices = [e.text for e in events if isinstance(e, Notice) and "no text" not in e.text]
        return next(event for event in events if isinstance(event, Token)), notices

    free, notices = first_token_and_notices()
    assert not notices
    edit(folder / "generation_config.json", **{key: [free.id]})
    token, (notice,) = first_token_and_notices()
    assert (token.id, token.rank, token.top) == (free.top_ids[1], 2, free.top)
    assert "suppresses its likeliest token" in notice


def notices_of(folder):
    with loaded(folder) as backend:
        return " ".join(event.text for event in generate(backend) if isinstance(event, Notice))


@pytest.mark.parametrize(
    ("file", "changes", "said"),
    [
        ("config.json", {"num_hidden_layers": 1}, "such as model.layers.1."),
        ("generation_config.json", {"no_repeat_ngram_size": 2}, "config: no_repeat_ngram_size."),
    ],
)
def test_what_a_checkpoint_has_and_we_do_not_use_is_announced(folder, file, changes, said):
    assert said not in notices_of(folder)
    edit(folder / file, **changes)
    assert said in notices_of(folder)


def test_tokens_that_the_tokenizer_lacks_are_announced(home):
    assert "no text" in notices_of(save_tiny(LLAMA, home / "wide", vocab_size=20 * VOCABULARY))


def test_an_adapters_generation_config_outranks_its_bases(folder, home):
    config = peft.LoraConfig(target_modules=["q_proj"])
    save_adapter(load_plain(LLAMA, folder).model, config, adapter := home / "lora")
    (adapter / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, 7]}))
    with loaded(adapter) as backend:
        assert 7 in backend.end_ids
