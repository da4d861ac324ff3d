import json
import threading
from pathlib import Path

import pytest

from playground.core.request import Mode
from playground.reports.results import result_json
from tests.support.bench import ask, start, until
from tests.support.server import (
    RESET,
    Answer,
    chat_answer,
    chat_chunk,
    chat_end,
    json_answer,
    sse,
)

STREAMS = Path(__file__).parents[3] / "streams"
EXPECTED = json.loads((STREAMS / "expected.json").read_bytes())


def replay(name, step):
    data = (STREAMS / f"{name}.sse").read_bytes()
    return Answer([data[at : at + step] for at in range(0, len(data), step)])


@pytest.mark.parametrize("step", [1, 7, 10**6])
@pytest.mark.parametrize("name", EXPECTED)
async def test_recorded_streams(name, step, server, lab, bench):
    expected = dict(EXPECTED[name])
    if expected["protocol"] == "anthropic":
        lab["lab"]["kind"], expected["protocol"] = "anthropic", "chat"
    server.script("m", replay(name, step))
    workbench = bench("lab:m")
    workbench.mode = Mode(expected.pop("protocol"))
    result = result_json(await ask(workbench))
    tokens = result["tokens"]
    result["tokens"] = [token["text"] for token in tokens]
    result["logprobs"] = [t["logprob"] and round(t["logprob"], 3) for t in tokens]
    if mention := expected.pop("error_mentions", None):
        assert mention in result["error"]["message"]
    assert {key: result[key] for key in expected} == expected


@pytest.mark.parametrize("name", ["llama-server-split-utf8", "llama-server-held-stop"])
async def test_the_last_tokens_probability_is_not_passed_off_as_the_whole(name, server, bench):
    server.script("m", replay(name, 10**6))
    tokens = list((await ask(bench("lab:m"))).tokens)
    assert [token.logprob for token in tokens[:2]] == [None, None]
    assert "only the last" in tokens[0].note


async def test_only_what_is_set_is_sent(server, bench):
    server.script("m", chat_answer("Hi"))
    workbench = bench("lab:m", temperature=0.0, stop=("END",), logit_bias={5: -100.0})
    workbench.system, workbench.prefill = "Be brief.", "Well"
    await ask(workbench, "Hello")
    assert server.posts[0].path == "/v1/chat/completions"
    assert "authorization" not in server.posts[0].headers
    assert server.posts[0].body == {
        "model": "m",
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Hello"},
            {"role": "assistant", "content": "Well"},
        ],
        "continue_final_message": True,
        "add_generation_prompt": False,
        "stream": True,
        "stream_options": {"include_usage": True},
        "temperature": 0.0,
        "stop": ["END"],
        "logit_bias": {"5": -100.0},
        "logprobs": True,
        "top_logprobs": 10,
    }


async def test_top_n_is_lowered_aloud_and_zero_asks_for_nothing(server, bench):
    server.script("m", chat_answer("Hi"))
    reply = await ask(bench("lab:m", top_n=50))
    assert server.posts[0].body["top_logprobs"] == 20
    assert reply.notices == ["top-N was lowered from 50 to 20, this model's limit."]
    await ask(bench("lab:m", top_n=0))
    assert not {"logprobs", "top_logprobs"} & set(server.posts[1].body)


async def test_the_key_is_trimmed_sent_and_never_repeated(server, lab, bench, monkeypatch):
    monkeypatch.setenv("LAB_KEY", " sk-secret-123\n")
    lab["lab"]["api_key_env"] = "LAB_KEY"
    server.script("m", json_answer({"error": {"message": "Bad key sk-secret-123"}}, 401))
    reply = await ask(bench("lab:m"))
    assert server.posts[0].headers["authorization"] == "Bearer sk-secret-123"
    assert (
        reply.error.message == "lab answered HTTP 401: Bad key [key]. Check the key from LAB_KEY."
    )


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (json_answer({"error": "no such model"}, 404), "invalid_request", "no such model"),
        (json_answer({"detail": "maximum context length is 9"}, 400), "context_length", "Shorten"),
        (Answer([b"<title>Welcome</title>"], headers={}), "protocol", "Welcome"),
        (Answer([chat_chunk("Hi"), b"data: {oops\n\n"]), "protocol", "oops"),
        (Answer([chat_chunk("Hi"), sse({"choices": [7]})]), "protocol", "shape"),
        (Answer([chat_chunk("Hi"), RESET]), "connection", "was lost"),
    ],
)
async def test_a_fault_fails_the_pane_in_words_and_keeps_the_text(
    answer, kind, words, server, bench
):
    server.script("m", answer)
    reply = await ask(bench("lab:m"))
    assert (reply.status, reply.error.kind) == ("failed", kind)
    assert words in reply.error.message
    assert reply.text == ("Hi" if len(answer.body) > 1 else "")


async def test_text_without_probabilities_is_shown_without_waiting_for_more(server, bench):
    go_on = threading.Event()
    server.script("m", Answer([chat_chunk("Hi"), go_on, chat_end()]))
    workbench = bench("lab:m")
    start(workbench, "Hi")
    reply = workbench.panes[0].reply
    await until(lambda: reply.text == "Hi", timeout=10)
    go_on.set()
    await workbench.wait()
    assert reply.notices == ["The server sent no probabilities, so the text is plain."]
