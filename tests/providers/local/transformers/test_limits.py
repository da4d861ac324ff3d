"""What a checkpoint or a new torch cannot do to a transformers model's worker."""

import pytest
import torch
import transformers

from playground.providers.local.transformers.cpu_kernels import PackedWeights
from tests.support.bench import ask

ENDLESS = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"


@pytest.mark.models
async def test_an_endless_template_and_a_context_beyond_the_models_are_refused(smol, home, bench):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=49152, num_hidden_layers=1, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(folder := home / "tiny")
    transformers.AutoTokenizer.from_pretrained(smol).save_pretrained(folder)
    (folder / "chat_template.jinja").write_text(ENDLESS)
    workbench = bench(f"transformers:{folder},context=64", f"transformers:{folder},context=9999")
    assert "Give it less to do" in (await ask(workbench)).error.message
    short, long = workbench.panes
    assert short.capabilities.params["max_tokens"].high == 64
    assert "positions for only 2,048 tokens" in long.reply.error.message


def test_weights_stay_unpacked_where_torch_lacks_the_operators(monkeypatch):
    monkeypatch.setattr(torch.ops, "quantized", object())
    packed = PackedWeights()
    packed.layers.append((torch.eye(4), None))
    packed.pack()
    with packed.decoding():
        assert packed.in_use == {}
