"""What every remote adapter must do, over real sockets and through the real SDKs."""

import base64
import gc
import json
import sys
from weakref import WeakSet

import pytest

from playground.core.request import Mode
from playground.reports.results import result_json
from tests.support.bench import ask, start, until
from tests.support.protocols import COMPLETION_TOKENS, LOGPROB, OTHER, PROMPT_TOKENS, PROTOCOLS
from tests.support.server import HANG, RESET, Answer, json_answer

KEY = "sk-contract-secret"


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return PROTOCOLS[request.param]


@pytest.fixture
def serve(protocol, server, bench, monkeypatch):
    monkeypatch.setenv("ITS_KEY", f" {KEY}\n")

    def serve(*answers, config=None, **params):
        server.script(protocol.path, *answers)
        table = {"kind": protocol.kind, "base_url": server.url, "api_key_env": "ITS_KEY"}
        table |= {"retries": 0, **protocol.config, **(config or {})}
        workbench = bench("it:m", providers={"it": table}, **params)
        workbench.mode = Mode(protocol.mode)
        return workbench

    return serve


def whole(protocol, cut=False):
    return protocol.answer("Hi", " there", then=[protocol.end(cut)])


@pytest.mark.parametrize(("cut", "reason"), [(False, "stop"), (True, "length")])
async def test_text_probabilities_usage_and_finish(cut, reason, protocol, serve):
    result = result_json(await ask(serve(whole(protocol, cut))))
    assert (result["error"], result["text"], result["finish_reason"]) == (None, "Hi there", reason)
    assert result["usage"] == {
        "prompt_tokens": PROMPT_TOKENS,
        "completion_tokens": COMPLETION_TOKENS,
    }
    top = [{"text": " there", "logprob": LOGPROB}, {"text": "other", "logprob": OTHER}]
    token = result["tokens"][1]
    assert token["logprob"] == (None if protocol.top is None else LOGPROB)
    assert token["top"] == top[: protocol.top or 0]
    assert ("This model gives no probabilities." in result["notices"]) == (protocol.top is None)


async def test_however_the_bytes_are_cut(protocol, serve):
    answer = protocol.answer("é\u2028", "😀\x85", then=[protocol.end(False)])
    data = b"".join(answer.body).replace(b"\\u2028", "\u2028".encode()).replace(b"\n", b"\r\n")
    answer.body = [part for at in range(0, len(data), 11) for part in (data[at : at + 11], 0.0005)]
    reply = await ask(serve(answer))
    assert (reply.status, reply.tokens.texts) == ("completed", ["é\u2028", "😀\x85"])


async def test_parameters_on_the_wire(protocol, serve, server):
    params = {"temperature": 0.5, "top_k": 3, "max_tokens": 20, "stop": ("X",), "top_n": 2}
    workbench = serve(whole(protocol), **params)
    workbench.system = "S"
    reply = await ask(workbench, "P")
    assert server.posts[0].body == protocol.wire
    assert server.posts[0].headers["authorization"] == f"Bearer {KEY}"
    for name in params.keys() - reply.request.params.keys() - {"top_n"}:
        assert any(n.startswith(f"{name.replace('_', '-')} was left out") for n in reply.notices)


async def test_what_is_unset_is_not_sent(protocol, serve, server):
    await ask(serve(whole(protocol), top_n=0))
    sent = json.dumps(server.posts[0].body)
    assert not [word for word in ("temperature", "top_", "seed", "stop", "prob") if word in sent]


async def test_basic_auth_headers_and_body_fields(protocol, serve, server):
    config = {"auth": "basic", "username": "me", "headers": {"X-Team": "a"}, "body": {"mine": [1]}}
    await ask(serve(whole(protocol), config=config))
    headers = server.posts[0].headers
    assert headers["authorization"] == "Basic " + base64.b64encode(f"me:{KEY}".encode()).decode()
    assert (headers["x-team"], server.posts[0].body["mine"]) == ("a", [1])


async def test_no_other_providers_key_or_proxy_is_used(protocol, serve, server, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CO_API_KEY"):
        monkeypatch.setenv(name, "stray")
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "X-Token: stray")
    monkeypatch.setenv("OPENAI_ORG_ID", "stray")
    monkeypatch.setenv("ALL_PROXY", "gopher://[odd")
    reply = await ask(serve(whole(protocol), config={"api_key_env": ""}))
    assert reply.status == "completed"
    assert "stray" not in str([seen.headers for seen in server.seen])
    assert "authorization" not in server.posts[0].headers


