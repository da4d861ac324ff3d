import asyncio
import re
import ssl
from contextlib import closing
from email.utils import formatdate

import pytest
import trustme

from playground.config.providers import ServerConfig
from playground.config.validation import Location
from playground.providers.remote.endpoint import Endpoint
from playground.providers.remote.errors import server_error
from tests.support.bench import ask
from tests.support.server import (
    RESET,
    Answer,
    Server,
    chat_answer,
    chat_chunk,
    chat_end,
    json_answer,
)


async def test_a_stream_as_odd_as_the_specification_allows(server, bench):
    spread = (
        chat_chunk("Hi", 0.5).replace(b'"delta"', b'\ndata:"delta"').replace(b"data: ", b"data:")
    )
    body = b"\xef\xbb\xbf" + spread + b": note\nid: 1\nretry: 5\nodd\n\n" + chat_end()
    headers = {"Content-Type": "text/event-stream; charset=latin-1"}
    server.script("m", Answer([body.replace(b"\n", b"\r")], headers=headers))
    reply = await ask(bench("lab:m"))
    assert (reply.status, reply.text) == ("completed", "Hi")


async def test_a_server_with_its_own_certificate(bench, home):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(home / "ca.pem")
    server = Server(context)
    server.script("m", chat_answer("Hi"))
    table = {"kind": "openai-compatible", "base_url": server.url}
    try:
        assert "ca_file" in (await ask(bench("it:m", providers={"it": table}))).error.message
        assert (
            await ask(bench("it:m", providers={"it": table | {"ca_file": "~/ca.pem"}}))
        ).text == "Hi"
    finally:
        server.close()


async def test_a_proxy_is_used_for_a_server_elsewhere(server, bench, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY"):
        monkeypatch.setenv(name, server.url)
    server.script("m", chat_answer("Hi"))
    table = {"kind": "openai-compatible", "base_url": "http://models.invalid/v1"}
    assert (await ask(bench("it:m", providers={"it": table}))).text == "Hi"
    assert server.posts[0].path == "http://models.invalid/v1/chat/completions"


async def test_a_line_that_drops_after_the_finish_loses_nothing(server, bench):
    server.script("m", Answer([chat_chunk("Hi", 0.5, finish="length"), RESET]))
    reply = await ask(bench("lab:m"))
    assert (reply.status, reply.finish_reason, reply.text) == ("completed", "length", "Hi")


async def test_a_redirect_is_not_followed(server, bench):
    server.script("m", json_answer({}, 307, {"Location": f"{server.url}/elsewhere"}))
    assert "HTTP 307" in (await ask(bench("lab:m"))).error.message
    assert len(server.posts) == 1


async def test_a_header_from_the_environment_is_redacted_too(server, lab, bench, monkeypatch):
    monkeypatch.setenv("GATE", "gate-secret-1")
    lab["lab"]["headers_env"] = {"X-Gate": "GATE"}
    server.script("m", json_answer({"error": "no gate-secret-1"}, 403))
    assert "no [key]" in (await ask(bench("lab:m"))).error.message
    assert server.posts[0].headers["x-gate"] == "gate-secret-1"


@pytest.mark.parametrize(
    ("status", "body", "header", "wait"),
    [
        (429, "", "7", 7),
        (503, "", formatdate(0, usegmt=True), 0),
        (500, "", "soon", None),
        (503, "Model is currently loading", "", 2),
        (429, "", "3600", "never"),
        (429, '{"error": {"code": "insufficient_quota"}}', "", "never"),
        (400, "", "1", "never"),
    ],
)
def test_when_to_try_again(status, body, header, wait):
    endpoint = Endpoint.from_config(
        "it", ServerConfig(base_url="http://models.invalid"), Location(), True
    )
    retry = server_error(endpoint, body, status, {"retry-after": header}).retry
    assert (retry.after_s if retry else "never") == wait


@pytest.mark.parametrize(("name", "second", "posts"), [(b"llama.cpp", "Hi", 3), (b"other", "", 2)])
async def test_only_llama_servers_closed_connection_is_tried_again(bench, name, second, posts):
    body, asked = b"".join(chat_answer("Hi").body), []
    head = b"HTTP/1.1 200 OK\r\nServer: %b\r\nContent-Type: text/event-stream\r\n" % name

    async def hang_up_on_the_next(reader, writer):
        with closing(writer):
            for answer in (head + b"Content-Length: %d\r\n\r\n" % len(body) + body, b""):
                request = await reader.readuntil(b"\r\n\r\n")
                if not request.startswith(b"POST"):
                    writer.write(b"HTTP/1.0 404 Not Found\r\n\r\n")
                    break
                asked.append(await reader.readexactly(int(re.search(rb"th: (\d+)", request)[1])))
                writer.write(answer)

    async with await asyncio.start_server(hang_up_on_the_next, "127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        workbench = bench("it:m", providers={"it": {"kind": "openai-compatible", "base_url": url}})
        assert [(await ask(workbench)).text for _ in range(2)] == ["Hi", second]
        assert len(asked) == posts
