import copy

import pytest
import torch
from transformers import Qwen2Config, Qwen2ForCausalLM
from transformers.models.qwen2.modeling_qwen2 import Qwen2RMSNorm

from playground.providers.local.transformers.cpu_kernels import PackedWeights, streamline

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("rows", [1, 3, 40])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02), (torch.float16, 0.003)]
)
def test_a_streamlined_model_gives_the_stock_ones_logits(dtype, tolerance, rows):
    torch.manual_seed(0)
    sizes = {"vocab_size": 301, "hidden_size": 128, "intermediate_size": 192}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    stock = Qwen2ForCausalLM(Qwen2Config(**sizes, **heads, num_hidden_layers=2)).eval()
    for weight in stock.parameters():
        if weight.ndim == 1:  # biases begin as 0 and scales as 1, where leaving them out is unseen
            weight.data += torch.rand_like(weight) / 4
    streamline(own := copy.deepcopy(stock.to(dtype)), PackedWeights())
    stock.set_attn_implementation("eager")
    ids = torch.arange(20 + rows)[None]
    with torch.inference_mode():
        logits = own(ids[:, 20:], cache=own(ids[:, :20]).cache).logits
        torch.testing.assert_close(logits, stock(ids).logits[:, 20:], atol=tolerance, rtol=0)
    assert torch.backends.mkldnn.enabled  # many rows are faster with it


@pytest.mark.parametrize("rows", [1, 3])
def test_a_norm_kept_in_float32_gives_the_stock_ones_precision(rows):
    stock = torch.nn.Sequential(Qwen2RMSNorm(8))
    streamline(own := copy.deepcopy(stock), PackedWeights())
    x = torch.linspace(-2, 3, rows * 8, dtype=torch.bfloat16).reshape(1, rows, 8)
    torch.testing.assert_close(own(x), stock(x))


@pytest.mark.parametrize("rows", [1, 5])
def test_only_weights_that_16_bits_hold_are_packed_and_the_product_is_float32s(rows):
    torch.manual_seed(0)
    stock = torch.nn.Sequential(*(torch.nn.Linear(96, 96) for _ in range(3)))
    stock[0].weight.data = stock[0].weight.data.bfloat16().float()
    stock[2].weight.data = (stock[2].weight.data * 1e7).bfloat16().float()  # over float16's range
    streamline(own := copy.deepcopy(stock), packed := PackedWeights())
    packed.pack()
    x = torch.randn(rows, 1, 96)
    with torch.inference_mode(), packed.decoding():
        if torch.backends.quantized.engine == "x86":
            assert [each is not None for _, each in sorted(packed.in_use.items())] == [
                True,
                False,
                False,
            ]
        torch.testing.assert_close(own[:2](x), stock[:2](x), atol=1e-5, rtol=0)
