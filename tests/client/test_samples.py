"""Sampling one request many times."""

import json

import pytest
from scipy.stats import binomtest

from tests.cli.test_run import run
from tests.support.comparisons import load, render
from tests.support.server import chat_answer, chat_end, json_answer


def by_seed(seen):
    if seen.body["seed"] == 17:
        return json_answer({"error": {"message": "no"}}, 400)
    return chat_answer("It is ", ["Hull", "Hull ", "Dover"][seen.body["seed"] % 3])


def test_answers_are_counted_without_logprobs_and_failures_apart(server, lab_config):
    server.script("m", by_seed)
    options = ["-m", "lab:m", "--config", lab_config, "--seed", "9", "--top-n", "0"]
    done = run("run", *options, "--samples", "10", "--format", "json", "Port?")
    (result,) = json.loads(done.stdout)["results"]
    assert sorted(post.body["seed"] for post in server.posts) == list(range(9, 19))
    assert [(a["text"], a["count"]) for a in result["answers"]] == [
        ("It is Hull", 7),
        ("It is Dover", 2),
    ]
    wilson = binomtest(7, 9).proportion_ci(method="wilson")
    assert result["answers"][0]["interval"] == pytest.approx([*wilson])
    assert (done.returncode, result["text"], result["samples"]["failed"]) == (1, "It is Hull", 1)

    samples = load(1).trees[0].current.samples
    assert [(each.reply.text.strip(), each.count) for each in samples.ranked][1] == (
        "It is Dover",
        2,
    )
    assert "└ Dover" in render(load(1), "html")


@pytest.mark.parametrize(
    ("finish", "flags", "failed"),
    [("content_filter", [], 3), ("length", [], 3), ("length", ["--max-tokens", "1"], 0)],
)
def test_a_fragment_that_was_not_asked_for_is_no_answer(finish, flags, failed, server, lab_config):
    server.script("m", chat_answer("It", end=chat_end(finish)))
    options = ["-m", "lab:m", "--config", lab_config, "--samples", "3", "--format", "json"]
    (result,) = json.loads(run("run", *options, *flags, "Port?").stdout)["results"]
    assert (result["samples"]["failed"], result["samples"]["count"]) == (failed, 3 - failed)


def test_samples_that_a_first_failure_stops_are_counted(server, lab_config):
    server.script("m", json_answer({"error": {"message": "No"}}, 400))
    done = run(
        "run", "-m", "lab:m", "--config", lab_config, "--samples", "20", "--format", "json", "Port?"
    )
    (result,) = json.loads(done.stdout)["results"]
    assert "other 19 were not sent" in result["samples"]["notices"][-1]
    assert len(server.posts) == 1


def test_a_seed_repeats_the_counts_and_greedy_decoding_is_pointed_out(python_client):
    client = python_client()
    first, second = (
        client.generate("demo:bigram", "Hi", samples=20, seed=1, max_tokens=2) for _ in "12"
    )
    assert set(first.answers) == set(second.answers)
    assert len(first.answers) > 1
    greedy = client.generate("demo:bigram", "Hi", samples=3, temperature=0, max_tokens=2)
    assert [answer.count for answer in greedy.answers] == [3]
    assert "will not differ" in greedy.to_dict()["samples"]["notices"][0]


def test_a_refused_key_is_not_tried_a_thousand_times(server, lab_config):
    server.script("m", json_answer({"error": {"message": "bad key"}}, 401))
    done = run("run", "-m", "lab:m", "--config", lab_config, "--samples", "1000", "Hi")
    assert (done.returncode, len(server.posts)) == (1, 1)


@pytest.mark.parametrize("count", ["0", "1001"])
def test_a_count_past_the_limits_is_refused(count):
    done = run("run", "-m", "demo:bigram", "--samples", count, "Hi")
    assert (done.returncode, "from 1 to 1,000" in done.stderr) == (2, True)
