"""Control vectors: against plain hooks, between the two backends, and in llama-server."""

import asyncio
import os
import shutil

import numpy as np
import pytest

import playground
from playground.providers.control_vectors import load_steering, write_vector
from tests.cli.test_run import run
from tests.conftest import llama_server_program, serving
from tests.history.test_migration import FORMATS
from tests.support.training import tiny_pair

pytestmark = pytest.mark.slow

MOODS = [
    ("I am so happy and delighted.", "I am so sad and miserable."),
    ("What a wonderful, joyful day!", "What a terrible, gloomy day!"),
    ("I love this.", "I hate this."),
]
TEXT, GREEDY = "The sea is calm", {"mode": "completion", "temperature": 0, "max_tokens": 6}
SPELT = dict.fromkeys([2, *range(99, 128)], -100)


@pytest.fixture
def pair(home):
    return tiny_pair(home / "tiny")


@pytest.fixture
def client(python_client):
    return python_client()


@pytest.fixture
def vector(client, pair, home):
    return client.steer(pair, MOODS, home / "mood.gguf")


def logprobs(reply):
    return [token.logprob for token in reply.tokens if token.logprob is not None]


def test_a_steered_model_is_a_plain_one_with_a_hook(client, pair, vector):
    import torch

    ((block, row),) = load_steering({str(vector): 6}).after.items()
    reply = client.generate(
        pair, TEXT, steer={vector: 3}, steer_strength=2, logit_bias=SPELT, **GREEDY
    )
    ids = torch.tensor([[*pair[1](TEXT)["input_ids"], *(token.id for token in reply.tokens)]])
    add = pair[0].model.layers[block].register_forward_hook
    with add(lambda _, given, state: state + torch.tensor(row)), torch.no_grad():
        plain = pair[0](ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0]
    scored = client.score(pair, TEXT, steer=[f"{vector}=6"])
    assert [*logprobs(scored), *logprobs(reply)] == pytest.approx(plain.tolist(), abs=1e-4)
    assert logprobs(scored) != pytest.approx(logprobs(client.score(pair, TEXT)), abs=0.01)
    assert all("Steered by mood +6" in " ".join(each.notices) for each in (reply, scored))
    (lens,) = client.layers(pair, TEXT, steer={vector: 6}, mode="completion").results
    assert lens.layers[-1].logprob == pytest.approx(reply.tokens[0].top[0].logprob, abs=1e-4)


async def test_a_steered_reply_shares_no_cache_and_moves_no_other(vector, lab_config):
    async with playground.AsyncClient(lab_config) as client:

        async def ask(strength=None):
            steer = {} if strength is None else {"steer": vector, "steer_strength": strength}
            reply = await client.generate(
                "transformers:tiny", TEXT * 12, logit_bias=SPELT, **steer, **GREEDY
            )
            return logprobs(reply)

        alone = [await ask(each) for each in (None, 0, 8, -8)]
        together = await asyncio.gather(*map(ask, (None, 0, 8, -8)))
        assert together == [pytest.approx(each, abs=1e-4) for each in alone]
        assert alone[2] != pytest.approx(alone[0], abs=0.01)
        assert alone[2] != pytest.approx(alone[3], abs=0.01)
        after = load_steering({str(vector): -1}).after
        write_vector(vector, after, "tiny")
        assert await ask(8) == pytest.approx(alone[3], abs=1e-4)


def test_strength_0_is_exactly_the_model_as_it_is(client, pair, vector):
    plain, steered = (client.score(pair, TEXT, steer=each) for each in (None, {vector: 0}))
    assert (logprobs(steered), steered.notices) == (logprobs(plain), plain.notices)


def test_a_set_sweeps_the_strength_and_reuses_nothing_of_a_changed_vector(client, vector):
    def ran(**more):
        options = {"steer": vector, "sweep": "steer_strength=-8,0,8", "target": "calm", **more}
        return client.eval("transformers:tiny", [{"prompt": "The sea?"}], **options)

    first = ran()
    assert len({row.logprob for row in first.rows}) == 3
    assert [each.reused for each in ran(reuse=first).variants] == [1, 1, 1]
    write_vector(vector, load_steering({str(vector): 2}).after, "tiny")
    assert ran(reuse=first).variants[2].reused == 0


