"""Bytes to events, errors wherever they stand, and servers that make no progress."""

import asyncio
import json

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.providers.remote import coalescing
from playground.providers.remote.framing import LineSplitter
from tests.support.bench import ask
from tests.support.server import Answer, chat_answer, chat_chunk, chat_end, json_answer, sse

ERROR = {"message": "it broke", "code": 400}
TRICKLE = [b" ", 0.05] * 1000


@given(st.lists(st.sampled_from([b"a", b"\r", b"\n", "\u2028".encode()])).map(b"".join), st.data())
def test_lines_are_the_same_however_the_bytes_come(data, choices):
    edges = sorted({0, len(data), *choices.draw(st.sets(st.integers(0, len(data))))})
    splitter = LineSplitter()
    lines = [line for piece in map(slice, edges, edges[1:]) for line in splitter.feed(data[piece])]
    assert [*lines, *filter(None, [splitter.flush()])] == data.splitlines()


@pytest.mark.parametrize(
    "ending",
    [
        b"error: " + json.dumps(ERROR).encode() + b"\n\n" + sse("[DONE]"),
        json.dumps({"error": ERROR}, indent=2).encode(),
        json.dumps([{"error": ERROR}]).encode() + b"\n\n",
        sse({"error": ERROR})[:-2],
        sse({"choices": [{"delta": {}, "error": ERROR}]}) + chat_end(),
        sse({"object": "error", **ERROR}) + chat_end(),
        sse({"errors": [ERROR]}) + chat_end(),
        chat_end() + sse({"error": ERROR}),
        sse({"detail": "it broke"}) + chat_end(),
        chat_chunk("", finish="stop") + sse({"error": ERROR}),
        sse({"choices": [], "x_groq": {"error": "it broke"}}) + chat_end(),
        sse({"choices": [], "base_resp": {"status_code": 1, "status_msg": "it broke"}})
        + chat_end(),
    ],
    ids=range(12),
)
async def test_an_error_is_found_wherever_it_stands(ending, server, bench):
    server.script("m", Answer([chat_chunk("Hi"), ending]))
    reply = await ask(bench("lab:m"))
    assert (reply.status, reply.text) == ("failed", "Hi")
    assert "reported an error: it broke" in reply.error.message


@pytest.mark.parametrize(
    "choices",
    [
        [{"message": {"reasoning_content": "Hm", "content": "Hi"}}],
        [{"delta": {"reasoning": "Hm", "content": "Hi"}}, {"message": {"content": "Hi"}}],
        [{"delta": {"reasoning_details": [{"text": "Hm"}, {"data": "x"}], "content": "Hi"}}],
        [{"delta": {"reasoning": "Hm", "reasoning_details": [{"text": "Hm"}], "content": "Hi"}}],
        [{"delta": {"content": "<thought>Hm</thought>Hi"}, "finish_reason": "null"}],
    ],
    ids=range(5),
)
async def test_each_part_is_read_once_however_it_is_sent(choices, server, bench):
    server.script("m", Answer([*(sse({"choices": [each]}) for each in choices), chat_end()]))
    reply = await ask(bench("lab:m", top_n=0))
    assert (reply.reasoning_text, reply.text, reply.notices) == ("Hm", "Hi", [])


async def test_an_error_in_place_of_a_stream_keeps_its_kind(server, bench):
    server.script("m", json_answer({"error": {"message": "bad key", "code": 401}}))
    assert (await ask(bench("lab:m"))).error.kind == "auth"


@pytest.mark.parametrize(
    ("reason", "status", "finish_reason"),
    [
        ("cancelled", "failed", None),
        ({"type": "abort"}, "failed", None),
        ("insufficient_system_resource", "failed", None),
        ("MAX_TOKENS", "completed", "length"),
        ("recitation", "completed", "content_filter"),
        ("whim", "failed", None),
    ],
)
async def test_a_reply_that_the_server_gave_up_is_never_completed(
    reason, status, finish_reason, server, bench
):
    server.script("m", chat_answer("Hi", end=chat_end(reason)))
    reply = await ask(bench("lab:m", max_tokens=9))
    assert (reply.status, reply.finish_reason, reply.text) == (status, finish_reason, "Hi")
    assert ("whim" in str(reply.error)) == (reason == "whim")


@pytest.mark.parametrize(
    "answer",
    [
        Answer([b"data: {", *TRICKLE]),
        Answer([b"data: x\n", 0.05, b": still here\n"] * 1000),
        Answer([b": keep-alive\n\n", 0.05] * 1000),
        Answer([b"{", *TRICKLE], status=400),
        Answer([b"{", *TRICKLE], headers={}),
    ],
    ids=["in a line", "in an event", "keep-alives", "in an error", "in a body"],
)
async def test_a_server_that_sends_bytes_but_makes_no_progress_times_out(
    answer, server, lab, bench
):
    lab["lab"]["idle_timeout"] = 0.2
    server.script("m", answer)
    assert (await ask(bench("lab:m"))).error.kind == "timeout"


async def test_a_server_that_shows_it_is_alive_may_be_slower_than_the_timeout(server, lab, bench):
    lab["lab"]["idle_timeout"] = 2
    server.script("m", Answer([*[b": thinking\n\n", 0.1] * 30, chat_chunk("Hi"), chat_end()]))
    assert (await ask(bench("lab:m"))).status == "completed"


async def test_a_backlog_is_read_without_pauses(monkeypatch):
    class Backlog(httpx2.AsyncByteStream):
        async def __aiter__(self):
            for _ in range(500):
                await real_sleep(0)  # as each read of a socket takes a turn of the loop
                for _ in range(16):
                    yield bytes(size)

    async def pause(seconds):
        pauses.append(seconds)

    real_sleep, counts = asyncio.sleep, {}
    monkeypatch.setattr(asyncio, "sleep", pause)
    monkeypatch.setattr(coalescing, "_SETTLED_S", 0)
    monkeypatch.setattr(coalescing, "_FAST_S", 60)
    for size in (16, 4096):
        pauses = []
        assert len([data async for data in coalescing.CoalescingStream(Backlog())]) == 8000
        counts[size] = len(pauses)
    assert (counts[16] > 400, counts[4096]) == (True, 0)