@pytest.mark.parametrize(
    ("status", "said", "kind"),
    [
        (401, "bad key", "auth"),
        (403, "not for you", "permission"),
        (429, "slow down", "rate_limit"),
        (400, "no such thing", "invalid_request"),
        (400, "over the maximum context length", "context_length"),
        (500, "it broke", "server"),
    ],
)
async def test_each_kind_of_refusal(status, said, kind, serve, server, protocol):
    reply = await ask(serve(json_answer({"error": {"message": f"{said}: {KEY}"}}, status)))
    assert (reply.status, reply.error.kind, len(server.posts)) == ("failed", kind, 1)
    assert f"{said}: [key]. " in reply.error.message


async def test_a_refused_connection(serve, refusing_url):
    reply = await ask(serve(HANG, config={"base_url": refusing_url}))
    assert reply.error.kind == "connection"
    assert "connection refused" in reply.error.message


async def test_a_body_that_is_no_stream(serve):
    reply = await ask(serve(Answer([b"<title>Sign in</title>"], headers={})))
    assert reply.error.kind == "protocol"
    assert "Sign in" in reply.error.message


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        ("early", "protocol"),
        ("garbled", "protocol"),
        ("error", "server"),
        ("reset", "connection"),
        ("silent", "timeout"),
    ],
)
async def test_a_broken_stream_keeps_its_text_and_is_not_retried(
    ending, kind, protocol, serve, server
):
    ends = {
        "garbled": [b"data: {oops\n\n"],
        "error": [protocol.error],
        "reset": [RESET],
        "silent": [HANG],
    }
    config = {"retries": 3, "idle_timeout": 1 if ending == "silent" else 60}
    reply = await ask(serve(protocol.answer("Hi", then=ends.get(ending, [])), config=config))
    assert (reply.status, reply.error.kind, reply.text) == ("failed", kind, "Hi")
    assert ("it broke" in reply.error.message) == (ending == "error")
    assert len(server.posts) == 1


@pytest.mark.parametrize("ending", ["whole", "garbled", "misshapen", "error", "cancelled"])
async def test_no_reader_is_left_to_the_garbage_collector(ending, protocol, serve):
    """It would close nested ones at once, and each clash would print a traceback."""
    ends = {
        "whole": [protocol.end(False)],
        "garbled": [b"data: {oops\n\n"],
        "misshapen": [b"[1]\n" if protocol.kind == "ollama" else b"data: [1]\n\n"],
        "error": [protocol.error],
    }
    workbench = serve(protocol.answer("Hi", then=ends.get(ending, [HANG])))
    hooks, readers = sys.get_asyncgen_hooks(), WeakSet()
    sys.set_asyncgen_hooks(firstiter=readers.add)
    gc.disable()
    try:
        start(workbench, "Hi")
        if ending == "cancelled":
            await until(lambda: workbench.panes[0].reply.text)
            workbench.cancel_all()
        await workbench.wait()
        await until(lambda: not any(reader.ag_frame for reader in readers), timeout=10)
    finally:
        gc.enable()
        sys.set_asyncgen_hooks(*hooks)
    assert workbench.panes[0].reply.text == "Hi"


async def test_a_busy_server_is_tried_again(protocol, serve):
    busy = json_answer({"error": "busy"}, 429, {"Retry-After": "0"})
    reply = await ask(serve(busy, whole(protocol), config={"retries": 1}))
    assert reply.text == "Hi there"
    assert "it answered HTTP 429; retry 1 of 1 in 0 s." in reply.notices


@pytest.mark.parametrize("when", ["before the headers", "before the first token", "after it"])
async def test_cancelling_closes_the_connection(when, protocol, serve, server):
    texts = ["Hi"] * (when == "after it")
    stalled = HANG if when == "before the headers" else protocol.answer(*texts, then=[HANG])
    workbench = serve(stalled, whole(protocol))
    start(workbench, "Hi")
    reply = workbench.panes[0].reply
    await until(lambda: server.posts and reply.tokens.texts == texts)
    workbench.cancel_all()
    await until(server.posts[0].closed.is_set, timeout=10)
    assert (reply.status, reply.tokens.texts) == ("cancelled", texts)
    assert (await ask(workbench)).text == "Hi there"
