"""Scoring on servers, and the parts of local scoring that need no model."""

import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.providers.local.worker import ThreadTuner
from playground.providers.windows import windows
from playground.session import scoring
from tests.support.bench import ask
from tests.support.server import chat_answer, json_answer


def echo(seen, longest=10**9):
    """Each word's logprob is minus its length."""
    if len(seen.body["prompt"]) > longest:
        return json_answer({"error": {"message": "maximum context length exceeded"}}, 400)
    tokens = [*re.findall(r"\s?\S+|\s", seen.body["prompt"]), " new"]
    values = [None, *(-len(token) for token in tokens[1:])]
    tops = [value and {token: value} for token, value in zip(tokens, values, strict=True)]
    logprobs = {"tokens": tokens, "token_logprobs": values, "top_logprobs": tops}
    return json_answer({"choices": [{"text": "".join(tokens), "logprobs": logprobs}]})


async def scored(workbench, text, prompt=""):
    scoring.score_text(workbench, text, prompt)
    await workbench.wait()
    return workbench.panes[0].reply


async def test_echo(server, bench):
    server.script("m", echo)
    reply = await scored(bench("lab:m", temperature=0.2), "One café two")
    assert [(t.text, t.logprob) for t in reply.tokens] == [
        ("One", None),
        (" café", -5),
        (" two", -4),
    ]
    assert reply.bits_per_byte == pytest.approx(9 / 0.693147 / 10)
    assert "temperature" not in server.posts[0].body


async def test_windows_narrow_until_the_server_takes_them(server, bench):
    server.script("m", lambda seen: echo(seen, longest=3000))
    text = " ".join(f"w{n}" for n in range(3000))
    reply = await scored(bench("lab:m"), text)
    assert (reply.text, reply.status) == (text, "completed")
    assert all(token.logprob == -len(token.text) for token in list(reply.tokens)[1:])
    assert "windows of 2048 characters" in reply.notices[0]


@pytest.mark.parametrize("text", [" new", "apple"])
async def test_a_server_that_ignores_echo_is_not_trusted(text, server, bench):
    logprobs = {"tokens": [text], "token_logprobs": [-1.0]}
    server.script("m", json_answer({"choices": [{"text": text, "logprobs": logprobs}]}))
    reply = await scored(bench("lab:m"), "a")
    assert ("ignored echo" in reply.error.message, reply.text) == (True, "")


async def test_a_server_that_ignores_prompt_logprobs_is_not_trusted(server, bench):
    server.script("m", json_answer({"choices": [{"message": {"content": "Hi"}}]}))
    assert "ignored prompt_logprobs" in (await scored(bench("lab:m"), "a", "Hi")).error.message


async def test_a_reply_without_probabilities_is_scored_in_its_conversation(server, bench, lab):
    def place(token_id, text, logprob):
        return {
            "9": {"logprob": -0.1, "decoded_token": "x"},
            str(token_id): {"logprob": logprob, "decoded_token": text},
        }

    places = [None, place(1, "Yes", -7), place(2, "\n", -8), place(1, "Yes", -2), place(3, "!", -3)]
    answer = {"prompt_logprobs": places, "prompt_token_ids": [0, 1, 2, 1, 3], "choices": []}
    server.script("big", chat_answer("No"), json_answer(answer))
    server.script("m", chat_answer("Ye", "s!\n"))
    vllm = {"like": "vllm", "base_url": lab["lab"]["base_url"]}
    workbench = bench("lab:m", "vllm:big", providers={"vllm": vllm})
    await ask(workbench, "Yes")
    pane, scorer = workbench.panes
    score = scoring.cross_score(workbench, pane, pane.tree.current, scorer)
    await workbench.wait()
    assert [(t.text, t.logprob) for t in score.tokens] == [("Yes", -2), ("!", -3), ("\n", None)]
    body = server.posts[-1].body
    assert [message["content"] for message in body["messages"]] == ["Yes", "Yes!\n"]
    assert body["continue_final_message"] is True


async def test_a_provider_that_cannot_score_says_so_and_is_sent_nothing(server, bench):
    reply = await scored(bench("openai:m", providers={"openai": {"base_url": server.url}}), "a b")
    assert ("cannot score" in reply.error.message, server.posts) == (True, [])


@given(st.integers(1, 40), st.integers(0, 200), st.integers(2, 50))
def test_windows_rate_every_token_once_with_enough_before_it(first, more, width):
    found = list(windows(first, first + more, width))
    assert [n for _, at, end in found for n in range(at, end)] == list(range(first, first + more))
    for start, at, end in found:
        assert end - 1 - start <= width
        assert at - start >= min(at, width // 2)


@pytest.mark.parametrize(("full", "half"), [(0.01, 0.017), (0.25, 0.02)])
def test_the_pace_settles_on_the_faster_way_and_follows_a_change(full, half):
    now = [0.0]
    pace = ThreadTuner(lambda: now[-1])
    for costs in ((full, half), (half, full)):
        now[:] = now[-1:]
        for _ in range(8000):
            now.append(now[-1] + costs[pace.halved])
            pace.note(now[-1] - now[-2], load=1)
        last = [after - before for before, after in pairwise(now[-4000:])]
        assert sum(last) / len(last) < 1.05 * min(costs)
        assert pace.is_crowded == (costs[1] < costs[0])


async def test_a_reply_that_the_template_trims_is_not_mistaken_for_the_prompts_words(server, bench):
    texts = [("it", -1), (" Paris", -9), ("?\n", -1), ("Paris", -0.1)]
    places = [{"1": {"logprob": value, "decoded_token": text}} for text, value in texts]
    server.script("m", json_answer({"prompt_logprobs": [None, *places]}))
    reply = await scored(bench("lab:m"), " Paris", "Is it Paris?")
    assert [(token.text, token.logprob) for token in reply.tokens] == [(" ", None), ("Paris", -0.1)]
