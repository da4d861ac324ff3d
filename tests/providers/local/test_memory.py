"""A model that main memory cannot hold."""

import os

import psutil
import pytest

from playground.core.extras import is_installed
from tests.conftest import need
from tests.support.bench import ask

pytestmark = pytest.mark.models


@pytest.mark.parametrize("backend", ["transformers", "llama"])
async def test_it_is_refused_before_it_is_read(backend, bench, home, request):
    need(is_installed(backend), "llama-cpp-python is not installed (make llama)")
    if backend == "llama":
        from tests.support.gguf_file import write_sliding_gguf

        write_sliding_gguf(request.getfixturevalue("smol"), model := home / "m[1].gguf", 32)
        weights = model
    else:
        from tests.support.tiny_models import save_tiny

        weights = (model := save_tiny("LlamaForCausalLM", home / "m")) / "model.safetensors"
    os.truncate(weights, 2 * psutil.virtual_memory().total)  # which takes no room on the disk
    refused = await ask(bench(f"{backend}:{model}", max_tokens=1))
    assert "of memory, and" in refused.error.message
    if backend == "llama":
        return  # llama.cpp would read the whole file ahead
    tried = await ask(
        bench(f"{backend}:{model}", providers={backend: {"check_memory": False}}, max_tokens=1)
    )
    assert "of memory, and" not in str(tried.error)
