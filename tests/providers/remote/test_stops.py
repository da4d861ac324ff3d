"""Stop sequences end a server's answer, and never its reasoning."""

import pytest

from tests.support.protocols import PROTOCOLS, line
from tests.support.server import Answer, chat_answer, chat_chunk, chat_end, json_answer, sse

THOUGHT = ["First", ".", "\n", "Then", " done"]
ANSWER = ["Paris", "\n", "More"]


def until_a_stop(pieces, stops):
    """What a server writes, which matches stops in all of the text."""
    written = ""
    for kind, text in pieces:
        written += text
        if any(stop in written for stop in stops):
            return
        yield kind, text


def split_off(seen):
    pieces = [("reasoning", t) for t in THOUGHT] + [("content", t) for t in ["\n\n", *ANSWER]]
    kept = until_a_stop(pieces, seen.body.get("stop", ()))
    return Answer([*(sse({"choices": [{"delta": {k: t}}]}) for k, t in kept), chat_end()])


def split_off_after_a_blank(seen):
    return Answer([chat_end()]) if seen.body.get("stop") else split_off(seen)


def inline(seen):
    pieces = [("content", t) for t in ["<think>", "\n", *THOUGHT, "</think>", "\n\n", *ANSWER]]
    kept = until_a_stop(pieces, seen.body.get("stop", ()))
    return Answer([*(chat_chunk(text, 0.5) for _, text in kept), chat_end()])


@pytest.mark.parametrize("answer", [split_off, split_off_after_a_blank, inline])
def test_a_stop_inside_the_reasoning_waits_for_the_answer(answer, server, python_client):
    server.script("m", answer)
    client = python_client()
    for _ in range(2):
        reply = client.generate("lab:m", "Hi", stop="\n")
        assert (reply.reasoning, reply.text) == ("First.\nThen done", "Paris")
        assert (reply.finish_reason, reply.end.cause) == ("stop", "stop_sequence")
        assert not reply.notices or answer is not inline
    assert ["stop" in seen.body for seen in server.posts] == [True, False, False]


def test_a_model_that_is_told_to_reason_is_asked_once(server, python_client):
    server.script("m", split_off)
    reply = python_client().generate("lab:m", "Hi", stop="\n", reasoning_effort="low")
    assert (reply.text, len(server.posts)) == ("Paris", 1)


def test_ollamas_thinking_is_spared(server, python_client):
    def answer(seen):
        pieces = [("thinking", t) for t in THOUGHT] + [("content", t) for t in ANSWER]
        kept = until_a_stop(pieces, seen.body.get("options", {}).get("stop", ()))
        lines = [line(message={kind: text}) for kind, text in kept]
        return Answer([*lines, PROTOCOLS["ollama"].end(False)], headers={})

    server.script("/api/chat", answer)
    client = python_client(it={"kind": "ollama", "base_url": server.url})
    assert client.generate("it:m", "Hi", stop=[".", "\n"]).text == "Paris"


def test_a_model_that_does_not_reason_is_left_to_stop_itself(server, python_client):
    server.script("m", chat_answer("<", "b>Paris"))
    reply = python_client().generate("lab:m", "Hi", stop="\n")
    assert (reply.text, [seen.body["stop"] for seen in server.posts]) == ("<b>Paris", [["\n"]])


@pytest.mark.parametrize(
    ("config", "sent"), [({"without": ["stop"]}, None), ({"ranges": {"stop": [0, 1]}}, ["X"])]
)
def test_stops_that_a_server_does_not_take_are_matched_here(
    config, sent, server, lab, python_client
):
    server.script("m", chat_answer("One", " EN", "D two"))
    reply = python_client(it=lab["lab"] | config).generate("it:m", "Hi", stop=["X", " END"])
    assert (reply.text, list(reply.notices), server.posts[0].body.get("stop")) == ("One", [], sent)


def test_stops_that_a_server_refuses_are_matched_here(server, python_client):
    refusal = json_answer({"error": {"message": "Unsupported parameter: 'stop'"}}, 400)
    server.script("m", refusal, chat_answer("One", " END", " two"))
    client = python_client()
    assert [client.generate("lab:m", "Hi", stop=" END").text for _ in range(2)] == ["One", "One"]
    assert ["stop" in seen.body for seen in server.posts] == [True, False, False]
