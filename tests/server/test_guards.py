"""What the server refuses."""

import json
import socket
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from playground.core.limits import LARGEST_REQUEST
from tests.cli.test_run import run
from tests.support.requests import TIDE
from tests.support.server import HANG, Answer, chat_answer, chat_chunk, chat_end
from tests.support.serving import HELLO

pytestmark = pytest.mark.slow

WRONG = [
    ({"model": "transformers:./secret"}, 404, "model"),
    ({"model": "lab:other"}, 404, "model"),
    ({"model": 7}, 400, "model"),
    ({"messages": []}, 400, "messages"),
    ({"messages": [{"role": "king", "content": "x"}]}, 400, None),
    ({"messages": [{"role": "tool", "content": "x", "tool_call_id": "c"}]}, 400, None),
    ({"temperature": "hot"}, 400, "temperature"),
    ({"top_p": 7}, 400, "top_p"),
    ({"max_completion_tokens": 0}, 400, "max_completion_tokens"),
    ({"n": 0}, 400, "n"),
    ({"stream": "yes"}, 400, "stream"),
    ({"top_logprobs": 2}, 400, "top_logprobs"),
    ({"logit_bias": {"a": 1}}, 400, "logit_bias"),
    ({"response_format": {"type": "yaml"}}, 400, "response_format"),
    (
        {"tools": [TIDE], "tool_choice": {"type": "function", "function": {"name": "x"}}},
        400,
        "tool_choice",
    ),
    ({"route": "completions", "prompt": ["a", 1]}, 400, "prompt"),
    ({"route": "completions", "prompt": [1, 2]}, 400, "prompt"),
    ({"route": "completions", "prompt": "a", "best_of": 3}, 400, "best_of"),
    ({"route": "embeddings", "input": []}, 400, None),
    ({"route": "responses"}, 400, "input"),
    ({"route": "responses", "input": "a", "temperature": "hot"}, 400, "temperature"),
    ({"route": "responses", "input": "a", "background": True}, 400, "background"),
    ({"route": "responses", "input": "a", "model": "transformers:./secret"}, 404, "model"),
    ({"route": "moderations"}, 404, None),
]
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 2**70)
    | st.floats(-9, 9)
    | st.sampled_from(["", "a", "user", "function", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["type", "role", "content", "function", "name", "json_schema"]),
            inner,
            max_size=3,
        )
    ),
    max_leaves=6,
)
NAMES = (
    "messages prompt input tools tool_choice stop seed n logprobs echo response_format max_tokens "
    "logit_bias system stream_options reasoning thinking dimensions"
)


def raw_post(served, stack, head, body=b""):
    port = int(served.url.split(":")[2].split("/")[0])
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", port), 60))
    start = f"POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n{head}\r\n\r\n"
    connection.sendall(start.encode() + body)
    return connection


def unread_post(served, stack, **fields):
    body = json.dumps({"model": "m", "messages": HELLO, "stream": True, **fields}).encode()
    return raw_post(served, stack, f"Content-Length: {len(body)}", body)


def test_a_wrong_request_names_its_fault_and_reaches_no_model(serve, server):
    served = serve()
    for fields, status, param in WRONG:
        answer = served.post(**fields)
        error = answer.json()["error"]
        assert (answer.status_code, error["param"]) == (status, param), (fields, error)
        assert error["type"] == "invalid_request_error"
    for body in (b"{", b"[]", b"\xff", b'{"a": NaN}', b"[" * 200 + b"]" * 200, b"[" * 10**6):
        assert served.http.post("chat/completions", content=body).status_code == 400
    assert server.posts == []


def test_no_body_is_an_error_of_the_servers(serve):
    served = serve("-m", "demo:bigram", "--label", "m")
    routes = st.sampled_from(
        [{}, {"route": "completions", "prompt": "a"}, {"route": "embeddings", "input": "a"}]
    )

    @settings(max_examples=400, suppress_health_check=list(HealthCheck))
    @given(routes, st.dictionaries(st.sampled_from(NAMES.split()), VALUES, max_size=2))
    def check(usual, fields):
        body = {"model": "m", "max_tokens": 2, **(usual or {"messages": HELLO}), **fields}
        answer = served.http.post(body.pop("route", "chat/completions"), content=json.dumps(body))
        assert answer.status_code in (200, 400), answer.text

    check()


