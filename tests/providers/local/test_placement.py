"""A device, a precision and a context after a local model's name."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from playground.core.errors import ModelError, UsageError
from playground.providers.local.demo.backend import DemoLoader
from playground.providers.local.gguf.loader import LlamaLoader
from playground.providers.local.names import DTYPES, split_placement, with_placement
from playground.providers.local.transformers.loader import TransformersLoader
from tests.conftest import need_llama
from tests.support.bench import SMOL, ask, make_client

LOADERS = {
    "transformers": lambda name: TransformersLoader(name, "auto", "auto", False),
    "llama": lambda name: LlamaLoader(name, {}, {}, []),
    "demo": DemoLoader,
}


@pytest.mark.parametrize(
    ("name", "base", "options"),
    [
        ("o/m@v,device=cuda:1,dtype=float16", "o/m@v", {"dtype": "float16", "device": "cuda:1"}),
        ("o/m , DTYPE = Float16", "o/m", {"dtype": "float16"}),
        ("o/m,dtype=float32,dtype=float16", "o/m", {"dtype": "float16"}),
        ("./lr=1,bs=2,device=cpu", "./lr=1,bs=2", {"device": "cpu"}),
        ("./a,dtype=float16/last", "./a,dtype=float16/last", {}),
        ("dtype=float16", "dtype=float16", {}),
    ],
)
def test_only_the_known_options_come_off_the_end(name, base, options):
    assert split_placement(name) == (base, options)


@given(st.text("a/,=@.", min_size=1), st.sampled_from(DTYPES), st.sampled_from(["cpu", "cuda:1"]))
def test_options_go_on_in_one_order_and_come_off_again(name, dtype, device):
    placed = with_placement(with_placement(name, device=device, dtype="other"), dtype=dtype)
    assert placed == f"{name},dtype={dtype},device={device}"
    assert split_placement(placed) == (name, {"dtype": dtype, "device": device})
    assert with_placement(placed, dtype="", device="") == name


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("transformers:o/m,dtype=bf16", 'dtype cannot be "bf16".*bfloat16'),
        ("transformers:o/m,dtype=", 'dtype cannot be ""'),
        ("transformers:o/m,device=meta", 'device cannot be "meta"'),
        ("transformers:o/m,dtpye=float16", 'no option "dtpye".*Did you mean "dtype"'),
        ("transformers:o/m,trust_remote_code=true,device=cpu", 'no option "trust_remote_code"'),
        ("transformers:o/m,device=cpu,trust_remote_code=true", 'no option "trust_remote_code"'),
        ("transformers:o/m,bfloat16", 'Write "dtype=bfloat16"'),
        ("llama:m.gguf,dtype=float16", "precision is its file's"),
        ("llama:m.gguf,device=cuda:0", "Choose from: auto, cpu, gpu"),
        ("llama:m.gguf,gpu_layers=3", 'no option "gpu_layers"'),
        ("llama:a,b=c.gguf", "There is no file a,b=c.gguf"),
        ("demo:bigram,device=cpu", "takes no device, dtype or context"),
        ("llama:./m.gguf,context=8k", 'context cannot be "8k"'),
        ("llama:./m.gguf,context=0", 'context cannot be "0"'),
        ("llama:./m.gguf,contxt=99", 'Did you mean "context"?'),
    ],
)
def test_a_wrong_option_is_refused_before_anything_is_fetched(model, words):
    provider, _, name = model.partition(":")
    loader = LOADERS[provider](name)
    with pytest.raises(ModelError, match=words):
        loader.describe()
    with pytest.raises(ModelError, match=words):
        loader.load(print)


@pytest.mark.parametrize("folder", ["a,b", "lr=1,bs=2", "run,dtype=fp8"])
def test_a_folder_with_a_comma_in_its_name_is_found(folder, home):
    (home / folder).mkdir()
    (home / folder / "config.json").write_text("{}")
    assert LOADERS["transformers"](folder).describe().title == folder


def test_a_name_without_its_provider_still_gets_the_right_hint():
    with pytest.raises(UsageError, match=r'"llama:m\.gguf,device=cpu"'):
        make_client().registry.resolve("m.gguf,device=cpu")


@pytest.mark.models
async def test_two_precisions_of_one_model_stand_side_by_side(bench, smol):
    config = {"transformers": {"dtype": "float16", "device": "cuda:99"}}
    models = [f"transformers:{SMOL},dtype={each},device=cpu" for each in ("float32", "bfloat16")]
    workbench = bench(*models, providers=config, max_tokens=1, temperature=0)
    await ask(workbench, "What is the capital of France?")
    full, half = (pane.reply for pane in workbench.panes)
    assert [pane.title for pane in workbench.panes] == [
        "SmolLM2-135M-Instruct · float32 · cpu",
        "SmolLM2-135M-Instruct · bfloat16 · cpu",
    ]
    assert [reply.request_record.placement for reply in (full, half)] == [
        "cpu, float32",
        "cpu, bfloat16",
    ]
    assert 0 < abs(full.tokens[0].logprob - half.tokens[0].logprob) < 0.3


@pytest.mark.skipif(
    torch.cuda.is_available() or torch.backends.mps.is_available(), reason="there is a GPU"
)
def test_a_gpu_that_is_not_there_is_not_quietly_a_cpu():
    from playground.providers.local.transformers.devices import choose_device

    with pytest.raises(ModelError, match='cannot use the device "gpu"'):
        choose_device("gpu")


@pytest.mark.models
def test_a_gguf_takes_a_device_after_its_path_or_its_alias(request, home):
    need_llama()
    from playground.providers.local.gguf.backend import llama

    (home / "a,b.gguf").symlink_to(request.getfixturevalue("smol_gguf"))
    aliases = {"smol": {"source": "a,b.gguf", "context": 64, "gpu_layers": 5}}
    backend = LlamaLoader("smol,device=cpu", {}, aliases, []).load(print)
    assert (backend.capabilities.title, backend.context_length) == ("smol · cpu", 64)
    assert backend.placement.startswith("cpu")
    on_gpu = LlamaLoader("a,b.gguf,device=gpu", {"gpu_layers": 0}, {}, [])
    assert on_gpu.describe().title == "a,b · gpu"
    if llama.llama_supports_gpu_offload():
        assert on_gpu.load(print).placement.startswith("all layers")
    else:
        with pytest.raises(ModelError, match="no GPU"):
            on_gpu.load(print)
