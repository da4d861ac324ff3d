"""Requests with no pane: limits on concurrency, and cancellation."""

import asyncio
import threading

import pytest

from playground.core.messages import Message
from playground.core.reply import Reply
from playground.core.request import ModelRef, Request
from tests.support.bench import make_client, until, workers
from tests.support.server import HANG, chat_answer


@pytest.fixture
async def client(lab):
    lab["lab"]["max_concurrency"] = 2
    client = make_client(lab)
    yield client
    await client.aclose()


def start(client, model="lab:m", prompt="Hi"):
    ref = ModelRef.parse(model)
    return client.start(Reply(ref, Request(ref.name, (Message.of("user", prompt),))))


async def test_requests_past_a_providers_limit_wait_and_hold_up_no_other(client, server):
    held = chat_answer("Done")
    held.body.insert(0, go := threading.Event())
    server.script("m", held)
    calls = [start(client, prompt=str(number)) for number in range(5)]
    await until(lambda: len(server.posts) == 2)
    assert (await start(client, "demo:bigram").wait()).status == "completed"
    assert [call.reply.status for call in calls] == ["waiting"] * 2 + ["queued"] * 3
    calls[3].cancel()
    go.set()
    replies = await asyncio.gather(*(call.wait() for call in calls))
    assert [reply.text for reply in replies] == ["Done", "Done", "Done", "", "Done"]
    assert sorted(seen.body["messages"][0]["content"] for seen in server.posts) == [*"0124"]


async def test_cancelling_a_wait_cancels_the_call_and_keeps_its_text(client, server):
    server.script("m", chat_answer("Part", end=HANG))
    call = start(client)
    waiting = asyncio.create_task(call.wait())
    await until(lambda: call.reply.text)
    waiting.cancel()
    await until(server.posts[0].closed.is_set)
    assert (call.reply.status, call.reply.text) == ("cancelled", "Part")


async def test_each_of_several_requests_at_once_records_its_own_body(client, server):
    server.script("m", chat_answer("Hi"))
    calls = [start(client, prompt=f"prompt {number}") for number in range(4)]
    for number, call in enumerate(calls):
        assert f"prompt {number}" in (await call.wait()).request_record.body
    assert not [name for seen in server.posts for name in seen.headers if "playground" in name]


async def test_closing_cancels_what_runs_and_ends_the_workers(client, server):
    server.script("m", HANG)
    await start(client, "demo:bigram").wait()
    stalled = start(client)
    await client.aclose()
    assert (stalled.reply.status, workers()) == ("cancelled", [])
