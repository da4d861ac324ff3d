"""The first run's download, from a stand-in for the Hub on loopback."""

import hashlib

import pytest
import transformers

from playground.providers.local.names import gguf_models
from tests.conftest import need_llama
from tests.support.bench import ask, start, until, workers
from tests.support.gguf_file import write_sliding_gguf
from tests.support.server import HANG, Answer, json_answer

pytestmark = pytest.mark.models

MODEL = "transformers:us/tiny"


@pytest.fixture(scope="module")
def files(smol, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=49152, num_hidden_layers=1, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(smol).save_pretrained(folder)
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def cache(server, files, home, monkeypatch):
    monkeypatch.delenv("HF_HUB_OFFLINE")
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HOME", str(home / "hf"))
    monkeypatch.setenv("HF_HUB_CACHE", str(home / "hf/hub"))
    listed = {**files, "pytorch_model.bin": b"a second copy", "onnx/model.json": b"unused"}
    tree = [{"type": "file", "path": n, "size": len(d), "oid": "0"} for n, d in listed.items()]
    server.script("/api/models/us/tiny/tree/main", json_answer(tree))
    for name, data in files.items():
        serve(server, name, data, [data])
    return home / "hf/hub"


def serve(server, name, data, body):
    etag = hashlib.sha256(data).hexdigest()
    headers = {"X-Repo-Commit": "a" * 40, "ETag": f'"{etag}"', "Content-Length": str(len(data))}
    server.script(f"/us/tiny/resolve/main/{name}", Answer(body, headers=headers))


async def test_the_size_is_known_first_and_a_download_can_be_cancelled(server, files, cache, bench):
    weights, total = files["model.safetensors"], sum(map(len, files.values()))
    serve(
        server, "model.safetensors", weights, [weights[: 2**19], 0.2, weights[2**19 : 2**20], HANG]
    )
    workbench = bench(MODEL, max_tokens=2)
    (pane,) = workbench.panes
    pane.describe()
    await workbench.wait()
    pane.warm_up()
    await workbench.wait()
    assert pane.capabilities.download_bytes == total
    assert not cache.exists()

    start(workbench, "Hi")
    await until(lambda: pane.reply.progress.done > total - len(weights) + 2**19)
    assert (pane.status, pane.reply.progress.total) == ("downloading", total)
    pane.cancel()
    await until(lambda: server.seen[-1].closed.is_set() and not workers())
    assert not list(cache.rglob("*.incomplete"))

    serve(server, "model.safetensors", weights, [weights])
    assert (await ask(workbench)).status == "completed"

    server.seen.clear()
    assert (await ask(bench(MODEL, max_tokens=2))).status == "completed"
    assert not server.seen


async def test_an_unknown_model(cache, bench):
    reply = await ask(bench("transformers:us/absent"))
    assert 'offers no model "us/absent"' in reply.error.message


async def test_an_unreachable_hub(cache, refusing_url, bench, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", refusing_url)
    assert "cannot be reached" in (await ask(bench(MODEL))).error.message


@pytest.mark.parametrize(
    ("name", "words"), [("./nowhere", "config.json"), ("a/b/c d", "neither a folder")]
)
async def test_a_name_that_is_no_model(name, words, cache, bench):
    assert words in (await ask(bench(f"transformers:{name}"))).error.message


async def test_a_gguf_in_an_earlier_snapshot_is_found_offline(smol, home, bench, monkeypatch):
    need_llama()
    monkeypatch.setenv("HF_HUB_CACHE", str(home / "hub"))
    repo = home / "hub/models--us--tiny"
    for commit, ref, name in (("a", "", "q/old"), ("b", "main", "new"), ("c", "trial", "other")):
        (path := repo / "snapshots" / (commit * 40) / f"{name}.gguf").parent.mkdir(parents=True)
        write_sliding_gguf(smol, path, window=4096)
        if ref:
            (repo / "refs").mkdir(exist_ok=True)
            (repo / "refs" / ref).write_text(commit * 40)
    names = ["us/tiny/new.gguf", "us/tiny/q/old.gguf"]
    assert gguf_models([], []) == names
    workbench = bench(*(f"llama:{name}" for name in (*names, "us/tiny/other.gguf")), max_tokens=1)
    await ask(workbench)
    assert [pane.status for pane in workbench.panes] == ["completed", "completed", "failed"]