def test_a_web_page_is_refused(serve, server):
    server.script("m", chat_answer("Hi"))
    served = serve()
    hosts = ["evil.example", "127.0.0.1.evil.example", "evil.example@127.0.0.1", "localhost:x"]
    origins = ["https://evil.example", "null", "http://127.0.0.1:1"]
    for headers in (*({"Host": host} for host in hosts), *({"Origin": each} for each in origins)):
        assert served.post(headers=headers).status_code == 403, headers
    assert server.posts == []
    assert served.post(headers={"Host": "localhost:8321"}).status_code == 200


def test_a_key_is_needed_for_all_but_health(serve, server, monkeypatch):
    server.script("m", chat_answer("Hi"))
    monkeypatch.setenv("OURS", "sesame-street")
    served = serve("-m", "lab:m", "--api-key-env", "OURS")
    keys = [{}, {"Authorization": "Bearer sesame"}, {"Authorization": "Bearer sesame-street"}]
    assert [served.post(headers=each).status_code for each in keys] == [401, 401, 200]
    assert [
        served.http.get(served.url[:-3] + p).status_code for p in ("/v1/models", "/health")
    ] == [401, 200]
    assert "authorization" not in server.posts[0].headers


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("-m demo:bigram --host 0.0.0.0", 2, "--api-key-env"),
        ("-m demo:bigram --api-key-env ABSENT", 2, "is empty"),
        ("-m demo:bigram --label a -m demo:trigram --label a", 2, "Two models"),
        ("-m demo:absent", 1, "no demo model"),
        ("-m openai:gpt-4.1", 1, "needs a key"),
        ("", 2, "Name a model"),
    ],
)
def test_it_does_not_start(arguments, status, words):
    done = run("serve", "--port", "0", *arguments.split())
    assert (done.returncode, done.stderr.count("\n")) == (status, 1)
    assert words in done.stderr


def test_a_port_that_is_taken(server):
    done = run("serve", "-m", "demo:bigram", "--port", str(server.server_port))
    assert (done.returncode, "Choose another port" in done.stderr) == (2, True)


def test_models_are_listed_and_a_short_name_must_be_unambiguous(serve):
    served = serve("-m", "lab:bigram", "-m", "demo:bigram", "-m", "lab:a/b", "--label", "gpt-4.1")
    assert [model.id for model in served.openai.models.list()] == [
        "lab:bigram",
        "demo:bigram",
        "gpt-4.1",
    ]
    assert served.openai.models.retrieve("a/b").id == "gpt-4.1"
    assert "could be" in served.post(model="bigram").json()["error"]["message"]


def test_a_large_body_and_a_full_queue_are_refused_at_once(serve, server):
    server.script("m", chat_answer("Hi", end=HANG))
    served = serve("-m", "lab:m", "-m", "demo:bigram")
    with ExitStack() as stack:
        assert b" 413 " in raw_post(served, stack, f"Content-Length: {LARGEST_REQUEST + 1}").recv(
            99
        )
        for _ in range(4):
            unread_post(served, stack, n=128)
        while (full := served.post(model="bigram", max_tokens=1)).status_code == 200:
            pass
        assert (full.status_code, full.headers["retry-after"]) == (429, "1")
    while served.post(model="bigram", max_tokens=1).status_code == 429:
        pass


def test_a_client_that_reads_nothing_holds_up_no_other(serve, server):
    server.script("m", Answer([*[chat_chunk("w" * 4000)] * 3000, chat_end()]), chat_answer("Hi"))
    served = serve()
    with ExitStack() as stack:
        raw_post(served, stack, "Content-Length: 99", b"{")
        assert b" 200 " in unread_post(served, stack).recv(99)
        assert served.chat().choices[0].message.content == "Hi"
        served.stop()
