"""Sending a set: within its limits, past a 429, and never twice."""

import asyncio
import itertools
import threading
from collections import Counter

import pytest

import playground
from tests.support.bench import until
from tests.support.server import HANG, Answer, chat_answer, json_answer
from tests.support.sets import answering, last_words, numbers, parity

EXPECT = "{{ expected }}"


def test_jobs_is_how_many_requests_are_in_flight(python_client, server):
    together, flying, most = threading.Barrier(5, timeout=30), set(), []

    def answer(seen):
        flying.add(id(seen))
        most.append(len(flying))
        together.wait()
        flying.remove(id(seen))
        return chat_answer("even")

    server.script("/v1/chat/completions", answer)
    assert python_client().eval(["lab:a", "lab:b"], numbers(10), jobs=5).passed
    assert max(most) == 5


def test_a_429_loses_no_row_and_slows_only_its_provider(python_client, server, lab):
    tries, other_is_done, others = itertools.count(), threading.Event(), itertools.count(1)
    refusal = json_answer({"error": {"message": "slow down"}}, 429, {"Retry-After": "0.01"})

    def limited(seen):
        refuses = next(tries) < 30 or not other_is_done.is_set()
        return refusal if refuses else answering(parity)(seen)

    def free(seen):
        if next(others) == 20:
            other_is_done.set()
        return answering(parity)(seen)

    server.script("limited", limited)
    server.script("free", free)
    ran = python_client(other=lab["lab"]).eval(
        ["lab:limited", "other:free"], numbers(20), expect=EXPECT
    )
    assert [(each.accuracy, each.answered, each.failed) for each in ran.variants] == [
        (1, 20, 0)
    ] * 2


def test_a_bad_key_stops_the_run_at_once(python_client, server):
    server.script("m", json_answer({"error": {"message": "bad key"}}, 401))
    with pytest.raises(playground.ModelError) as raised:
        python_client().eval("lab:m", numbers(500), jobs=4)
    assert raised.value.kind == "auth"
    assert len(server.posts) <= 5  # those in flight, and the probe


def test_resuming_sends_only_what_failed_and_refuses_a_change(python_client, server):
    refusal = json_answer({"error": {"message": "no"}}, 400)
    server.script(
        "m", lambda seen: refusal if last_words(seen) == "Number 3" else chat_answer("odd")
    )
    client = python_client(history=True)
    first = client.eval("lab:m", numbers(6), expect=EXPECT, temperature=0)
    server.script("m", answering(parity))
    for changed, said in (
        ({"temperature": 1}, "parameters"),
        ({"expect": "odd"}, "expect"),
        ({"model": "lab:other"}, "models"),
        ({"data": numbers(7)}, "rows of the data have changed"),
    ):
        with pytest.raises(playground.UsageError, match=said):
            client.eval(resume=first.id, **changed)
    again = client.eval("lab:m", numbers(6), expect=EXPECT, temperature=0, resume=first.id)
    assert [last_words(post) for post in server.posts[6:]] == ["Number 3"]
    assert (again.id, again.passed, again.variants[0].accuracy) == (first.id, True, 0.5)


async def test_cancelling_keeps_what_had_come_and_a_run_is_sent_once_at_a_time(lab_config, server):
    server.script("m", *[answering(parity)] * 5, Answer([HANG]))
    async with playground.AsyncClient(lab_config, history=True) as client:
        running = asyncio.create_task(client.eval("lab:m", numbers(20), expect=EXPECT, jobs=2))
        await until(lambda: len(server.posts) == 7)
        with pytest.raises(playground.UsageError, match="running elsewhere"):
            await client.eval(resume=1)
        assert running.cancel()
        await asyncio.wait([running])
        assert client.last_evaluation.variants[0].answered == 5
    server.script("m", answering(parity))
    async with playground.AsyncClient(lab_config) as client:
        assert (await client.eval(resume=1)).variants[0].answered == 20
    assert Counter(Counter(map(last_words, server.posts)).values()) == {1: 18, 2: 2}


@pytest.mark.models
@pytest.mark.parametrize("backend", ["transformers", "llama"])
def test_a_batch_gives_each_row_the_figures_that_it_has_alone(backend, request, python_client):
    path = request.getfixturevalue("smol" if backend == "transformers" else "exact_gguf")
    model = f"{backend}:{path}"
    starts = ["The sea is", "The sea is very", "A lamp in the fog is"]
    rows = [{"prompt": f"Notes on the coast.\n{start}"} for start in starts]
    client, choices = python_client(), ["deep sea", "deep and cold", "deep and 日本", "lit"]
    ran = client.eval(model, rows, mode="completion", choice=choices)
    for row in ran.rows:
        alone = (client.score(model, f" {text}", row.prompt, mode="completion") for text in choices)
        expected = [sum(token.logprob for token in each.tokens) for each in alone]
        assert [each["logprob"] for each in row.choices] == pytest.approx(
            expected, abs=0.03 if backend == "llama" else 0.001
        )
    greedy = {"temperature": 0, "max_tokens": 6}
    written = [client.generate(model, row["prompt"], **greedy).text for row in rows]
    assert [row.answer for row in client.eval(model, rows, **greedy).rows] == written


def test_the_rows_share_a_connection(python_client, server):
    body = b"".join(chat_answer("even").body)
    headers = {"Content-Length": str(len(body)), "Connection": "keep-alive"}
    server.script("m", Answer([body], headers=Answer([]).headers | headers))
    assert python_client().eval("lab:m", numbers(20), jobs=1).passed
    assert len({post.port for post in server.posts}) < 10  # an idle one may have expired
