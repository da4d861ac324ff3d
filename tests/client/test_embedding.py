"""Embeddings from each provider, through the command, Python and the server."""

import json

import numpy as np
import pytest
from huggingface_hub import snapshot_download

import playground
from playground.client.embedding import Embedder
from playground.core.embedding import EmbeddingRequest
from playground.core.request import ModelRef
from tests.cli.test_run import run
from tests.support.server import json_answer
from tests.support.serving import serving_models

PROTOCOLS = {
    "openai": ("/v1/embeddings", 2048),
    "openai-compatible": ("/v1/embeddings", 2048),
    "cohere": ("/v2/embed", 96),
    "ollama": ("/api/embed", 256),
}


def embedding(seen):
    """Answer in every protocol at once. A text is a number, and one that is not is too long."""
    texts = seen.body.get("texts") or seen.body["input"]
    if "long" in texts and seen.body.get("truncate") not in (True, "END"):
        return json_answer({"error": {"message": "over the context length"}}, 400)
    rows = [[float(text) if text.isdecimal() else -1, 0.1] for text in texts]
    return json_answer(
        {
            "data": [{"index": at, "embedding": row} for at, row in enumerate(rows)][::-1],
            "embeddings": {"float": rows} if "texts" in seen.body else rows,
            "usage": {"prompt_tokens": len(rows)},
            "meta": {"billed_units": {"input_tokens": len(rows)}},
            "prompt_eval_count": len(rows),
        }
    )


@pytest.fixture
def client_of(server, python_client):
    def make(kind):
        server.script(PROTOCOLS[kind][0], embedding)
        return python_client(e={"kind": kind, "base_url": server.url})

    return make


@pytest.mark.parametrize("kind", PROTOCOLS)
def test_batches_are_split_at_the_providers_limit_and_keep_their_order(kind, client_of, server):
    most = PROTOCOLS[kind][1]
    found = client_of(kind).embed("e:m", map(str, range(most + 1)))
    assert found.embeddings == [[number, 0.1] for number in range(most + 1)]
    assert (found.usage.prompt_tokens, found.dimensions, len(server.posts)) == (most + 1, 2, 2)


@pytest.mark.parametrize("kind", ["cohere", "ollama"])
def test_a_text_that_is_too_long_is_named_and_cut_only_if_asked(kind, client_of):
    client, texts = client_of(kind), ["1", "2", "long", "4"]
    with pytest.raises(playground.ModelError, match="Text 3 is too long"):
        client.embed("e:m", texts)
    found = client.embed("e:m", texts, truncate=True)
    assert [row[0] for row in found.embeddings] == [1, 2, -1, 4]
    assert found.notices[0].endswith("text 3.")


def test_dimensions_that_a_server_ignores_are_an_error(client_of):
    with pytest.raises(playground.ModelError, match="gave 2 dimensions, not 8"):
        client_of("openai").embed("e:m", "1", dimensions=8)


def test_the_command_gives_a_row_for_each_line_and_goes_on_after_a_failure(
    server, lab_config, home
):
    server.script("/v1/embeddings", embedding)
    (home / "t.txt").write_bytes("1 \r\n\r\n2\r\n".encode("utf-16"))
    done = run(
        "embed", "-m", "demo:bigram", "-m", "lab:m", "--config", lab_config, "--file", "t.txt"
    )
    failed, found = json.loads(done.stdout)["results"]
    assert (done.returncode, failed["status"]) == (1, "failed")
    assert found["embeddings"] == [[1, 0.1], [2, 0.1]]
    assert server.posts[-1].body["input"] == ["1", "2"]
    assert "Empty lines were left out" in done.stderr


@pytest.fixture(scope="session")
def mini():
    patterns = ["*.json", "*.txt", "model.safetensors"]
    return snapshot_download("sentence-transformers/all-MiniLM-L6-v2", allow_patterns=patterns)


@pytest.mark.models
def test_a_checkpoint_is_served_with_its_own_pooling_as_floats_and_as_base64(mini):
    import torch
    from transformers import AutoModel, AutoTokenizer

    texts = ["The sea is calm.", "日本語", "A much longer text, about boats. " * 9]
    tokenizer, model = AutoTokenizer.from_pretrained(mini), AutoModel.from_pretrained(mini)
    with torch.no_grad():
        means = [model(**tokenizer(text, return_tensors="pt"))[0][0].mean(0) for text in texts]
    expected = torch.nn.functional.normalize(torch.stack(means)).numpy()
    name = "transformers:sentence-transformers/all-MiniLM-L6-v2"
    with serving_models("-m", name, "--label", "m") as served:
        for form in ({"encoding_format": "float"}, {}):  # the client's own default is base64
            if form:
                answer = served.openai.embeddings.create(model="m", input=texts, **form)
            else:
                loose = served.openai.with_options(
                    _extra_kwargs={"_strict_response_validation": False}
                )
                answer = loose.embeddings.create(model="m", input=texts)
            np.testing.assert_allclose(
                [each.embedding for each in answer.data], expected, atol=1e-4
            )
        assert answer.usage.total_tokens == sum(len(tokenizer.encode(text)) for text in texts)
        error = served.post("embeddings", input=["a", "word " * 300]).json()["error"]
        assert (
            "Text 2 is too long (it has 302 tokens, and this model reads 256)" in error["message"]
        )
        assert "gives embeddings" in served.post().json()["error"]["message"]


async def test_a_long_text_can_be_embedded_as_the_mean_of_its_pieces(server, bench):
    def answer(seen):
        if any(len(text) > 6 for text in seen.body["input"]):
            return json_answer({"error": {"message": "over the context length"}}, 400)
        rows = ([2, 0] if "sea" in text else [0, 5] for text in seen.body["input"])
        return json_answer({"data": [{"embedding": row} for row in rows]})

    server.script("/v1/embeddings", answer)
    request = EmbeddingRequest(["sea", "a sea land"])
    embedder = Embedder(bench().client, ModelRef("lab", "e"), request)
    embedder.averages = True
    embedded = await embedder.run()
    assert [list(row) for row in embedded.rows] == [[2, 0], pytest.approx([0.5, 0.5])]
    assert "the mean of its pieces: text 2" in embedded.notices[0]


def test_a_text_that_a_server_cuts_without_saying_so_is_refused(server, python_client):
    def answer(seen):
        read = sum(min(256, len(text.split())) for text in seen.body["input"])
        rows = [{"embedding": [1, 0]} for _ in seen.body["input"]]
        return json_answer({"data": rows, "usage": {"prompt_tokens": read}})

    server.script("/v1/embeddings", answer)
    client, texts = python_client(), ["sea " * 200, "sea " * 300]
    with pytest.raises(playground.ModelError, match=r"Text 2 is too long .*read 256 tokens"):
        client.embed("lab:e", texts)
    assert "without the end: text 2" in client.embed("lab:e", texts, truncate=True).notices[0]


def test_each_row_has_the_number_of_its_line(server, lab_config):
    server.script("/v1/embeddings", embedding)
    done = run("embed", "-m", "lab:e", "--config", lab_config, stdin="7\n\n9\n")
    assert json.loads(done.stdout)["lines"] == [1, 3]
