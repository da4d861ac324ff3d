"""Logged requests, tools and schemas from Python."""

import json
import math

import pytest

from tests.support.requests import BODY, PORT, TIDE, call_answer, log_line, rated_answer, said
from tests.support.server import chat_answer


def test_a_tool_round_trip(server, python_client):
    server.script("m", call_answer('{"port": "Hull"}'), chat_answer("Noon"))
    client, messages = python_client(), [{"role": "user", "content": "Tide?"}]
    reply = client.generate("lab:m", messages, tools=[TIDE])
    (call,) = reply.tool_calls
    assert (call.name, call.problems, reply.fields[0].call) == ("tide", (), 0)
    messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": "12:04"}]
    assert client.generate("lab:m", messages, tools=[TIDE]).text == "Noon"
    assert said(server.posts[1])[-1] == ("tool", "12:04")


@pytest.mark.parametrize("given_as", ["value", "text", "path"])
def test_a_request_replays_and_keywords_outrank_it(given_as, server, python_client, home):
    server.script("m", chat_answer("Noon"))
    (path := home / "request.json").write_text(json.dumps(BODY))
    request = {"value": BODY, "text": json.dumps(BODY), "path": path}[given_as]
    reply = python_client().generate("lab:m", request=request, top_p=0.5, label="again")
    body = server.posts[0].body
    assert {key: body[key] for key in BODY} == BODY | {"model": "m"}
    assert (body["top_p"], reply.label, reply.system) == (0.5, "again", "Be brief.")


def test_fields_and_the_end(server, python_client):
    server.script("m", rated_answer(('{"port":"', 1), ("Hull", 0.5), ('"}', 1)))
    reply = python_client().generate("lab:m", "Where?", schema=PORT)
    assert reply.fields == [("/port", "Hull", pytest.approx(math.log(0.5)), None)]
    assert (reply.end.cause, reply.end.logprob) == ("end_token", None)


def test_the_reply_of_a_log_is_scored(python_client):
    client = python_client()
    logged = client.score("demo:trigram", request=log_line("The keeper", " of the"))
    assert logged.tokens == client.score("demo:trigram", " of the", "The keeper").tokens
