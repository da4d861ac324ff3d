"""Revisions and adapters from a stand-in for the Hub on loopback, and then from the cache alone."""

import hashlib
from urllib.parse import quote

import peft
import pytest

import playground
from playground.providers.local.names import STARTER_MODELS, hub_models
from playground.providers.local.transformers.loader import TransformersLoader
from tests.support.plain_pass import TOLERANCE, PlainModel, load_plain
from tests.support.server import Answer, json_answer
from tests.support.tiny_models import save_adapter, save_tiny

pytestmark = pytest.mark.slow

LLAMA = "LlamaForCausalLM"


@pytest.fixture
def publish(server, home, monkeypatch):
    """Puts a folder on the stand-in as a revision of a repository, and returns its commit."""
    monkeypatch.delenv("HF_HUB_OFFLINE")
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HOME", str(home / "hf"))
    monkeypatch.setenv("HF_HUB_CACHE", str(home / "hf/hub"))

    def put(folder, repo, revision):
        commit, revision = hashlib.sha1(revision.encode()).hexdigest(), quote(revision, safe="")
        files = {path.name: path.read_bytes() for path in folder.iterdir()}
        tree = [{"type": "file", "path": name, "size": len(data)} for name, data in files.items()]
        server.script(f"/api/models/{repo}/tree/{revision}", json_answer(tree))
        for name, data in files.items():
            headers = {
                "X-Repo-Commit": commit,
                "ETag": f'"{hashlib.sha256(data).hexdigest()}"',
                "Content-Length": str(len(data)),
            }
            server.script(f"/{repo}/resolve/{revision}/{name}", Answer([data], headers=headers))
        return commit

    return put


def assert_scores_as(client, name, plain):
    tokens = client.score(f"transformers:{name}", "The keeper", mode="completion").tokens
    rows = plain.logprobs([token.id for token in tokens])
    expected = [rows[at, token.id].item() for at, token in enumerate(tokens[1:])]
    assert [token.logprob for token in tokens[1:]] == pytest.approx(expected, abs=TOLERANCE)


def test_two_revisions_and_an_adapter_load_and_then_need_no_network(
    publish, server, python_client, home, monkeypatch
):
    late, early = (save_tiny(LLAMA, home / f"seed{seed}", seed) for seed in (0, 1))
    config = peft.LoraConfig(task_type="CAUSAL_LM", revision="refs/pr/1")
    model = load_plain(LLAMA, early).model
    model.name_or_path = "us/tiny"
    adapted = PlainModel(save_adapter(model, config, home / "adapter"))
    publish(late, "us/tiny", "main")
    commit = publish(early, "us/tiny", "refs/pr/1")
    publish(home / "adapter", "us/lora", "v2")

    client = python_client(transformers={"device": "cpu"})
    assert_scores_as(client, "us/lora@v2", adapted)  # which fetches its base too
    assert_scores_as(client, "us/tiny", load_plain(LLAMA, late))
    assert set(hub_models()) == {*STARTER_MODELS, "us/lora@v2", "us/tiny", "us/tiny@refs/pr/1"}

    server.seen.clear()
    assert_scores_as(client, "us/tiny@refs/pr/1", load_plain(LLAMA, early))
    assert_scores_as(client, f"us/tiny@{commit[:8]}", load_plain(LLAMA, early))
    client.close()
    client = python_client(transformers={"device": "cpu"})
    assert_scores_as(client, "us/lora@v2", adapted)
    assert not server.seen

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(playground.ModelError, match=r"not in the .* The cache has us/lora@v2\."):
        client.score("transformers:us/lora", "The keeper")


def test_loading_a_folder_asks_the_hub_for_nothing(publish, server, python_client, home):
    folder = save_tiny("GPTNeoForCausalLM", home / "neo")
    client = python_client(transformers={"device": "cpu"})
    assert_scores_as(client, folder, load_plain("GPTNeoForCausalLM", folder))
    assert not server.seen


def test_a_revision_that_is_not_there(publish, server, python_client):
    absent = json_answer({}, 404, {"X-Error-Code": "RevisionNotFound"})
    server.script("/api/models/us/tiny/tree/step9", absent)
    with pytest.raises(playground.ModelError, match='us/tiny has no revision "step9"'):
        python_client().generate("transformers:us/tiny@step9", "Hi")


def test_a_folder_with_an_at_sign_in_its_name_is_a_folder(home):
    folder = save_tiny(LLAMA, home / "run@step5")
    assert TransformersLoader(str(folder), "cpu", "auto", False).describe().title == "run@step5"
