"""No bad rows keep good ones from being sent, and a model that answers nothing is given up."""

import itertools
import signal
import threading

import pytest

import playground
from tests.support.server import HANG, Answer, chat_answer, json_answer
from tests.support.sets import last_words, numbers

pytestmark = pytest.mark.slow

EXPECT = "{{ expected }}"
PROBE = "Say OK."


def refusal(status, message="no", **headers):
    return json_answer({"error": {"message": message}}, status, headers)


def refusing(bad, answer):
    """Script a model that gives `answer` to the rows with these numbers."""
    prompts = {f"Number {n}" for n in bad}
    return lambda seen: answer if last_words(seen) in prompts else chat_answer("even")


def rows_sent(server):
    return [words for post in server.posts if (words := last_words(post)) != PROBE]


@pytest.mark.parametrize(
    ("bad", "answer"),
    [
        ([3], refusal(403)),
        (range(119), refusal(403)),
        (range(2, 118), refusal(400, "over the context length")),
        (range(115), refusal(422)),
        ([20], refusal(401)),
        (range(8), refusal(401)),
        ([0], refusal(429, "billing")),
    ],
)
def test_every_good_row_is_answered_and_each_row_is_sent_once(python_client, server, bad, answer):
    server.script("m", refusing(bad, answer))
    ran = python_client().eval("lab:m", numbers(120), expect=EXPECT)
    assert [row.row for row in ran.rows if row.error] == list(bad)
    assert (ran.variants[0].answered, ran.passed) == (120 - len(bad), False)
    assert sorted(rows_sent(server)) == sorted(row["prompt"] for row in numbers(120))
    assert len(server.posts) <= 122


@pytest.mark.parametrize(("status", "most"), [(401, 5), (402, 15), (403, 15), (404, 105)])
def test_a_refused_key_gives_up_its_model_and_no_other(python_client, server, status, most):
    server.script("bad", refusal(status))
    server.script("good", chat_answer("even"))
    ran = python_client().eval(["lab:bad", "lab:good"], numbers(130), expect=EXPECT, jobs=4)
    assert [each.answered for each in ran.variants] == [0, 130]
    assert len(server.posts) - 130 <= most


def test_a_key_that_is_refused_from_the_start_raises(python_client, server):
    server.script("m", refusal(403))
    with pytest.raises(playground.ModelError) as raised:
        python_client().eval("lab:m", numbers(3))
    assert (raised.value.kind, raised.value.evaluation.variants[0].failed) == ("permission", 3)


def test_a_key_that_is_revoked_midway_loses_no_answer(python_client, server):
    server.script("m", *[chat_answer("even")] * 5, refusal(401))
    ran = python_client().eval("lab:m", numbers(500), expect=EXPECT, jobs=1)
    assert (ran.variants[0].answered, ran.passed, len(server.posts)) == (5, False, 7)
    assert ["HTTP 401" in why for why in ran.stopped] == [True]


def test_a_variant_that_is_always_refused_leaves_the_others_of_its_model(python_client, server):
    server.script("m", lambda seen: refusal(403) if seen.body["temperature"] else chat_answer("a"))
    ran = python_client().eval("lab:m", numbers(60), sweep={"temperature": [1, 0]})
    assert [each.answered for each in ran.variants] == [0, 60]
    assert ran.variants[0].failed < 30


def test_rows_that_always_get_429_fail_and_free_their_slots(python_client, server):
    server.script("m", refusing([0, 1], refusal(429, **{"Retry-After": "0.001"})))
    ran = python_client().eval("lab:m", numbers(6), jobs=2)
    assert [row.row for row in ran.rows if row.error] == [0, 1]
    assert ran.variants[0].answered == 4


def test_a_resume_sends_what_was_never_sent_before_what_failed(python_client, server):
    server.script("m", refusal(401), refusal(401), refusing([0], refusal(401)))
    client = python_client(history=True)
    with pytest.raises(playground.ModelError):
        client.eval("lab:m", numbers(4), jobs=1)
    assert client.eval(resume=1, jobs=1).variants[0].answered == 3


def test_ctrl_c_leaves_what_came_with_the_caller(python_client, server):
    count, client = itertools.count(), python_client()

    def answer(seen):
        if next(count) < 5:
            return chat_answer("even")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return Answer([HANG])

    server.script("m", answer)
    with pytest.raises(KeyboardInterrupt) as raised:
        client.eval("lab:m", numbers(20), expect=EXPECT, jobs=1)
    assert raised.value.evaluation is client.last_evaluation
    assert [row.answer for row in client.last_evaluation.rows] == ["even"] * 5 + [None] * 15