@pytest.mark.parametrize(
    ("content", "words"),
    [(None, "Cannot steer by"), (b"GGUF", "not a whole GGUF"), (7, "another model's")],
)
def test_a_wrong_file_is_refused(content, words, client, pair, home):
    path = home / "wrong.gguf"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content:
        write_vector(path, {1: np.ones(content, np.float32)}, "other")
    with pytest.raises(playground.ModelError, match=words):
        client.generate(pair, TEXT, steer=path)


def test_pairs_that_cancel_out_make_no_vector(client, pair, home):
    with pytest.raises(playground.UsageError, match="cancel out"):
        client.steer(pair, [MOODS[0], MOODS[0][::-1]], home / "none.gguf")


def test_a_vector_that_is_overwritten_with_its_time_kept_is_read_again(home):
    for name, value in (("old", 1), ("new", 2)):
        write_vector(home / name, {1: np.full(4, value, np.float32)}, "m")
        os.utime(home / name, (1, 1))
    assert load_steering({"old": 1}).after[1][0] == 1
    before = (home / "old").stat().st_ctime_ns
    while (home / "old").stat().st_ctime_ns == before:  # the clock has coarse ticks
        shutil.copy2(home / "new", home / "old")
    assert load_steering({"old": 1}).after[1][0] == 2


def test_a_saved_patch_still_applies():
    (patch,) = (steering := load_steering({str(FORMATS / "patch-1.gguf"): 2})).patches
    assert (patch.layer, patch.place, patch.change.tolist()) == (1, 2, [0, 2, 4, 6])
    steering.check_prompt([5, 6, 7, 8])


@pytest.mark.parametrize("model", ["demo:bigram", "lab:a"])
def test_a_model_that_cannot_be_steered_refuses(model, client, server):
    with pytest.raises(playground.ModelError, match="steer cannot be"):
        client.generate(model, TEXT, steer="mood.gguf")
    assert not server.posts


@pytest.mark.models
def test_one_vector_steers_a_checkpoint_a_gguf_and_llama_server(
    python_client, smol, exact_gguf, home
):
    (home / "moods.csv").write_text("Positive;Negative\n" + "\n".join(map(";".join, MOODS)))
    done = run("steer", "-m", f"transformers:{smol}", "moods.csv", "-o", "mood.gguf")
    assert "for layer 15" in done.stdout
    client, prompt, steer = python_client(), "Today I feel", {"mood.gguf": 2}

    def mood(model, **options):
        happy, sad = (
            client.score(model, t, prompt, mode="completion", **options) for t in (" happy", " sad")
        )
        return logprobs(happy)[0] - logprobs(sad)[0]

    checkpoint = f"transformers:{smol}"
    low, plain, high = (mood(checkpoint, steer=steer, steer_strength=s) for s in (-1, 0, 1))
    assert low + 1 < plain < high - 1
    for strength in (-1, 1):  # the app's own panes
        text = client.generate(
            checkpoint, "Describe a city in winter.", steer=steer, steer_strength=strength,
            max_tokens=20,
        ).text  # fmt: skip
        assert client.score(checkpoint, text).perplexity < 60
        assert len({*text.split()}) > 10
    assert mood(f"llama:{exact_gguf}", steer=steer) == pytest.approx(high, abs=0.02)
    assert mood(f"llama:{exact_gguf}") == pytest.approx(plain, abs=0.02)
    expected = client.generate(checkpoint, prompt, steer=steer, **GREEDY)
    flags = "--control-vector-scaled", f"{home / 'mood.gguf'}:2"
    with serving(llama_server_program(), exact_gguf, *flags) as url:
        served = python_client(own={"like": "llama-server", "base_url": f"{url}/v1"})
        reply = served.generate("own:smol", prompt, **GREEDY)
    assert logprobs(reply) == pytest.approx(logprobs(expected), abs=0.02)
